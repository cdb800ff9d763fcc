//! What the ranks do, and what goes wrong meanwhile.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use fairing_actors::collective::Shape;
use fairing_messages::fence::{Algorithm, FenceOptions};
use fairing_messages::step::Layout;
use fairing_messages::{HostName, IndexSet};
use fastrand::Rng;

use super::agenda::up_to;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u32,
    pub layout: Layout,
    pub options: FenceOptions,
    /// Each rank calls those that it is a member of, in order and back to back.
    pub fences: Vec<Fence>,
    /// Ranks that exit instead of going on to this fence or any later one.
    pub exits: BTreeMap<u32, usize>,
    /// Delays vary, hosts start at different times, and some messages arrive twice.
    pub jitter: bool,
    pub sabotage: Option<Sabotage>,
}

#[derive(Clone, Debug)]
pub struct Fence {
    pub ranks: IndexSet,
    /// The size of one rank's contribution.
    pub bytes: RangeInclusive<usize>,
    pub timeout: Option<Duration>,
    /// Ranks that work for a while before they call.
    pub late: BTreeMap<u32, Duration>,
    /// Timed from the first call.
    pub faults: Vec<(Duration, Fault)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Cut {
        hosts: [u32; 2],
        lasts: Duration,
    },
    /// The supervisor and its contexts are lost. The lobby lives on.
    Restart {
        host: u32,
        lasts: Duration,
    },
    /// One of the host's contexts dies, if it has any.
    Panic {
        host: u32,
    },
}

/// A rule that the wiring breaks on purpose, to show that the simulator notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    SwallowResends,
    SwallowResets,
    SwallowStops,
    DiscardUnexpected,
    KeepBuffers,
    ReverseResults,
    /// A lobby's first arrival is announced as its last.
    IgnoreMissingRanks,
}

pub fn host_name(host: u32) -> HostName {
    format!("n{host}").parse().expect("a valid name")
}

fn layout(counts: impl Iterator<Item = u32>) -> Layout {
    Layout::from_counts((0..).map(host_name).zip(counts)).expect("at least one rank")
}

impl Fence {
    pub fn among(ranks: IndexSet) -> Self {
        Self { ranks, bytes: 0..=12, timeout: None, late: BTreeMap::new(), faults: Vec::new() }
    }
}

impl Scenario {
    /// One rank on each host, fixed delays, and no fences yet.
    pub fn calm(hosts: u32, options: FenceOptions) -> Self {
        let (layout, fences, exits) = (layout((0..hosts).map(|_| 1)), Vec::new(), BTreeMap::new());
        Self { seed: 0, layout, options, fences, exits, jitter: false, sabotage: None }
    }

    /// Any algorithm and one to three ranks on each host, with jitter, and with `fences` among all ranks.
    pub fn random(hosts: u32, fences: usize, rng: &mut Rng) -> Self {
        let algorithm = [Algorithm::Ring, Algorithm::Ring, Algorithm::Tree, Algorithm::Tree, Algorithm::Auto];
        let widths = [1, 2, 3, 8, rng.u32(1..=hosts)];
        let options =
            FenceOptions { algorithm: algorithm[rng.usize(..5)], width: rng.choice(widths), timeout: None };
        let layout = layout((0..hosts).map(|_| rng.u32(1..=3)));
        let fences = vec![Fence::among((0..layout.size()).into()); fences];
        Self { seed: rng.u32(..), layout, fences, jitter: true, ..Self::calm(hosts, options) }
    }

    pub fn everyone(&self) -> IndexSet {
        (0..self.layout.size()).into()
    }

    /// The hosts of `ranks`, in order.
    pub fn hosts_of(&self, ranks: &IndexSet) -> Vec<u32> {
        let mut hosts: Vec<u32> = ranks.iter().filter_map(|rank| self.layout.host_of(rank)).collect();
        hosts.dedup();
        hosts
    }

    /// Gives about half of the fences to two subsets, which share their first member.
    pub fn add_subsets(&mut self, rng: &mut Rng) {
        let (size, first) = (self.layout.size(), rng.u32(..self.layout.size().div_ceil(2)));
        let subsets: [IndexSet; 2] =
            [(); 2].map(|()| (first..size).filter(|&rank| rank == first || rng.bool()).collect());
        for fence in &mut self.fences {
            if let Some(subset) = subsets.get(rng.usize(..4)) {
                fence.ranks = subset.clone();
            }
        }
    }

    /// Cuts links that the fences use and restarts agents, at times when frames are on their way.
    pub fn add_outages(&mut self, rng: &mut Rng) {
        self.add_faults(rng, |hosts, rng| {
            let lasts = up_to(Duration::from_millis(if rng.u32(..8) == 0 { 20_000 } else { 50 }), rng);
            if hosts[0] != hosts[1] && rng.bool() {
                Fault::Cut { hosts, lasts }
            } else {
                Fault::Restart { host: hosts[0], lasts }
            }
        });
    }

    pub fn add_panics(&mut self, rng: &mut Rng) {
        self.add_faults(rng, |[host, _], _| Fault::Panic { host });
    }

    /// Gives most fences a deadline, which some of their ranks may miss.
    pub fn add_deadlines(&mut self, rng: &mut Rng) {
        for fence in &mut self.fences {
            fence.timeout = (rng.u32(..4) > 0).then(|| up_to(Duration::from_secs(2), rng));
            for _ in 0..rng.u32(..3) {
                fence.late.insert(rng.u32(..self.layout.size()), up_to(Duration::from_secs(20), rng));
            }
        }
    }

    /// `fault` is given a peer of the fence and one of its neighbours.
    fn add_faults(&mut self, rng: &mut Rng, fault: impl Fn([u32; 2], &mut Rng) -> Fault) {
        for _ in 0..rng.usize(1..=2 * self.fences.len()) {
            let fence = rng.usize(..self.fences.len());
            let hosts = self.hosts_of(&self.fences[fence].ranks);
            let size = hosts.len() as u32;
            let peer = rng.u32(..size);
            let neighbour = rng.choice(Shape::new(peer, size, self.options).neighbours()).unwrap_or(peer);
            let after = Duration::from_micros(rng.u64(..1000 + 500 * u64::from(size)));
            let fault = fault([peer, neighbour].map(|peer| hosts[peer as usize]), rng);
            self.fences[fence].faults.push((after, fault));
        }
    }
}
