//! What the store keeps of a job and its tasks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cause, JobSpec, Outcome};
use crate::{AttemptId, HostName, IndexSet, JobId, KeeperId, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub name: String,
}

/// A job as submitted, or as last altered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub owner: User,
    /// The host that it was submitted on.
    pub origin: HostName,
    pub submitted: Timestamp,
    pub spec: JobSpec,
}

/// The attempts that a task has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tries {
    pub attempts: u32,
    /// Those in which its program may have run.
    pub runs: u32,
    /// The exit status for which it has no further one until its job is released.
    pub set_aside_by: Option<u8>,
}

/// How far a job has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// Tasks that have never started.
    pub pending: IndexSet,
    /// Tasks that wait to run again, with the attempts that they have had.
    pub requeued: BTreeMap<u32, Tries>,
    pub held: bool,
    /// The hold is that of a restore, so its waiting tasks may have run.
    #[serde(default)]
    pub restored: bool,
    pub succeeded: u64,
    pub unsuccessful: u64,
    /// The first task that did not succeed.
    pub first_failure: Option<Box<(u32, Outcome)>>,
    /// Tasks that were called off together while they waited.
    pub withdrawn: Vec<(IndexSet, Cause)>,
    /// The others that did not succeed, once the job has ended.
    pub failed: IndexSet,
    pub ended: Option<Timestamp>,
}

impl Standing {
    /// Of a job that has ended without success: the tasks that did not succeed, or none if that is all.
    pub fn failures(&self) -> Option<Box<[IndexSet]>> {
        let all = self.withdrawn.iter().map(|(tasks, _)| tasks).chain([&self.failed]);
        (self.unsuccessful > 0).then(|| all.filter(|_| self.succeeded > 0).cloned().collect())
    }
}

/// What an attempt has used on one host, from its start. So a repeat replaces, and never adds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_micros: u64,
    /// In bytes, as are the rest.
    pub peak_memory: u64,
    pub read: u64,
    pub written: u64,
}

/// One attempt's share of one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub host: HostName,
    pub keeper: KeeperId,
    pub ranks: u32,
    pub slots: u32,
    pub memory: u64,
    pub gpus: Vec<u32>,
    pub usage: Usage,
}

/// The latest attempt of a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskRecord {
    pub attempt: AttemptId,
    /// The first seat runs the batch program. A task that was cancelled while it waited has none.
    pub seats: Vec<Seat>,
    /// The earlier attempts in which the program may have run.
    pub earlier_runs: u32,
    pub started: Option<Timestamp>,
    pub is_suspended: bool,
    /// Known as soon as the task starts to end.
    pub outcome: Option<Outcome>,
    /// Set once nothing of the task remains on any host.
    pub ended: Option<Timestamp>,
}

impl TaskRecord {
    /// Over all its hosts. Memory is limited host by host, so the peak is that of one host.
    pub fn usage(&self) -> Usage {
        self.seats.iter().fold(Usage::default(), |sum, Seat { usage, .. }| Usage {
            cpu_micros: sum.cpu_micros.saturating_add(usage.cpu_micros),
            peak_memory: sum.peak_memory.max(usage.peak_memory),
            read: sum.read.saturating_add(usage.read),
            written: sum.written.saturating_add(usage.written),
        })
    }
}
