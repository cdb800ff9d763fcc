//! Keeping time on a waiting fence, and finding out who is to blame when it runs out.
//!
//! A broken ring makes everything behind the break look missing, so no peer trusts its own view. It
//! appeals to the first peer, which asks everybody once and resets the fence with what it learns.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fairing_messages::IndexSet;
use fairing_messages::fence::{Attendance, Patience, Wait};

/// A peer that has not answered the first peer by then is unreachable.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// A first peer that has not answered an appeal by then is unreachable.
const VERDICT_WITHIN: Duration = Duration::from_secs(4);

/// This host's wait for one sequence.
pub(super) struct Vigil {
    pub sequence: u32,
    pub since: Instant,
    pub last_arrival: Instant,
    pub missing: IndexSet,
    pub patience: Option<Patience>,
    pub deadline: Option<Instant>,
    pub appealed: bool,
}

impl Vigil {
    pub fn new(wait: Wait, now: Instant) -> Self {
        let Wait { sequence, waited, patience, missing } = wait;
        let deadline = patience.and_then(|patience| match patience {
            Patience::Within(timeout) => now.checked_add(timeout.saturating_sub(waited)),
            Patience::WithoutProgress(timeout) => now.checked_add(timeout),
        });
        let since = now.checked_sub(waited).unwrap_or(now);
        Self { sequence, since, last_arrival: now, missing, patience, deadline, appealed: false }
    }

    pub fn appeal(&mut self, now: Instant) {
        (self.appealed, self.deadline) = (true, Some(now + VERDICT_WITHIN));
    }

    pub fn extend(&mut self, by: Duration, now: Instant) {
        (self.appealed, self.deadline) = (false, now.checked_add(by));
    }
}

/// The first peer's round of questions about one sequence.
pub(super) struct Inquiry {
    pub patience: Patience,
    pub until: Instant,
    pub appellants: Vec<u32>,
    pub answers: BTreeMap<u32, Attendance>,
}

impl Inquiry {
    pub fn new(patience: Patience, now: Instant) -> Self {
        Self { patience, until: now + ANSWER_WITHIN, appellants: Vec::new(), answers: BTreeMap::new() }
    }

    /// The time that a fence has left because ranks are still arriving somewhere.
    pub fn reprieve(&self) -> Option<Duration> {
        let Patience::WithoutProgress(timeout) = self.patience else { return None };
        let quiet_for = self.answers.values().filter_map(|answer| answer.quiet_for).min()?;
        timeout.checked_sub(quiet_for).filter(|left| !left.is_zero())
    }
}

pub(super) fn timeout_of(patience: Patience) -> Duration {
    match patience {
        Patience::Within(timeout) | Patience::WithoutProgress(timeout) => timeout,
    }
}
