//! How tasks end for good, and how jobs end with them.

use fairing_messages::job::{Cause, State, TaskRecord, Tries};
use fairing_messages::{AttemptId, IndexSet, JobId, TaskId, Timestamp};

use super::{Effect, Job, Queue};
use crate::store::Change;

impl Queue {
    pub(super) fn end_task(&mut self, mut record: TaskRecord, now: Timestamp) {
        let task = record.attempt.task;
        let Some(job) = self.jobs.get_mut(&task.job) else { return };
        let outcome = record.outcome.get_or_insert_default();
        if outcome.state() == State::Completed {
            job.standing.succeeded += 1;
        } else {
            job.standing.unsuccessful += 1;
            job.standing.first_failure.get_or_insert_with(|| (task.index, outcome.clone()).into());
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
        let mut waiting: Vec<(u32, Tries)> =
            job.standing.requeued.extract_if(.., |&index, _| only.is_none_or(|only| only == index)).collect();
        match only {
            Some(index) => {
                waiting.extend(job.standing.pending.remove(index).then_some((index, Tries::default())))
            }
            None => self.withdraw(id, &cause),
        }
        for (index, Tries { attempts: number, runs }) in waiting {
            let attempt = AttemptId { task: TaskId { job: id, index }, number };
            let outcome = Some(cause.clone().into());
            self.end_task(
                TaskRecord {
                    attempt,
                    seats: Vec::new(),
                    earlier_runs: runs,
                    started: None,
                    is_suspended: false,
                    outcome,
                    ended: None,
                },
                now,
            );
        }
        for index in running {
            self.stop(TaskId { job: id, index }, cause.clone().into());
        }
        self.review(id, now);
    }

    /// Ends the tasks that never started, as one range, however many they are.
    fn withdraw(&mut self, id: JobId, cause: &Cause) {
        let Some(Job { standing, .. }) = self.jobs.get_mut(&id).map(Box::as_mut) else { return };
        let tasks: IndexSet = std::mem::take(&mut standing.pending);
        let Some(first) = tasks.first() else { return };
        standing.unsuccessful += tasks.len();
        standing.first_failure.get_or_insert_with(|| Box::new((first, cause.clone().into())));
        standing.withdrawn = Some((tasks.clone(), cause.clone()).into());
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
