//! One attempt of a task, from its placement until every host has vacated it.

use std::collections::BTreeSet;
use std::time::Duration;

use fairing_messages::job::{
    Cause, Exit, JobSignal, JobSpec, Loss, Outcome, Seat, State, TaskRecord, Tries, Usage,
};
use fairing_messages::keeper::Launch;
use fairing_messages::request::{Refusal, Target};
use fairing_messages::step::StepFailure;
use fairing_messages::{AttemptId, HostName, JobId, TaskId, Timestamp};

use super::dependencies::Ending;
use super::{Effect, Job, Queue, Running};
use crate::extension::Event;
use crate::host::{Assignment, HostEvent};
use crate::schedule::Want;
use crate::share::Holding;
use crate::store::Change;

/// A job that takes its host down with it must not work its way through the whole cluster.
const MAX_RUNS: u32 = 5;
/// Nor may one on which every host's prolog fails go round for ever.
const MAX_FALSE_STARTS: u32 = 10;
/// Nor one that always asks to run again.
const MAX_REQUESTED_RUNS: u32 = 100;

impl Queue {
    pub fn on_host(&mut self, host: &HostName, event: HostEvent, now: Timestamp) {
        match event {
            HostEvent::Changed(status) => {
                _ = if status.is_silent {
                    self.silent_hosts.insert(host.clone())
                } else {
                    self.silent_hosts.remove(host)
                };
                self.line.hosts_have_changed |= status.is_worth_waiting_for();
                self.cluster.set_host(host, status);
            }
            HostEvent::Removed => self.release(host),
            HostEvent::Seated(attempt) => {
                let Some(running) = self.running(attempt) else { return };
                running.unseated.remove(host);
                if running.unseated.len() == 1 {
                    self.open_gate(attempt.task);
                }
                self.offer_allocation(attempt.task);
            }
            HostEvent::Used(attempt, usage) => self.note_usage(host, attempt, usage, now),
            HostEvent::Ended(attempt, outcome, usage) => {
                usage.into_iter().for_each(|usage| self.note_usage(host, attempt, usage, now));
                self.vacate(host, attempt, outcome, now);
            }
        }
    }

    /// A launch that waits behind its gate must get to the host's actor while that is still there to end it.
    fn release(&mut self, host: &HostName) {
        let running = self.jobs.values().flat_map(|job| job.running.values());
        let gated = running.filter(|running| running.is_gated && running.record.seats[0].host == *host);
        let tasks: BTreeSet<TaskId> = gated.map(|running| running.record.attempt.task).collect();
        tasks.into_iter().for_each(|task| self.open_gate(task));
        self.batch.effects.push(Effect::Assign(host.clone(), Assignment::Released));
    }

    pub(super) fn running(&mut self, attempt: AttemptId) -> Option<&mut Running> {
        let running = self.jobs.get_mut(&attempt.task.job)?.running.get_mut(&attempt.task.index)?;
        (running.record.attempt == attempt).then_some(running)
    }

    fn note_usage(&mut self, host: &HostName, attempt: AttemptId, usage: Usage, now: Timestamp) {
        if let Some(running) = self.running(attempt)
            && let Some(&position) = running.occupied.get(host)
        {
            running.record.seats[position].usage = usage;
            self.shares.measured(attempt, host, usage, now);
        }
    }

