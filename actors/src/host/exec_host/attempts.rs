//! What a host should be running, held against what it says it is.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use fairing_messages::job::{Cause, JobSignal, Loss, Outcome, Usage};
use fairing_messages::keeper::{Definition, JobsReport, Launch, Order};
use fairing_messages::{AttemptId, JobId, KeeperId, TaskId};

use super::{Assignment, Effect, ExecHost, HostEvent};

pub(super) struct Expected {
    definition: Arc<Definition>,
    launch: Launch,
    /// It is to be stopped, perhaps for a limit.
    stop: Option<Option<Cause>>,
    is_final: bool,
    is_suspended: bool,
    /// Wait here while the host is away. As in the kernel, one of a kind is enough.
    signals: BTreeSet<JobSignal>,
    pub has_ended: bool,
}

impl Expected {
    pub fn would_be_lost(&self) -> bool {
        !self.has_ended && !self.definition.record.spec.rerun
    }
}

impl ExecHost {
    pub fn on_assignments(&mut self, assignments: Vec<Assignment>) {
        let (mut done_with, mut to_enforce) = (BTreeSet::new(), BTreeSet::new());
        for assignment in assignments {
            match assignment {
                Assignment::Launch { definition, launch } => {
                    to_enforce.insert(launch.attempt);
                    self.expect(definition, launch);
                }
                Assignment::Stop { attempt, cause, is_final } => {
                    to_enforce.insert(attempt);
                    let stop = |expected: &mut Expected| {
                        (expected.stop, expected.is_final) = (Some(cause), is_final)
                    };
                    self.expected.entry(attempt).and_modify(stop);
                }
                Assignment::Suspend(attempt, is_suspended) => {
                    self.expected.entry(attempt).and_modify(|expected| expected.is_suspended = is_suspended);
                    self.directions.orders.push(Order::Suspend(attempt, is_suspended));
                }
                Assignment::Signal(attempt, signal) => {
                    to_enforce.insert(attempt);
                    self.expected.entry(attempt).and_modify(|expected| _ = expected.signals.insert(signal));
                }
                Assignment::Stored(attempt) => {
                    self.expected.remove(&attempt);
                    self.directions.orders.push(Order::Stored(attempt));
                    self.directions.wants_census |=
                        self.keeper.is_some() && self.record.abandoned.contains(&attempt);
                    done_with.insert(attempt.task.job);
                }
                Assignment::Released => self.is_released = true,
            }
        }
        self.give_up_where_due(false);
        to_enforce.into_iter().for_each(|attempt| self.enforce(attempt, false));
        for job in done_with {
            let mut later = self.expected.range(AttemptId { task: TaskId { job, index: 0 }, number: 0 }..);
            if later.next().is_none_or(|(attempt, _)| attempt.task.job != job) {
                self.forget(job);
            }
        }
    }

    fn expect(&mut self, definition: Arc<Definition>, launch: Launch) {
        let attempt = launch.attempt;
        self.used_slots += launch.slots;
        let (stop, is_final, is_suspended, signals, has_ended) = Default::default();
        self.expected.insert(
            attempt,
            Expected { definition, launch, stop, is_final, is_suspended, signals, has_ended },
        );
    }

    pub(super) fn on_jobs(&mut self, JobsReport { complete, seated, preparing, usage, ended }: JobsReport) {
        // One that was given up on is left alone until the queue has stored that. Else the next manager
        // could still expect it, and would launch it again or take the kill for its own end.
        for &attempt in seated.iter().chain(&preparing) {
            if !self.expected.contains_key(&attempt) {
                self.directions.orders.push(Order::Stop(attempt, None));
            }
        }
        let seatings = seated.iter().map(|&attempt| (attempt, HostEvent::Seated(attempt)));
        let readings = usage.into_iter().map(|(attempt, usage)| (attempt, HostEvent::Used(attempt, usage)));
        for (attempt, event) in seatings.chain(readings) {
            if self.is_wanted(attempt) {
                self.effects.push(Effect::Event(event));
            }
        }
        let mut listed = HashSet::new();
        for (attempt, outcome, usage) in ended {
            if self.record.abandoned.contains(&attempt) && !self.expected.contains_key(&attempt) {
                // Its result is ignored. The census then proves that it is gone.
                self.directions.orders.push(Order::Stored(attempt));
                self.directions.wants_census = true;
                listed.insert(attempt);
            } else {
                self.end(attempt, outcome, Some(usage));
            }
        }
        let Some(keeper) = complete else { return };
        listed.extend(seated.into_iter().chain(preparing));
        let is_gone = |attempt: &AttemptId| !listed.contains(attempt) && !self.expected.contains_key(attempt);
        self.record_has_changed |= self.record.abandoned.extract_if(.., is_gone).count() > 0;
        self.keeper = Some(keeper);
        // The keeper forgot them at its census, but some may have reached it since.
        self.directions.orders.extend(std::mem::take(&mut self.defined).into_iter().map(Order::Forget));
        for attempt in self.expected.keys().copied().collect::<Vec<_>>() {
            self.enforce(attempt, listed.contains(&attempt));
        }
    }

