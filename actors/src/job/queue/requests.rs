//! What clients ask of the queue.

use std::sync::Arc;
use std::time::Instant;

use fairing_messages::job::{Cause, JobRecord, Standing};
use fairing_messages::keeper::Definition;
use fairing_messages::request::{JobRequest, Limit, Refusal, Reply, Submission, Target};
use fairing_messages::share::ShareRequest;
use fairing_messages::{JobId, TaskId, Timestamp};

use super::{Effect, Job, Queue};
use crate::extension::Event;
use crate::job::admission::{self, at_most};
use crate::job::{Caller, Ticket};
use crate::store::Change;

const MAX_QUEUED_JOBS: usize = 2_000_000;
const MAX_QUEUED_BYTES: usize = 8 << 30;

impl Queue {
    pub fn on_request(
        &mut self,
        ticket: Ticket,
        caller: &Caller,
        request: JobRequest,
        now: Timestamp,
        clock: Instant,
    ) {
        let answer = match request {
            JobRequest::Submit(submission) => {
                self.submit(caller, *submission, now, clock).map(Reply::Submitted)
            }
            JobRequest::Cancel(targets) => Ok(self.each(caller, targets, |queue, target| {
                queue.call_off(
                    target.job,
                    target.index,
                    Cause::Cancelled { by: caller.user.name.clone() },
                    now,
                );
                Ok(())
            })),
            JobRequest::Hold(targets) => {
                Ok(self.each(caller, targets, |queue, target| queue.hold(target, true, now)))
            }
            JobRequest::Release(targets) => {
                Ok(self.each(caller, targets, |queue, target| queue.hold(target, false, now)))
            }
            JobRequest::Suspend(targets) => {
                Ok(self.each(caller, targets, |queue, target| queue.suspend(target, true)))
            }
            JobRequest::Resume(targets) => {
                Ok(self.each(caller, targets, |queue, target| queue.suspend(target, false)))
            }
            JobRequest::Signal(targets, signal) => {
                Ok(self.each(caller, targets, |queue, target| queue.signal(target, signal)))
            }
            JobRequest::Requeue(targets) => {
                Ok(self.each(caller, targets, |queue, target| queue.requeue(caller, target)))
            }
            JobRequest::Alter(targets, alteration) => {
                Ok(self.each(caller, targets, |queue, target| queue.alter(target, &alteration, now)))
            }
            JobRequest::Step(attempt, request) => return self.on_step(ticket, caller, attempt, request, now),
            JobRequest::Finish(id, outcome) => Ok(self.each(caller, vec![id.into()], |queue, _| {
                match queue.jobs.get(&id) {
                    Some(job) if job.definition.program.is_some() => return Err(Refusal::NotRunning),
                    Some(job) if job.running.is_empty() => {
                        queue.call_off(id, None, outcome.cause.clone().unwrap_or(Cause::Abandoned), now)
                    }
                    _ => queue.stop(TaskId { job: id, index: 0 }, outcome.clone()),
                }
                Ok(())
            })),
            JobRequest::Shares(request) => {
                let is_edit = matches!(request, ShareRequest::Edit(_));
                let allowed = if is_edit { caller.must_be_admin() } else { Ok(()) };
                allowed.map(|()| Reply::Shares(self.shares.on_request(request, now)))
            }
            JobRequest::Projects(user) => Ok(Reply::Projects(self.projects().open_to(user.as_deref()))),
            JobRequest::Wait(targets) => return self.wait(ticket, targets),
            JobRequest::Allocation(task) => return self.await_allocation(ticket, caller, task),
            JobRequest::Attend(id) => return self.attend(ticket, caller, id),
        };
        self.batch.effects.push(Effect::Answer(ticket, answer));
    }

    fn submit(
        &mut self,
        caller: &Caller,
        mut submission: Submission,
        now: Timestamp,
        clock: Instant,
    ) -> Result<JobId, Refusal> {
        caller.must_be_trusted()?;
        let uid = caller.user.uid;
        if let Some(&id) = self.by_key.get(&(uid, submission.key)) {
            return Ok(id);
        }
        let project = &mut submission.spec.project;
        *project = project.take().or_else(|| self.shares.default_project(&caller.user.name).map(Into::into));
        admission::admit(&mut submission)?;
        let Submission { key, spec, mut program, held } = submission;
        at_most(Limit::QueuedJobs, self.jobs.len() + 1, MAX_QUEUED_JOBS)?;
        let bytes = program.as_mut().map_or(0, |program| self.programs.share(Arc::make_mut(program)));
        at_most(Limit::QueuedBytes, bytes, MAX_QUEUED_BYTES)?;
        let id = JobId(self.last_id + 1);
        let mut record =
            JobRecord { id, owner: caller.user.clone(), origin: caller.host.clone(), submitted: now, spec };
        self.vet(&mut record, None)?;
        self.check_dependencies(&record.spec)?;
        if let Some(excess) = self.quotas.check_submission(&record, &self.cluster.rules().limits) {
            return Err(Refusal::OverQuota(excess));
        }

        self.last_id = id.0;
        let pending = record.spec.array.as_ref().map_or_else(|| (0..1).into(), |array| array.indexes.clone());
        let definition = Arc::new(Definition { record, key, program });
        self.batch.changes.push(Change::Submitted(definition.clone()));
        self.batch.effects.push(Effect::Event(Event::Submitted { job: id, user: caller.user.name.clone() }));
        self.remember_key(now, uid, key, id);
        self.insert(definition.into(), Standing { pending, held, ..Standing::default() }, now);
        self.watchers.start_clock(id, clock);
        self.register_dependencies(id, now);
        self.review(id, now);
        Ok(id)
    }

    fn hold(&mut self, target: Target, held: bool, now: Timestamp) -> Result<(), Refusal> {
        if target.index.is_some() {
            return Err(Refusal::WholeJobsOnly);
        }
        match self.jobs.get_mut(&target.job).filter(|job| job.has_waiting_tasks()) {
            Some(job) if held => job.standing.held = true,
            Some(job) => {
                (job.standing.held, job.standing.restored) = (false, false);
                job.standing.requeued.values_mut().for_each(|tries| tries.set_aside_by = None);
            }
            None if held => return Err(Refusal::NotWaiting),
            None => return Ok(()),
        }
        self.review(target.job, now);
        Ok(())
    }

    /// Applies `change` to each target that the caller may change, and collects the refusals.
    fn each(
        &mut self,
        caller: &Caller,
        targets: Vec<Target>,
        change: impl Fn(&mut Self, Target) -> Result<(), Refusal>,
    ) -> Reply {
        let mut attempt = |target| {
            self.live(target)?.map_or(Ok(()), |job| caller.may_change(&job.definition.record))?;
            change(self, target)
        };
        Reply::Done(targets.into_iter().filter_map(|target| Some((target, attempt(target).err()?))).collect())
    }

    /// The target's job, or nothing if it has ended.
    pub(super) fn live(&self, Target { job: id, index }: Target) -> Result<Option<&Job>, Refusal> {
        let has =
            |job: &Job, index| job.spec().array.as_ref().is_some_and(|array| array.indexes.contains(index));
        let is_known =
            || (1..=self.last_id).contains(&id.0) && !self.gaps.iter().any(|gap| gap.contains(&id.0));
        match (self.jobs.get(&id).map(Box::as_ref), index) {
            (None, _) if !is_known() => Err(Refusal::UnknownJob(id)),
            (Some(job), Some(index)) if !has(job, index) => {
                Err(Refusal::UnknownTask(TaskId { job: id, index }))
            }
            (job, _) => Ok(job),
        }
    }
}