    pub(super) fn start(&mut self, id: JobId, seats: Vec<Seat>, now: Timestamp) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let rerun = job.next_rerun().and_then(|index| job.standing.requeued.remove_entry(&index));
        let standing = &mut job.standing;
        let mut fresh = || job.ready.as_mut().map_or(standing.pending.first(), |ready| ready.pop_first());
        let next = rerun.or_else(|| Some((fresh()?, Tries::default())));
        let Some((index, tries)) = next else { return };
        standing.pending.remove(index);
        let record = TaskRecord {
            attempt: AttemptId { task: TaskId { job: id, index }, number: tries.attempts + 1 },
            seats,
            earlier_runs: tries.runs,
            started: Some(now),
            is_suspended: false,
            outcome: None,
            ended: None,
        };
        self.batch.changes.push(Change::Task(record.clone()));
        let (attempt, host) = (record.attempt, record.seats[0].host.clone());
        let waited = Duration::from_millis(now.0.saturating_sub(job.definition.record.submitted.0));
        self.batch.effects.push(Effect::Event(Event::Started { attempt, host, waited }));
        let holding = Holding::of(&record.seats);
        self.shares.started(record.attempt, job.account, holding, now);
        self.changed.insert(id);
        self.dependents.note(Ending::Wait(attempt.task));
        self.occupy(record, false);
        self.line_up(id, now);
    }

    /// Takes the task's seats, and tells their hosts.
    pub(super) fn occupy(&mut self, record: TaskRecord, is_recovered: bool) {
        let index = record.attempt.task.index;
        let Some(job) = self.jobs.get_mut(&record.attempt.task.job) else { return };
        let (rules, started) = (self.cluster.rules().clone(), record.started.unwrap_or_default());
        let want = Want::of(&job.definition.record, &rules);
        self.cluster.claim(record.attempt, &want, &record.seats, started);
        if record.is_suspended {
            self.cluster.forget_end(record.attempt, &want, &record.seats);
        }
        self.quotas.count_task(&job.definition.record, &record, true);
        // After a restart the program may be running already.
        let is_gated = !is_recovered && record.seats.len() > 1 && job.definition.program.is_some();
        let hosts = || record.seats.iter().map(|seat| seat.host.clone());
        let running = Running {
            unseated: hosts().collect(),
            occupied: hosts().zip(0..).collect(),
            is_gated,
            may_have_run: !is_gated && job.definition.program.is_some(),
            steps: None,
            steps_are_in_doubt: is_recovered,
            record,
        };
        for position in usize::from(is_gated)..running.record.seats.len() {
            self.batch.effects.extend(job.assignments(&running, position));
        }
        job.running.insert(index, running);
    }

    fn open_gate(&mut self, task: TaskId) {
        let Some(job) = self.jobs.get_mut(&task.job) else { return };
        let Some(running) = job.running.get_mut(&task.index).filter(|running| running.is_gated) else {
            return;
        };
        (running.is_gated, running.may_have_run) = (false, running.record.outcome.is_none());
        self.batch.effects.extend(job.assignments(&job.running[&task.index], 0));
    }

    /// Begins to end a running task.
    pub(super) fn stop(&mut self, task: TaskId, outcome: Outcome) {
        let Some(job) = self.jobs.get_mut(&task.job) else { return };
        let spec = &job.definition.record.spec;
        let Some(running) = job.running.get_mut(&task.index) else { return };
        let before = running.record.outcome.clone();
        let known = running.record.outcome.get_or_insert_with(|| outcome.clone());
        known.exit = known.exit.or(outcome.exit);
        if outcome.cause.as_ref().is_some_and(|cause| explains_better(cause, known, spec)) {
            known.cause = outcome.cause;
        }
        if running.record.outcome == before || running.occupied.is_empty() {
            return;
        }
        self.batch.changes.push(Change::Task(running.record.clone()));
        let stops = running.occupied.keys().filter_map(|host| Some((host, running.stop(spec)?)));
        self.batch.effects.extend(stops.map(|(host, stop)| Effect::Assign(host.clone(), stop)));
        self.open_gate(task);
    }

    /// Nothing of the attempt is left on `host`.
    fn vacate(&mut self, host: &HostName, attempt: AttemptId, outcome: Outcome, now: Timestamp) {
        let Some(running) = self.running(attempt) else { return };
        let Some(position) = running.occupied.remove(host) else { return };
        running.may_have_run &= position > 0 || !is_false_start(&outcome);
        self.stop(attempt.task, outcome);
        let TaskId { job: id, index } = attempt.task;
        let Some(job) = self.jobs.get_mut(&id) else { return };
        self.cluster.release_seat(attempt, &job.running[&index].record.seats[position]);
        if !job.running[&index].occupied.is_empty() {
            return;
        }
        let Some(Running { record, may_have_run, steps, .. }) = job.running.remove(&index) else { return };
        self.shares.ended(attempt, now);
        self.cluster
            .release_pools(attempt, job.spec().needs.iter().flat_map(|needs| needs.consumables.keys()));
        self.quotas.count_task(&job.definition.record, &record, false);
        self.line.quota_freed(&job.definition.record, &mut self.shares);
        self.batch.effects.extend(
            record.seats.iter().map(|seat| Effect::Assign(seat.host.clone(), Assignment::Stored(attempt))),
        );
        let outcome = record.outcome.clone().unwrap_or_default();
        let never_ran = is_false_start(&outcome) && !may_have_run;
        let (runs, request) =
            (record.earlier_runs + u32::from(!never_ran), exit_request(&outcome, job.spec()));
        let set_aside_by =
            request.filter(|_| request == job.spec().exit_requests.set_aside || runs >= MAX_REQUESTED_RUNS);
        let tries = Tries { attempts: attempt.number, runs, set_aside_by };
        let goes_again = match never_ran {
            true => tries.attempts - tries.runs < MAX_FALSE_STARTS,
            false if outcome.cause == Some(Cause::Requeued) || request.is_some() => true,
            false => outcome.state() == State::Lost && job.spec().rerun && tries.runs < MAX_RUNS,
        };
        if goes_again {
            job.standing.requeued.insert(index, tries);
            self.batch.changes.push(Change::Requeued(TaskRecord { ended: Some(now), ..record }));
            if !never_ran {
                self.refuse_allocation(attempt.task);
            }
        } else {
            self.end_task(record, now);
        }
        steps
            .into_iter()
            .flat_map(|steps| steps.tickets())
            .for_each(|ticket| self.answer(ticket, Err(Refusal::NotRunning)));
        self.review(id, now);
    }

    pub(super) fn suspend(&mut self, target: Target, is_suspended: bool) -> Result<(), Refusal> {
        let mut records = Vec::new();
        self.assign_to_running(target, |record| {
            record.is_suspended = is_suspended;
            records.push(record.clone());
            move |attempt| Assignment::Suspend(attempt, is_suspended)
        })?;
        let rules = self.cluster.rules().clone();
        let want = Want::of(&self.jobs[&target.job].definition.record, &rules);
        for record in records.iter().filter(|record| record.is_suspended) {
            self.cluster.forget_end(record.attempt, &want, &record.seats);
        }
        self.batch.changes.extend(records.into_iter().map(Change::Task));
        Ok(())
    }

    pub(super) fn signal(&mut self, target: Target, signal: JobSignal) -> Result<(), Refusal> {
        self.assign_to_running(target, |_| move |attempt| Assignment::Signal(attempt, signal))
    }

    /// `prepare` sees each running task of the target, and says what every host of that task is to do.
    fn assign_to_running<A: Fn(AttemptId) -> Assignment>(
        &mut self,
        Target { job, index }: Target,
        mut prepare: impl FnMut(&mut TaskRecord) -> A,
    ) -> Result<(), Refusal> {
        let job = self.jobs.get_mut(&job).ok_or(Refusal::NothingRunning)?;
        let mut verdict = Err(Refusal::NothingRunning);
        for (_, running) in job.running.range_mut(index.unwrap_or(0)..=index.unwrap_or(u32::MAX)) {
            let (assignment, attempt) = (prepare(&mut running.record), running.record.attempt);
            let hosts = running.occupied.keys();
            self.batch.effects.extend(hosts.map(|host| Effect::Assign(host.clone(), assignment(attempt))));
            verdict = Ok(());
        }
        verdict
    }
}

