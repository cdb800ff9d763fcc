//! Jobs that wait for other jobs, and what follows when those end.

use std::collections::{BTreeMap, BTreeSet};

use fairing_messages::job::{After, Cause, Dependency, JobSpec};
use fairing_messages::request::{Refusal, Target};
use fairing_messages::{JobId, TaskId, Timestamp};

use super::{Job, Queue};

/// Who waits for what. An entry goes when what it waits for has ended.
#[derive(Default)]
pub(super) struct Dependents {
    waiting: BTreeMap<Dependency, Vec<JobId>>,
    /// What has ended, and has yet to be followed up. A chain may be of any length, so this is no recursion.
    endings: Vec<Ending>,
}

pub(super) enum Ending {
    Job(JobId),
    Task(TaskId),
    /// Any number of its tasks have been called off.
    Tasks(JobId),
    /// It has ended its wait.
    Wait(TaskId),
}

impl Dependents {
    pub fn note(&mut self, ending: Ending) {
        let (Ending::Job(job)
        | Ending::Tasks(job)
        | Ending::Task(TaskId { job, .. })
        | Ending::Wait(TaskId { job, .. })) = ending;
        if self.of(job.into(), Target { job, index: Some(u32::MAX) }).next().is_some() {
            self.endings.push(ending);
        }
    }

    fn of(&self, first: Target, last: Target) -> impl Iterator<Item = Dependency> {
        let range = Dependency { on: first, after: After::Success }..=Dependency {
            on: last,
            after: After::EachTaskEnd,
        };
        self.waiting.range(range).map(|(&dependency, _)| dependency)
    }
}

fn one_by_one(spec: &JobSpec) -> impl Iterator<Item = Dependency> {
    spec.after.iter().copied().filter(|dependency| dependency.after.is_task_by_task())
}

impl Job {
    pub(super) fn has_live_task(&self, index: u32) -> bool {
        self.running.contains_key(&index)
            || self.standing.requeued.contains_key(&index)
            || self.standing.pending.contains(index)
    }

    /// What it still waits for, unless some task of it could start.
    pub(super) fn unmet_dependency(&self) -> Option<Dependency> {
        let has_no_task_ready =
            self.ready.as_ref().is_some_and(|ready| ready.is_empty()) && self.next_rerun().is_none();
        self.blockers
            .first()
            .copied()
            .or_else(|| one_by_one(self.spec()).next().filter(|_| has_no_task_ready))
    }
}

impl Queue {
    pub(super) fn check_dependencies(&self, spec: &JobSpec) -> Result<(), Refusal> {
        spec.after.iter().try_for_each(|dependency| self.live(dependency.on).map(drop))
    }

    /// Whether the target has succeeded, once it has ended.
    fn has_succeeded(&self, Target { job, index }: Target) -> Option<bool> {
        match (self.jobs.get(&job), index) {
            (Some(job), Some(index)) if !job.has_live_task(index) => {
                let mut withdrawn = job.standing.withdrawn.iter();
                Some(!job.failed.contains(&index) && !withdrawn.any(|(tasks, _)| tasks.contains(index)))
            }
            (Some(_), _) => None,
            (None, _) => Some(self.unsuccessful.get(&job).is_none_or(|failures| {
                index.is_some_and(|index| {
                    !failures.is_empty() && !failures.iter().any(|tasks| tasks.contains(index))
                })
            })),
        }
    }

    fn is_decided(&self, Dependency { on, after }: Dependency) -> bool {
        match (after, self.jobs.get(&on.job)) {
            (After::Start, Some(job)) => {
                let pending = &job.standing.pending;
                on.index.map_or(pending.is_empty(), |index| !pending.contains(index))
            }
            _ => self.has_succeeded(on).is_some(),
        }
    }

