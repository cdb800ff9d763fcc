//! What users ask, and what goes wrong meanwhile.

use std::sync::Arc;
use std::time::Duration;

use fairing_actors::settings::{Settings, Timeouts};
use fairing_messages::JobId;
use fairing_messages::host::{Capacity, Hardware, Profile};
use fairing_messages::job::{After, Array, Dependency, ExitRequests, JobSpec, OutputFiles, Resources, User};
use fairing_messages::request::{JobRequest, Target};
use fairing_messages::settings::{HostSettings, Version};
use fastrand::Rng;

use crate::sim::agenda::up_to;

pub const HOSTS: usize = 5;
/// The last so many are never removed, so no job needs more.
const LASTING_HOSTS: usize = 3;
pub const SLOTS: u32 = 2;
pub const SECOND: Duration = Duration::from_secs(1);
pub const EXIT_REQUESTS: ExitRequests = ExitRequests { rerun: Some(99), set_aside: Some(100) };
const JOBS: u64 = 16;
const SPAN: Duration = Duration::from_secs(24);

/// Each names a host or the manager, and lasts for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KilledManager,
    StalledDisk,
    BrokenLink(usize),
    /// Messages wait, and neither side is told.
    Partition(usize),
    StoppedAgent(usize),
    KilledAgent(usize),
    KilledKeeper(usize),
    Reboot(usize),
    FailingProlog(usize),
}

#[derive(Clone, Debug)]
pub enum Act {
    Submit(Box<JobSpec>),
    /// About a task that is on this host at the time.
    Ask(usize, fn(Vec<Target>) -> JobRequest),
    Remove(usize),
    Suffer(Fault, Duration),
}

/// A rule that is broken on purpose, to show that the referee notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    AnswersOutrunTheDisk,
    LeasesNeverRunOut,
    KeepersShareAnId,
}

#[derive(Debug)]
pub struct Scenario {
    pub seed: u32,
    pub(super) settings: Arc<Settings>,
    pub(super) acts: Vec<(Duration, Act)>,
    /// Only agents, links and the disk fail, and never for a whole lease. So no attempt may be lost.
    pub(super) is_mild: bool,
    pub sabotage: Option<Sabotage>,
}

impl Scenario {
    pub fn mild(seed: u32) -> Self {
        Self::random(seed, true)
    }

    pub fn harsh(seed: u32) -> Self {
        Self::random(seed, false)
    }

    fn random(seed: u32, is_mild: bool) -> Self {
        let rng = &mut Rng::with_seed(u64::from(seed) << 32);
        let timeouts = Timeouts {
            host: SECOND * 3,
            lost: (!is_mild && rng.bool()).then(|| SECOND * rng.u32(3..8)),
            rerun: SECOND * if is_mild { 600 } else { rng.u32(2..8) },
        };
        let hosts = HostSettings {
            version: Version(1),
            report_every: timeouts.report_every(),
            kill_grace: SECOND,
            prolog: rng.bool().then(|| "/prolog".into()),
            epilog: rng.bool().then(|| "/epilog".into()),
            ..HostSettings::default()
        };
        let mut acts = Vec::new();
        let moment = |rng: &mut Rng| SPAN.mul_f64(rng.f64());
        acts.extend((0..JOBS).map(|_| (moment(rng) / 2, Act::Submit(job(rng).into()))));
        // Faults and requests come in spells about one host, since it takes several at once to do harm.
        for _ in 0..rng.u32(2..8) {
            let (start, host) = (moment(rng), rng.usize(..HOSTS));
            let spell = (0..rng.u32(1..10)).map(|_| (start + moment(rng) / 3, act(host, is_mild, rng)));
            acts.extend(spell);
        }
        acts.sort_by_key(|&(at, _)| at);
        let settings = Settings { timeouts, hosts: hosts.into(), ..Settings::default() }.into();
        Self { seed, settings, acts, is_mild, sabotage: None }
    }
}

pub fn user() -> User {
    User { uid: 0, gid: 0, name: "root".into() }
}

pub fn profile() -> Profile {
    let capacity = Capacity { slots: SLOTS, ..Capacity::default() };
    let address = ([127, 0, 0, 1], 1).into();
    Profile { hardware: Hardware { capacity, processors: SLOTS }, address, metrics: address }
}

pub fn spread(ranks: u32, hosts: u32) -> JobSpec {
    JobSpec {
        name: "job".into(),
        resources: Resources { ranks, hosts: Some(hosts), ..Resources::default() },
        files: Some(OutputFiles { stdout: "/dev/null".into(), ..OutputFiles::default() }),
        ..JobSpec::default()
    }
}

pub fn every_job() -> Vec<Target> {
    (1..=JOBS).map(|id| JobId(id).into()).collect()
}

fn job(rng: &mut Rng) -> JobSpec {
    let hosts = if rng.bool() { 1 } else { rng.u32(2..=LASTING_HOSTS as u32) };
    let mut spec = JobSpec { rerun: rng.bool(), ..spread(hosts, hosts) };
    spec.resources.time = (rng.u32(..5) == 0).then(|| SECOND * rng.u32(1..5));
    spec.array = (rng.u32(..3) == 0).then(|| Array { indexes: (0..rng.u32(1..5)).into(), limit: Some(2) });
    if rng.u32(..5) == 0 {
        spec.exit_requests = EXIT_REQUESTS;
    }
    let on = JobId(rng.u64(1..JOBS / 2)).into();
    spec.after.extend((rng.u32(..6) == 0).then_some(Dependency { on, after: After::Success }));
    spec
}

fn act(host: usize, is_mild: bool, rng: &mut Rng) -> Act {
    use JobRequest::{Cancel, Requeue, Resume, Suspend};
    let length = if rng.u32(..3) == 0 { up_to(SECOND * 4, rng) } else { (SECOND * 15).mul_f64(rng.f64()) };
    match rng.u32(..10) {
        0..3 => Act::Ask(host, [Cancel, Cancel, Requeue, Suspend, Resume][rng.usize(..5)]),
        3 if !is_mild => Act::Remove(rng.usize(..HOSTS - LASTING_HOSTS)),
        _ => Act::Suffer(fault(host, is_mild, rng), length),
    }
}

fn fault(host: usize, is_mild: bool, rng: &mut Rng) -> Fault {
    use Fault::*;
    let mild = [
        KilledManager,
        StalledDisk,
        BrokenLink(host),
        Partition(host),
        StoppedAgent(host),
        KilledAgent(host),
    ];
    let harsh = [KilledKeeper(host), Reboot(host), FailingProlog(host)];
    let faults = [&mild[..], if is_mild { &[] } else { &harsh }].concat();
    faults[rng.usize(..faults.len())]
}
