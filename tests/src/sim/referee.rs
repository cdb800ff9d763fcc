//! The invariants. The referee sees only what the ranks see, and what the scenario did to them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use fairing_actors::collective::Dropped;
use fairing_messages::IndexSet;
use fairing_messages::fence::FenceError;
use fastrand::Rng;

use super::Scenario;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub rank: u32,
    /// A position in the scenario.
    pub fence: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    Unanswered(Caller),
    AnsweredTwice(Caller),
    WrongSequence(Caller, u32),
    WrongBytes(Caller),
    /// It succeeded before its last rank had arrived.
    Early(Caller),
    /// No deadline had passed, no member had exited, and none of its contexts had died.
    FailedWithoutCause(Caller, FenceError),
    /// A healthy peer's frame was taken for a malformed one.
    Rejected(Dropped),
    Fatal(FenceError),
    ContextsAlive(usize),
    BuffersOnLoan(usize),
    /// The hosts were still busy long after the last fault.
    Restless,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub at: Duration,
    pub error: Option<FenceError>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub events: u64,
    pub frames: u64,
    pub bytes: u64,
    /// Frames that were duplicate or stale.
    pub dropped: u64,
    pub links_lost: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// By fence and rank.
    pub answers: Vec<BTreeMap<u32, Answer>>,
    pub counts: Counts,
}

impl Report {
    /// The virtual time of the last answer.
    pub fn elapsed(&self) -> Duration {
        self.answers.iter().flat_map(BTreeMap::values).map(|answer| answer.at).max().unwrap_or_default()
    }
}

struct Record {
    sequence: u32,
    contributions: BTreeMap<u32, Bytes>,
    result: Vec<u8>,
    calls: BTreeSet<u32>,
    /// From when on it has cause to fail.
    excused_from: Duration,
    answers: BTreeMap<u32, Answer>,
}

pub struct Referee<'a> {
    scenario: &'a Scenario,
    records: Vec<Record>,
    pub counts: Counts,
}

impl<'a> Referee<'a> {
    pub fn new(scenario: &'a Scenario, rng: &mut Rng) -> Self {
        let mut records = Vec::new();
        for (index, fence) in scenario.fences.iter().enumerate() {
            let mut contribute = |rank| {
                let size = rng.usize(fence.bytes.clone());
                (rank, (0..size).map(|_| rng.u8(..)).collect())
            };
            let contributions: BTreeMap<u32, Bytes> = fence.ranks.iter().map(&mut contribute).collect();
            let earlier = scenario.fences[..index].iter().filter(|earlier| earlier.ranks == fence.ranks);
            records.push(Record {
                sequence: earlier.count() as u32,
                result: contributions.values().flatten().copied().collect(),
                contributions,
                calls: BTreeSet::new(),
                excused_from: Duration::MAX,
                answers: BTreeMap::new(),
            });
        }
        Self { scenario, records, counts: Counts::default() }
    }

    /// Returns the caller's contribution, and whether it is the fence's first.
    pub fn on_call(&mut self, Caller { rank, fence }: Caller, now: Duration) -> (Bytes, bool) {
        if let Some(timeout) = self.scenario.fences[fence].timeout {
            self.excuse(fence, now + timeout);
        }
        let record = &mut self.records[fence];
        record.calls.insert(rank);
        (record.contributions[&rank].clone(), record.calls.len() == 1)
    }

    pub fn on_exit(&mut self, rank: u32, now: Duration) {
        for (index, fence) in self.scenario.fences.iter().enumerate() {
            if fence.ranks.contains(rank) && !self.records[index].calls.contains(&rank) {
                self.excuse(index, now);
            }
        }
    }

    pub fn on_panic(&mut self, ranks: &IndexSet, sequence: u32, now: Duration) {
        let fences = self.scenario.fences.iter().enumerate();
        if let Some((index, _)) = fences.filter(|(_, fence)| fence.ranks == *ranks).nth(sequence as usize) {
            self.excuse(index, now);
        }
    }

    pub fn on_answer(
        &mut self,
        caller: Caller,
        sequence: u32,
        result: Result<Bytes, FenceError>,
        now: Duration,
    ) -> Result<(), Violation> {
        let record = &mut self.records[caller.fence];
        let answer = Answer { at: now, error: result.clone().err() };
        let repeated = record.answers.insert(caller.rank, answer).is_some();
        match result {
            _ if repeated => Err(Violation::AnsweredTwice(caller)),
            _ if sequence != record.sequence => Err(Violation::WrongSequence(caller, sequence)),
            Ok(_) if record.calls.len() < record.contributions.len() => Err(Violation::Early(caller)),
            Ok(bytes) if bytes != record.result => Err(Violation::WrongBytes(caller)),
            Err(error) if now < record.excused_from => Err(Violation::FailedWithoutCause(caller, error)),
            _ => Ok(()),
        }
    }

    /// Call it once nothing more can happen.
    pub fn finish(self) -> Result<Report, Violation> {
        for (fence, record) in self.records.iter().enumerate() {
            if let Some(&rank) = record.calls.iter().find(|rank| !record.answers.contains_key(rank)) {
                return Err(Violation::Unanswered(Caller { rank, fence }));
            }
        }
        let answers = self.records.into_iter().map(|record| record.answers).collect();
        Ok(Report { answers, counts: self.counts })
    }

    fn excuse(&mut self, fence: usize, from: Duration) {
        let excused_from = &mut self.records[fence].excused_from;
        *excused_from = from.min(*excused_from);
    }
}