    fn is_wanted(&self, attempt: AttemptId) -> bool {
        self.expected.get(&attempt).is_some_and(|expected| !expected.has_ended)
    }

    /// Brings the keeper in line with what is expected of one attempt. Every order can be repeated.
    fn enforce(&mut self, attempt: AttemptId, is_held: bool) {
        let (Some(keeper), Some(expected)) = (self.keeper, self.expected.get_mut(&attempt)) else { return };
        let (job, orders) = (attempt.task.job, &mut self.directions.orders);
        if expected.has_ended {
        } else if expected.launch.keeper != keeper && !is_held {
            let how =
                if expected.launch.keeper == KeeperId::RESTORED { Loss::Restore } else { Loss::Restart };
            self.end(attempt, self.lost(how), None);
        } else if let Some(cause) = &expected.stop {
            orders.push(Order::Stop(attempt, cause.clone()));
        } else {
            if !is_held {
                orders.extend(self.defined.insert(job).then(|| Order::Define(expected.definition.clone())));
                orders.push(Order::Launch(expected.launch.clone()));
            }
            if is_held || expected.is_suspended {
                orders.push(Order::Suspend(attempt, expected.is_suspended));
            }
            let signals = std::mem::take(&mut expected.signals).into_iter();
            orders.extend(signals.map(|signal| Order::Signal(attempt, signal)));
            if expected.definition.record.spec.array.is_none() {
                self.forget(job);
            }
        }
    }

    /// Ends the attempts of an absent host that need no longer be waited for, and remembers them.
    pub(super) fn give_up_where_due(&mut self, is_past_lost_timeout: bool) {
        let is_away = self.silent_since.is_some() || self.record.is_removed;
        if !is_away && self.record.abandoned.is_empty() {
            return;
        }
        let loss = |attempt, expected: &Expected| {
            // The manager before this one gave up on it, and died before the queue had stored that.
            let was_due = self.record.abandoned.contains(&attempt);
            match expected.definition.record.spec.rerun {
                _ if expected.has_ended || !is_away && !was_due => None,
                _ if expected.is_final => Some(None),
                // Another attempt would follow, so this one must be dead for sure.
                true => (was_due || self.lease_ends.is_none()).then_some(Some(Loss::Lease)),
                false if self.record.is_removed => Some(Some(Loss::Removal)),
                false => (was_due || is_past_lost_timeout).then_some(Some(Loss::Silence)),
            }
        };
        let due: Vec<_> = self
            .expected
            .iter()
            .filter_map(|(&attempt, expected)| Some((attempt, loss(attempt, expected)?)))
            .collect();
        for (attempt, loss) in due {
            self.record_has_changed |= self.record.abandoned.insert(attempt);
            self.end(attempt, loss.map(|how| self.lost(how)).unwrap_or_default(), None);
        }
    }

    fn lost(&self, how: Loss) -> Outcome {
        Cause::Lost { host: self.record.name.clone(), how }.into()
    }

    fn end(&mut self, attempt: AttemptId, outcome: Outcome, usage: Option<Usage>) {
        match self.expected.get_mut(&attempt) {
            Some(Expected { has_ended: true, .. }) => {}
            Some(expected) => {
                expected.has_ended = true;
                self.used_slots -= expected.launch.slots;
                self.effects.push(Effect::Event(HostEvent::Ended(attempt, outcome, usage)));
            }
            None => self.directions.orders.push(Order::Stored(attempt)),
        }
    }

    fn forget(&mut self, job: JobId) {
        self.directions.orders.extend(self.defined.remove(&job).then_some(Order::Forget(job)));
    }
}
