//! Hosts that suit the same jobs are indexed together, so that a search never meets those that do not.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fairing_messages::{AttemptId, HostName, Timestamp};
use itertools::Itertools;

use super::Want;
use super::stock::Term;

/// In the order of preference: a job takes a host with GPUs or rare features last.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Traits {
    pub gpus: u32,
    pub features: BTreeSet<String>,
    pub consumables: BTreeMap<String, u64>,
    pub queues: BTreeSet<String>,
    pub only_user: Option<u32>,
    pub is_simulated: bool,
}

impl Traits {
    pub fn serve(&self, want: &Want<'_>) -> bool {
        self.is_simulated == want.resources.is_simulated && self.only_user.is_none_or(|only| only == want.uid)
    }

    /// Leaves the amounts aside.
    pub fn qualify_for(&self, want: &Want<'_>) -> bool {
        self.serve(want)
            && self.queues.contains(want.queue)
            && want.needs.is_none_or(|needs| needs.features.is_subset(&self.features))
    }

    pub fn suit(&self, want: &Want<'_>) -> bool {
        let has =
            |(name, wanted): (&String, u64)| self.consumables.get(name).is_some_and(|&all| all >= wanted);
        self.qualify_for(want) && self.gpus >= want.resources.gpus && want.on_each_host().all(has)
    }
}

#[derive(Default)]
pub(super) struct Class {
    /// All that offer slots.
    pub hosts: BTreeSet<HostName>,
    /// Those that take work, the emptiest first.
    pub by_free_slots: BTreeSet<(Reverse<u64>, HostName)>,
    /// Those that will take work once their load has fallen.
    pub cooling: BTreeSet<HostName>,
    by_end: BTreeSet<(Timestamp, AttemptId, HostName)>,
    /// Tasks without a time limit, the youngest first.
    by_start: BTreeSet<(Reverse<Timestamp>, AttemptId, HostName)>,
}

impl Class {
    pub fn note_tenant(&mut self, attempt: AttemptId, host: HostName, term: Term, is_there: bool) {
        _ = match (term.ends, is_there) {
            (Some(ends), true) => self.by_end.insert((ends, attempt, host)),
            (Some(ends), false) => self.by_end.remove(&(ends, attempt, host)),
            (None, true) => self.by_start.insert((Reverse(term.started), attempt, host)),
            (None, false) => self.by_start.remove(&(Reverse(term.started), attempt, host)),
        };
    }

    /// In the order in which they are expected.
    pub fn departures(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, AttemptId, &HostName)> {
        let guess = move |started| Term { started, ends: None }.expected_end(now);
        let guessed = self
            .by_start
            .iter()
            .map(move |(Reverse(started), attempt, host)| (guess(*started), *attempt, host));
        self.by_end
            .iter()
            .map(|(ends, attempt, host)| (*ends, *attempt, host))
            .merge_by(guessed, |a, b| a.0 <= b.0)
    }

    /// Those with at least this many free slots, the emptiest first.
    pub fn roomy(&self, slots: u64) -> impl Iterator<Item = &HostName> {
        self.by_free_slots.iter().take_while(move |(Reverse(free), _)| *free >= slots).map(|(_, name)| name)
    }

    /// Likewise, but the fullest first, and among equally full ones the first name.
    pub fn snug(&self, slots: u64) -> impl Iterator<Item = &HostName> {
        let level_above = |below: &(Reverse<u64>, HostName)| {
            self.by_free_slots.range(..below).next_back().map(|(level, _)| (*level, HostName::least()))
        };
        let bounds = std::iter::successors(Some((Reverse(slots.max(1) - 1), HostName::least())), level_above);
        bounds
            .tuple_windows()
            .flat_map(|(below, start)| self.by_free_slots.range(start..below))
            .map(|(_, name)| name)
    }
}
