//! Where a host's ranks wait for each other before their host joins a fence.
//!
//! The lobby lives in the step server. It counts each rank's calls, and keeps the pending contribution
//! and the last result, so that a new agent can take up every fence where the old one left it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_messages::IndexSet;
use fairing_messages::fence::{
    FenceError, FromSupervisor, Group, MAX_RESULT, Patience, Protocol, Tally, ToSupervisor, Wait,
};
use fairing_messages::step::{Departure, Outline};

use super::holdup::members;
use super::tally::Settling;

const START_UP_PATIENCE: Duration = Duration::from_secs(300);

/// `C` is whatever the step server needs to answer the caller.
pub struct Call<C> {
    pub caller: C,
    /// None for libpmix, which calls once for all local ranks.
    pub rank: Option<u32>,
    pub data: Bytes,
    pub timeout: Option<Duration>,
}

#[derive(Debug)]
pub enum Effect<C> {
    Supervisor(Group, ToSupervisor, Vec<Bytes>),
    Answer(C, u32, Result<Bytes, FenceError>),
    /// The step cannot go on.
    Fatal(u32, FenceError),
}

/// By rank, each call and its time.
type Arrivals<C> = BTreeMap<Option<u32>, (Call<C>, Instant)>;

struct Line<C> {
    local_ranks: IndexSet,
    tally: Tally,
    calls_made: BTreeMap<Option<u32>, u32>,
    /// By sequence.
    waiting: BTreeMap<u32, Arrivals<C>>,
    last_result: Option<(u32, Vec<u32>, Bytes)>,
}

/// libpmix says nothing until all local ranks are in a fence. So from the first connection on, the
/// ranks are taken to be on their way to the first one.
enum StartUp {
    NotBegun,
    Expected { since: Instant, unconnected: BTreeSet<u32> },
    Over,
}

pub struct Lobby<C> {
    outline: Arc<Outline>,
    host: u32,
    lines: BTreeMap<Group, Line<C>>,
    /// Lines whose wait the supervisor has yet to hear of.
    changed: BTreeSet<Group>,
    departures: Vec<Departure>,
    start_up: StartUp,
    pub effects: Vec<Effect<C>>,
}

impl<C> Lobby<C> {
    pub fn new(outline: Arc<Outline>, host: u32) -> Self {
        let start_up = if outline.layout.size() > 1 { StartUp::NotBegun } else { StartUp::Over };
        Self {
            outline,
            host,
            lines: BTreeMap::new(),
            changed: BTreeSet::new(),
            departures: Vec::new(),
            start_up,
            effects: Vec::new(),
        }
    }

    /// The collective of all the step's ranks.
    pub fn world(&self, protocol: Protocol) -> Group {
        Group { protocol, ranks: (0..self.outline.layout.size()).into() }
    }

    pub fn next_sequence(&self, group: &Group) -> u32 {
        self.lines.get(group).map_or(0, |line| line.tally.next)
    }

    pub fn call(&mut self, group: Group, call: Call<C>, now: Instant) {
        if group.protocol == Protocol::Pmix {
            self.end_start_up();
        }
        let line = self.line(&group);
        let made = line.calls_made.entry(call.rank).or_default();
        let sequence = std::mem::replace(made, made.saturating_add(1));
        if line.tally.is_settled(sequence)
            && let Some(reset) = &line.tally.reset
        {
            let error = reset.error.clone();
            return self.effects.push(Effect::Answer(call.caller, sequence, Err(error)));
        }
        line.waiting.entry(sequence).or_default().insert(call.rank, (call, now));
        if sequence == line.tally.next {
            self.changed.insert(group);
        }
    }

    pub fn connected_to_pmix(&mut self, rank: u32, now: Instant) {
        if let StartUp::NotBegun = self.start_up {
            self.start_up =
                StartUp::Expected { since: now, unconnected: self.outline.layout.ranks(self.host).collect() };
        }
        if let StartUp::Expected { unconnected, .. } = &mut self.start_up {
            unconnected.remove(&rank);
            self.changed.insert(self.world(Protocol::Pmix));
        }
    }

    /// The ranks have reached their first PMIx fence, or have shown that they get on without one.
    pub fn end_start_up(&mut self) {
        if let StartUp::Expected { .. } = std::mem::replace(&mut self.start_up, StartUp::Over) {
            self.effects.push(Effect::Supervisor(
                self.world(Protocol::Pmix),
                ToSupervisor::Withdraw,
                Vec::new(),
            ));
        }
    }

    /// What the other hosts must know of a local rank that has exited.
    pub fn departure(&self, rank: u32, finalized: bool) -> Departure {
        let made = |line: &Line<C>| line.calls_made.get(&Some(rank)).or(line.calls_made.get(&None)).copied();
        let lines = self.lines.iter().filter(|(group, _)| group.ranks.contains(rank));
        let calls = lines.filter_map(|(group, line)| Some((group.clone(), made(line)?))).collect();
        Departure { ranks: (rank..rank + 1).into(), calls, finalized }
    }

    pub fn departed(&mut self, departure: Departure) {
        if departure.finalized {
            self.end_start_up();
        }
        self.departures.push(departure);
        let hopeless = |group: &&Group| self.absentees(group, self.lines[*group].tally.next).is_some();
        self.changed.extend(self.lines.keys().filter(hopeless).cloned().collect::<Vec<_>>());
    }

