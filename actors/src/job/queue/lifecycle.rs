//! How tasks start and end, and how jobs end with them.

use fairing_messages::job::{Cause, Outcome, Seat, State, TaskRecord};
use fairing_messages::keeper::Launch;
use fairing_messages::step::StepFailure;
use fairing_messages::{AttemptId, HostName, IndexSet, JobId, TaskId, Timestamp};

use super::{Effect, Job, Queue, Running};
use crate::host::{Assignment, HostEvent};
use crate::store::Change;

/// A job that takes its host down with it must not work its way through the whole cluster.
const MAX_ATTEMPTS: u32 = 5;

impl Queue {
    pub fn on_host(&mut self, host: &HostName, event: HostEvent, now: Timestamp) {
        match event {
            HostEvent::Changed { capacity, keeper, silent } => {
                self.cluster.set_host(host, capacity, keeper);
                self.line.append(&mut self.parked);
                _ = if silent {
                    self.silent_hosts.insert(host.clone())
                } else {
                    self.silent_hosts.remove(host)
                };
            }
            HostEvent::Seated(attempt) => {
                if let Some(running) = self.running(attempt) {
                    running.unseated.remove(host);
                    self.offer_allocation(attempt.task);
                }
            }
            HostEvent::Ended(attempt, outcome) => self.vacate(host, attempt, outcome, now),
        }
    }

    fn running(&mut self, attempt: AttemptId) -> Option<&mut Running> {
        let running = self.jobs.get_mut(&attempt.task.job)?.running.get_mut(&attempt.task.index)?;
        (running.record.attempt == attempt).then_some(running)
    }