impl Job {
    /// All that the host of one seat must know of the attempt.
    fn assignments(&self, running: &Running, position: usize) -> impl Iterator<Item = Effect> + use<> {
        let (record, seat) = (&running.record, &running.record.seats[position]);
        let launch = Launch {
            attempt: record.attempt,
            keeper: seat.keeper,
            first: position == 0,
            is_rerun: record.earlier_runs > 0,
            slots: seat.slots,
            memory: seat.memory,
            seats: if position == 0 && self.spec().dialect.is_some() {
                record.seats.clone()
            } else {
                Vec::new()
            },
            gpus: seat.gpus.clone(),
        };
        let (launch, host) =
            (Assignment::Launch { definition: self.definition.clone(), launch }, seat.host.clone());
        let suspend = record.is_suspended.then_some(Assignment::Suspend(record.attempt, true));
        let all = [Some(launch), suspend, running.stop(self.spec())].into_iter().flatten();
        all.map(move |assignment| Effect::Assign(host.clone(), assignment))
    }
}

impl Running {
    fn stop(&self, spec: &JobSpec) -> Option<Assignment> {
        let outcome = self.record.outcome.as_ref()?;
        let is_limit = |cause: &Cause| matches!(cause, Cause::Timeout { .. } | Cause::OutOfMemory { .. });
        Some(Assignment::Stop {
            attempt: self.record.attempt,
            cause: outcome.cause.clone().filter(is_limit),
            is_final: is_final(outcome, spec),
        })
    }
}

/// The exit status, if the program asked for another run with it. One that was being stopped has no say.
fn exit_request(outcome: &Outcome, spec: &JobSpec) -> Option<u8> {
    let requests = [spec.exit_requests.rerun, spec.exit_requests.set_aside].into_iter().flatten();
    requests.filter(|_| outcome.cause.is_none()).find(|&status| outcome.exit == Some(Exit::Code(status)))
}

/// No later run can follow. A failure may yet turn out to be a loss.
fn is_final(outcome: &Outcome, spec: &JobSpec) -> bool {
    outcome.cause != Some(Cause::Requeued)
        && exit_request(outcome, spec).is_none()
        && (!spec.rerun || !matches!(outcome.state(), State::Lost | State::Failed))
}

fn is_false_start(outcome: &Outcome) -> bool {
    matches!(&outcome.cause, Some(Cause::NotStarted(error)) if error.is_hosts_fault())
}

/// The first outcome stands, unless it is only a symptom of the later cause.
fn explains_better(cause: &Cause, known: &Outcome, spec: &JobSpec) -> bool {
    match (&known.cause, cause) {
        // A task that is on its way to another attempt must not get there.
        (_, Cause::Cancelled { .. } | Cause::Abandoned)
            if known.state() == State::Lost || is_false_start(known) || !is_final(known, spec) =>
        {
            true
        }
        // Its host was given up on, so it may still be running.
        (Some(Cause::Requeued), Cause::Lost { how: Loss::Silence | Loss::Removal, .. }) => true,
        // A step server knows only that it was told to stop. Its keeper knows why.
        (Some(Cause::Step(StepFailure::Terminated { .. })), _) => true,
        (Some(Cause::Step(StepFailure::Interrupted { .. })), _) => false,
        (Some(Cause::Step(_)), Cause::Timeout { .. }) => true,
        (None | Some(Cause::Step(_)), Cause::OutOfMemory { .. }) => true,
        // The script saw its step fail on another host, and gave up.
        (None | Some(Cause::Step(_)), Cause::Lost { .. } | Cause::Shutdown) => {
            known.cause.is_some() || known.exit != Some(Exit::SUCCESS)
        }
        _ => false,
    }
}