    pub fn on_supervisor(&mut self, group: Group, message: FromSupervisor, payload: Bytes) {
        let line = self.line(&group);
        let mut answers = Vec::new();
        match message {
            FromSupervisor::Delivered { sequence, sizes } if sequence == line.tally.next => {
                line.tally.deliver();
                let calls = line.waiting.remove(&sequence).unwrap_or_default();
                answers.extend(
                    calls
                        .into_values()
                        .map(|(call, _)| Effect::Answer(call.caller, sequence, Ok(payload.clone()))),
                );
                line.last_result = Some((sequence, sizes, payload));
                self.changed.insert(group);
            }
            FromSupervisor::Delivered { .. } => {}
            FromSupervisor::Reset(reset) => {
                let (before, error) = (line.tally.next, reset.error.clone());
                // A fence that was delivered here ends the step only through a host that it fails on.
                if group.protocol != Protocol::Native && reset.last >= before {
                    answers.push(Effect::Fatal(reset.first.max(before), error.clone()));
                }
                line.tally.absorb(reset);
                for (sequence, calls) in
                    line.waiting.extract_if(.., |&sequence, _| line.tally.is_settled(sequence))
                {
                    answers.extend(
                        calls
                            .into_values()
                            .map(|(call, _)| Effect::Answer(call.caller, sequence, Err(error.clone()))),
                    );
                }
                if line.tally.next != before {
                    self.changed.insert(group);
                }
            }
            FromSupervisor::Recall(to) => {
                if let Some((sequence, sizes, result)) = line.last_result.clone() {
                    answers.push(Effect::Supervisor(
                        group,
                        ToSupervisor::Replay { sequence, sizes, to },
                        vec![result],
                    ));
                }
            }
            FromSupervisor::Fatal(sequence, error) => answers.push(Effect::Fatal(sequence, error)),
        }
        self.effects.append(&mut answers);
    }

    /// For a new supervisor, which will also hear of every wait again.
    pub fn resume(&mut self) -> Vec<(Group, Tally)> {
        self.effects.retain(|effect| !matches!(effect, Effect::Supervisor(..)));
        self.changed.extend(self.lines.keys().cloned());
        self.lines.iter().map(|(group, line)| (group.clone(), line.tally.clone())).collect()
    }

    /// Tells the supervisor of the waits that have changed. One call serves any number of arrivals.
    pub fn flush(&mut self, now: Instant) {
        for group in std::mem::take(&mut self.changed) {
            self.line(&group);
            let Some((wait, data)) = self.wait(&group, now) else { continue };
            let too_large = data.iter().map(Bytes::len).sum::<usize>() > MAX_RESULT;
            let effect =
                match self.absentees(&group, wait.sequence).or(too_large.then_some(FenceError::TooLarge)) {
                    Some(error) => {
                        Effect::Supervisor(group, ToSupervisor::GiveUp(wait.sequence, error), Vec::new())
                    }
                    None => Effect::Supervisor(group, ToSupervisor::Wait(wait), data),
                };
            self.effects.push(effect);
        }
    }

    fn wait(&self, group: &Group, now: Instant) -> Option<(Wait, Vec<Bytes>)> {
        let line = &self.lines[group];
        let sequence = line.tally.next;
        let is_world = *group == self.world(group.protocol);
        let starting = sequence == 0 && is_world && group.protocol != Protocol::Native;
        let usual = starting.then_some(Patience::WithoutProgress(START_UP_PATIENCE));
        let Some(calls) = line.waiting.get(&sequence) else {
            let StartUp::Expected { since, unconnected } = &self.start_up else { return None };
            let missing = if unconnected.is_empty() {
                line.local_ranks.clone()
            } else {
                unconnected.iter().copied().collect()
            };
            let patience = self.outline.fence.timeout.map(Patience::Within).or(usual);
            let wait = Wait { sequence, waited: now - *since, patience, missing };
            return (starting && group.protocol == Protocol::Pmix).then_some((wait, Vec::new()));
        };
        // The caller with the earliest deadline sets the clock, or else the first to arrive.
        let clocks =
            calls.values().map(|(call, since)| (call.timeout.or(self.outline.fence.timeout), *since));
        let (timeout, since) = clocks.min_by_key(|&(timeout, since)| {
            let deadline = timeout.and_then(|timeout| since.checked_add(timeout));
            (deadline.is_none(), deadline, since)
        })?;
        let absent = |rank: &u32| !calls.contains_key(&None) && !calls.contains_key(&Some(*rank));
        let missing: IndexSet = line.local_ranks.iter().filter(absent).collect();
        let data = calls.values().filter(|_| missing.is_empty()).map(|(call, _)| call.data.clone()).collect();
        Some((
            Wait {
                sequence,
                waited: now - since,
                patience: timeout.map(Patience::Within).or(usual),
                missing,
            },
            data,
        ))
    }

    /// A rank that has exited can never arrive.
    fn absentees(&self, group: &Group, sequence: u32) -> Option<FenceError> {
        self.departures.iter().find_map(|departure| {
            let made =
                departure.calls.iter().find(|(theirs, _)| theirs == group).map_or(0, |&(_, made)| made);
            let ranks = members(group, departure.ranks.iter().take_while(|_| made <= sequence));
            let layout = &self.outline.layout;
            Some(FenceError::RanksExited {
                host: layout.host(layout.host_of(ranks.first()?)?).clone(),
                ranks,
            })
        })
    }

    fn line(&mut self, group: &Group) -> &mut Line<C> {
        self.lines.entry(group.clone()).or_insert_with(|| Line {
            local_ranks: members(group, self.outline.layout.ranks(self.host)),
            tally: Tally::default(),
            calls_made: BTreeMap::new(),
            waiting: BTreeMap::new(),
            last_result: None,
        })
    }
}