    pub(super) fn start(&mut self, id: JobId, seats: Vec<Seat>, now: Timestamp) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let standing = &mut job.standing;
        let fresh = standing.pending.first().map(|index| (index, 0));
        let Some((index, attempts)) = standing.requeued.pop_first().or(fresh) else { return };
        standing.pending.remove(index);
        let attempt = AttemptId { task: TaskId { job: id, index }, number: attempts + 1 };
        let record = TaskRecord { attempt, seats, started: Some(now), outcome: None, ended: None };
        self.batch.changes.push(Change::Task(record.clone()));
        self.batch.effects.push(Effect::Started);
        self.changed.insert(id);
        self.occupy(record);
        self.requeue(id);
    }

    /// Takes the task's seats, and tells their hosts.
    pub(super) fn occupy(&mut self, record: TaskRecord) {
        let attempt = record.attempt;
        let Some(job) = self.jobs.get_mut(&attempt.task.job) else { return };
        let resources = job.spec().resources;
        for (position, seat) in record.seats.iter().enumerate() {
            self.cluster.claim(seat, &resources);
            let launch = Launch {
                attempt,
                keeper: seat.keeper,
                first: position == 0,
                is_rerun: attempt.number > 1,
                slots: seat.ranks * resources.cpus,
                gpus: seat.gpus.clone(),
            };
            let launch = Assignment::Launch {
                definition: job.definition.clone(),
                launch,
                slots: seat.ranks * resources.cpus,
            };
            let stop = record.outcome.is_some().then_some(Assignment::Stop(attempt));
            self.batch.effects.extend(
                [launch].into_iter().chain(stop).map(|order| Effect::Assign(seat.host.clone(), order)),
            );
        }
        let hosts = || record.seats.iter().map(|seat| seat.host.clone());
        let running = Running { unseated: hosts().collect(), occupied: hosts().zip(0..).collect(), record };
        job.running.insert(attempt.task.index, running);
    }

    /// Begins to end a running task. The first outcome stands, and later ones only complete it.
    pub(super) fn stop(&mut self, task: TaskId, outcome: Outcome) {
        let Some(running) = self.jobs.get_mut(&task.job).and_then(|job| job.running.get_mut(&task.index))
        else {
            return;
        };
        let before = running.record.outcome.clone();
        match &mut running.record.outcome {
            None => {
                running.record.outcome = Some(outcome);
                let stop =
                    |host: &HostName| Effect::Assign(host.clone(), Assignment::Stop(running.record.attempt));
                self.batch.effects.extend(running.occupied.keys().map(stop));
            }
            Some(known) => {
                known.exit = known.exit.or(outcome.exit);
                // A step server knows only that it was told to stop. Its keeper knows why.
                if matches!(known.cause, Some(Cause::Step(StepFailure::Terminated { .. })))
                    && outcome.cause.is_some()
                {
                    known.cause = outcome.cause;
                }
            }
        }
        if running.record.outcome != before && !running.occupied.is_empty() {
            self.batch.changes.push(Change::Task(running.record.clone()));
        }
    }

    /// Nothing of the attempt is left on `host`.
    fn vacate(&mut self, host: &HostName, attempt: AttemptId, outcome: Outcome, now: Timestamp) {
        let Some(position) = self.running(attempt).and_then(|running| running.occupied.remove(host)) else {
            return;
        };
        self.stop(attempt.task, outcome);
        let TaskId { job: id, index } = attempt.task;
        let Some(job) = self.jobs.get_mut(&id) else { return };
        self.cluster.release(&job.running[&index].record.seats[position], &job.spec().resources);
        if !job.running[&index].occupied.is_empty() {
            return;
        }
        let Some(Running { record, .. }) = job.running.remove(&index) else { return };
        self.batch.effects.extend(
            record.seats.iter().map(|seat| Effect::Assign(seat.host.clone(), Assignment::Stored(attempt))),
        );
        let lost = record.outcome.as_ref().is_some_and(|outcome| outcome.state() == State::Lost);
        if lost && job.spec().rerun && attempt.number < MAX_ATTEMPTS {
            job.standing.requeued.insert(index, attempt.number);
            self.batch.changes.push(Change::Requeued(attempt.task));
            self.refuse_allocation(attempt.task);
        } else {
            self.end_task(record, now);
        }
        self.review(id, now);
    }

    fn end_task(&mut self, mut record: TaskRecord, now: Timestamp) {
        let task = record.attempt.task;
        let Some(job) = self.jobs.get_mut(&task.job) else { return };
        let outcome = record.outcome.get_or_insert_default();
        if outcome.state() == State::Completed {
            job.standing.succeeded += 1;
        } else {
            job.standing.unsuccessful += 1;
            job.standing.first_failure.get_or_insert_with(|| (task.index, outcome.clone()));
        }
        self.batch.effects.push(Effect::Ended(outcome.state()));
        record.ended = Some(now);
        self.batch.changes.push(Change::Task(record));
        self.task_ended(task);
    }

    /// Ends one task of a job, or all of them, whether waiting or running.
    pub(super) fn call_off(&mut self, id: JobId, only: Option<u32>, cause: Cause, now: Timestamp) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let running: Vec<u32> = job
            .running
            .range(only.unwrap_or(0)..=only.unwrap_or(u32::MAX))
            .map(|(&index, _)| index)
            .collect();
        let mut waiting: Vec<(u32, u32)> =
            job.standing.requeued.extract_if(.., |&index, _| only.is_none_or(|only| only == index)).collect();
        match only {
            Some(index) => waiting.extend(job.standing.pending.remove(index).then_some((index, 0))),
            None => self.withdraw(id, &cause),
        }
        for (index, number) in waiting {
            let attempt = AttemptId { task: TaskId { job: id, index }, number };
            let outcome = Some(cause.clone().into());
            self.end_task(
                TaskRecord { attempt, seats: Vec::new(), started: None, outcome, ended: None },
                now,
            );
        }
        for index in running {
            let task = TaskId { job: id, index };
            // A task that is on its way to a rerun must not get there.
            if let Some(record) = self
                .jobs
                .get_mut(&id)
                .and_then(|job| job.running.get_mut(&index))
                .map(|running| &mut running.record)
            {
                record.outcome.take_if(|outcome| outcome.state() == State::Lost);
            }
            self.stop(task, cause.clone().into());
        }
        self.review(id, now);
    }

    /// Ends the tasks that never started, as one range, however many they are.
    fn withdraw(&mut self, id: JobId, cause: &Cause) {
        let Some(Job { standing, .. }) = self.jobs.get_mut(&id).map(Box::as_mut) else { return };
        let tasks: IndexSet = std::mem::take(&mut standing.pending);
        let Some(first) = tasks.first() else { return };
        standing.unsuccessful += tasks.len();
        standing.first_failure.get_or_insert_with(|| (first, cause.clone().into()));
        standing.withdrawn = Some((tasks.clone(), cause.clone()));
        self.tasks_withdrawn(id, &tasks);
    }

    /// Follows up a change to the job. If it has ended, so may a chain of dependents of any length.
    pub(super) fn review(&mut self, id: JobId, now: Timestamp) {
        let mut to_review = vec![id];
        while let Some(id) = to_review.pop() {
            self.changed.insert(id);
            self.requeue(id);
            let is_over =
                self.jobs.get(&id).is_some_and(|job| !job.has_waiting_tasks() && job.running.is_empty());
            let Some(mut job) = is_over.then(|| self.jobs.remove(&id)).flatten() else { continue };
            let failed = job.standing.unsuccessful > 0;
            self.unsuccessful.extend(failed.then_some(id));
            job.definition.program.iter().for_each(|program| self.programs.remove(program));
            job.standing.ended = Some(now);
            self.batch.changes.push(Change::Standing(id, job.standing));
            self.job_ended(id);
            for dependent in job.dependents {
                if failed {
                    self.withdraw(dependent, &Cause::DependencyFailed(id));
                    to_review.push(dependent);
                } else if let Some(waiting) = self.jobs.get_mut(&dependent) {
                    waiting.blockers.remove(&id);
                    self.requeue(dependent);
                }
            }
        }
    }
}
