//! How tasks end for good, and how jobs end with them.

use fairing_messages::job::{Cause, Outcome, State, TaskRecord, Tries};
use fairing_messages::{AttemptId, IndexSet, JobId, TaskId, Timestamp};

use super::dependencies::Ending;
use super::{Effect, Job, Queue};
use crate::extension::Event;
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
            job.failed.insert(task.index);
        }
        let (tasks, state) = (IndexSet::from_iter([task.index]), outcome.state());
        self.batch.effects.push(Effect::Event(Event::Ended { job: task.job, tasks, state }));
        record.ended = Some(now);
        self.batch.changes.push(Change::Task(record));
        self.dependents.note(Ending::Task(task));
        self.task_ended(task);
    }

    /// Ends one task of a job, or all of them, whether waiting or running.
    pub(super) fn call_off(&mut self, id: JobId, only: Option<u32>, cause: Cause, now: Timestamp) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let range = only.unwrap_or(0)..=only.unwrap_or(u32::MAX);
        let running: Vec<u32> = job.running.range(range.clone()).map(|(&index, _)| index).collect();
        let mut waiting: Vec<(u32, Tries)> = job.standing.requeued.extract_if(range, |_, _| true).collect();
        match only {
            Some(index) => {
                job.ready.iter_mut().for_each(|ready| _ = ready.remove(&index));
                waiting.extend(job.standing.pending.remove(index).then_some((index, Tries::default())));
            }
            None => {
                let tasks = std::mem::take(&mut job.standing.pending);
                self.withdraw(id, tasks, cause.clone());
            }
        }
        for (index, Tries { attempts: number, runs, .. }) in waiting {
            let record = TaskRecord {
                attempt: AttemptId { task: TaskId { job: id, index }, number },
                seats: Vec::new(),
                earlier_runs: runs,
                started: None,
                is_suspended: false,
                outcome: Some(cause.clone().into()),
                ended: None,
            };
            self.end_task(record, now);
        }
        for index in running {
            self.stop(TaskId { job: id, index }, cause.clone().into());
        }
        self.review(id, now);
    }

    /// Ends tasks that never started, as one range, however many they are. They have left `pending`.
    pub(super) fn withdraw(&mut self, id: JobId, tasks: IndexSet, cause: Cause) {
        let (Some(job), Some(first)) = (self.jobs.get_mut(&id), tasks.first()) else { return };
        let Job { standing, ready, .. } = &mut **job;
        standing.unsuccessful += tasks.len();
        standing.first_failure.get_or_insert_with(|| Box::new((first, cause.clone().into())));
        let state = Outcome::from(cause.clone()).state();
        self.batch.effects.push(Effect::Event(Event::Ended { job: id, tasks: tasks.clone(), state }));
        standing.withdrawn.push((tasks.clone(), cause));
        ready.iter_mut().for_each(|ready| ready.retain(|&index| !tasks.contains(index)));
        self.dependents.note(Ending::Tasks(id));
        self.tasks_withdrawn(id, &tasks);
    }

    /// Follows up a change to the job's standing.
    pub(super) fn review(&mut self, id: JobId, now: Timestamp) {
        self.changed.insert(id);
        self.line_up(id, now);
        let is_over =
            self.jobs.get(&id).is_some_and(|job| !job.has_waiting_tasks() && job.running.is_empty());
        let Some(job) = is_over.then(|| self.jobs.remove(&id)).flatten() else { return };
        let Job { definition, mut standing, failed, family, .. } = *job;
        self.leave_family(family, id, now);
        definition.program.iter().for_each(|program| self.programs.remove(program));
        self.quotas.count_job(&definition.record, false);
        definition.record.spec.begin.map(|at| self.beginnings.remove(&(at, id)));
        (standing.ended, standing.failed) = (Some(now), failed.into_iter().collect());
        self.unsuccessful.extend(standing.failures().map(|failures| (id, failures)));
        self.batch.changes.push(Change::Standing(id, standing));
        self.dependents.note(Ending::Job(id));
        self.job_ended(id);
    }
}