    /// Enters a job's dependencies, and acts on those that are settled already.
    pub(super) fn register_dependencies(&mut self, id: JobId, now: Timestamp) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| !job.spec().after.is_empty()) else { return };
        let definition = job.definition.clone();
        let spec = &definition.record.spec;
        job.blockers =
            spec.after.iter().copied().filter(|dependency| !dependency.after.is_task_by_task()).collect();
        job.ready = one_by_one(spec).next().map(|_| Box::default());
        for &dependency in &spec.after {
            if !self.is_decided(dependency) {
                self.dependents.waiting.entry(dependency).or_default().push(id);
            } else if !dependency.after.is_task_by_task() {
                self.settle(id, dependency, now);
            }
        }
        let has_ended_tasks = |job: &Job| job.standing.succeeded + job.standing.unsuccessful > 0;
        if one_by_one(spec)
            .any(|dependency| self.jobs.get(&dependency.on.job).is_none_or(|job| has_ended_tasks(job)))
        {
            self.settle_all_tasks(id, now);
        }
    }

    pub(super) fn follow_endings(&mut self, now: Timestamp) {
        while let Some(ending) = self.dependents.endings.pop() {
            let (job, first, last) = match ending {
                Ending::Job(job) => (job, None, Some(u32::MAX)),
                Ending::Tasks(job) => (job, Some(0), Some(u32::MAX)),
                Ending::Task(TaskId { job, index }) | Ending::Wait(TaskId { job, index }) => {
                    (job, Some(index), Some(index))
                }
            };
            let by_task =
                [After::EachTask, After::EachTaskEnd].map(|after| Dependency { on: job.into(), after });
            let followers = by_task.iter().filter_map(|dependency| self.dependents.waiting.get(dependency));
            for id in Vec::from_iter(followers.flatten().copied()) {
                match ending {
                    Ending::Task(task) => self.settle_task(id, task.index, now),
                    Ending::Tasks(_) => self.settle_all_tasks(id, now),
                    Ending::Job(_) | Ending::Wait(_) => {}
                }
            }
            let touched = self.dependents.of(Target { job, index: first }, Target { job, index: last });
            // Any task may have been the last to wait.
            let touched = touched.chain([Dependency { on: job.into(), after: After::Start }]);
            for dependency in touched.filter(|&one| self.is_decided(one)).collect::<Vec<_>>() {
                let waiting = self.dependents.waiting.remove(&dependency).unwrap_or_default();
                for id in waiting {
                    match dependency.after {
                        After::EachTask | After::EachTaskEnd => self.settle_all_tasks(id, now),
                        _ => self.settle(id, dependency, now),
                    }
                }
            }
        }
    }

    /// What the job depended on has been decided.
    fn settle(&mut self, id: JobId, dependency: Dependency, now: Timestamp) {
        let has_succeeded = self.has_succeeded(dependency.on) == Some(true);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.blockers.remove(&dependency);
        if dependency.after == if has_succeeded { After::Failure } else { After::Success } {
            let tasks = std::mem::take(&mut job.standing.pending);
            self.withdraw(id, tasks, Cause::Unmet(dependency));
            self.review(id, now);
        } else {
            self.line_up(id, now);
        }
    }

    /// Whether one task may start by now, or which dependency it can no longer meet.
    fn verdict(&self, job: &Job, index: u32) -> Result<bool, Dependency> {
        one_by_one(job.spec()).try_fold(true, |is_ready, dependency| {
            match self.has_succeeded(Target { index: Some(index), ..dependency.on }) {
                Some(false) if dependency.after == After::EachTask => Err(dependency),
                so_far => Ok(is_ready && so_far.is_some()),
            }
        })
    }

    fn settle_task(&mut self, id: JobId, index: u32, now: Timestamp) {
        let Some(job) = self.jobs.get(&id).filter(|job| job.standing.pending.contains(index)) else { return };
        match self.verdict(job, index) {
            Ok(false) => {}
            Ok(true) => self.mark_ready(id, [index].into(), now),
            Err(dependency) => self.call_off(id, Some(index), Cause::Unmet(dependency), now),
        }
    }

    fn settle_all_tasks(&mut self, id: JobId, now: Timestamp) {
        let Some(job) = self.jobs.get(&id) else { return };
        let (mut ready, mut doomed) = (BTreeSet::new(), BTreeMap::<Dependency, Vec<u32>>::new());
        for index in job.standing.pending.iter() {
            match self.verdict(job, index) {
                Ok(is_ready) => ready.extend(is_ready.then_some(index)),
                Err(dependency) => doomed.entry(dependency).or_default().push(index),
            }
        }
        for (dependency, indexes) in doomed {
            let Some(pending) = self.jobs.get_mut(&id).map(|job| &mut job.standing.pending) else { return };
            let tasks = match pending.len() == indexes.len() as u64 {
                true => std::mem::take(pending),
                false => indexes.into_iter().filter(|&index| pending.remove(index)).collect(),
            };
            self.withdraw(id, tasks, Cause::Unmet(dependency));
            self.review(id, now);
        }
        self.mark_ready(id, ready, now);
    }

    fn mark_ready(&mut self, id: JobId, tasks: BTreeSet<u32>, now: Timestamp) {
        self.jobs
            .get_mut(&id)
            .and_then(|job| job.ready.as_mut())
            .into_iter()
            .for_each(|ready| ready.extend(&tasks));
        self.line_up(id, now);
    }
}
