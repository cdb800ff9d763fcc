//! What the store has committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use fairing_actors::store::{Change, Recovered};
use fairing_messages::host::HostRecord;
use fairing_messages::job::{Standing, State, TaskRecord};
use fairing_messages::keeper::Definition;
use fairing_messages::{HostName, JobId, TaskId};

#[derive(Default)]
pub struct Disk {
    pub jobs: BTreeMap<JobId, (Arc<Definition>, Standing)>,
    pub tasks: BTreeMap<TaskId, TaskRecord>,
    pub hosts: BTreeMap<HostName, HostRecord>,
}

impl Disk {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Submitted(job) => _ = self.jobs.insert(job.record.id, (job, Standing::default())),
            Change::Standing(id, standing) => self.jobs.get_mut(&id).unwrap().1 = standing,
            Change::Altered(job) => self.jobs.get_mut(&job.record.id).unwrap().0 = job.clone(),
            Change::Task(task) => _ = self.tasks.insert(task.attempt.task, task),
            Change::Requeued(task) => _ = self.tasks.remove(&task.attempt.task),
            Change::Host(host) => _ = self.hosts.insert(host.name.clone(), host),
            Change::HostGone(name) => _ = self.hosts.remove(&name),
            Change::Shares(_) | Change::Revoked(_) | Change::Token(_) => {}
        }
    }

    pub fn is_member(&self, host: &HostName) -> bool {
        self.hosts.get(host).is_some_and(|record| !record.is_removed)
    }

    pub fn tasks_of(&self, job: JobId) -> impl Iterator<Item = &TaskRecord> {
        self.tasks.range(TaskId { job, index: 0 }..=TaskId { job, index: u32::MAX }).map(|(_, task)| task)
    }

    pub fn recover(&self) -> Recovered {
        let mut recovered =
            Recovered { hosts: self.hosts.values().cloned().collect(), ..Recovered::default() };
        for (&id, (job, standing)) in &self.jobs {
            recovered.last_id = id.0;
            recovered.recent.push((job.record.submitted, job.record.owner.uid, job.key, id));
            if standing.ended.is_some() {
                recovered.unsuccessful.extend(standing.failures().map(|failures| (id, failures)));
                continue;
            }
            let (live, mut ended): (Vec<_>, Vec<_>) =
                self.tasks_of(id).cloned().partition(|task| task.ended.is_none());
            ended.retain(|task| {
                task.outcome.as_ref().is_some_and(|outcome| outcome.state() != State::Completed)
            });
            recovered.failed_tasks.extend(ended.iter().map(|task| task.attempt.task));
            recovered.live.push((job.clone().into(), standing.clone(), live));
        }
        recovered
    }
}
