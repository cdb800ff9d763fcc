//! Why the manager will not do what it was asked.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Excess;
use crate::job::Needs;
use crate::{HostName, JobId, TaskId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The agent has no link to the manager.
    ManagerAway,
    /// The link to the manager broke, so the request may or may not have been carried out.
    ManagerLost,
    /// The agent runs without root, for this user alone.
    OnlyUser(u32),
    RootNotTrusted(HostName),
    NotAdministrator,
    /// An administrator has asked from a host that confers no authority.
    NotAdminHost(HostName),
    NotOwner {
        owner: String,
    },
    UnknownJob(JobId),
    UnknownTask(TaskId),
    /// With those that there are.
    UnknownQueue(String, Vec<String>),
    QueueIsClosed(String),
    UnknownProject(String),
    ProjectIsClosed(String),
    TooLong {
        queue: String,
        most: Duration,
    },
    UnknownConsumable(String),
    OverQuota(Excess),
    StepTooBig(JobId, Shortfall),
    /// Some tasks are running with the resources that were to be changed.
    PartlyRunning,
    MayNotRerun,
    NameTaken(HostName),
    UnknownHost(HostName),
    HostIsBusy {
        host: HostName,
        running: u64,
    },
    HostIsManager,
    Configuration(String),
    NothingRunning,
    NotWaiting,
    NotRunning,
    /// An operation on whole jobs was asked of one task.
    WholeJobsOnly,
    Impossible(Shortfall),
    Invalid(Invalid),
    OverLimit {
        what: Limit,
        limit: u64,
    },
    Store(String),
}

/// The arithmetic of a request that the hosts could not meet even when idle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shortfall {
    NoHosts,
    /// None is in the queue, on the list and has the features.
    NoSuchHosts {
        queue: String,
        needs: Option<Box<Needs>>,
    },
    Consumable {
        name: String,
        wanted: u64,
        largest: u64,
        is_pooled: bool,
    },
    MemoryPerSlot {
        slots: u64,
        each: u64,
        largest: u64,
    },
    Cpus {
        wanted: u32,
        largest: u32,
    },
    Memory {
        wanted: u64,
        largest: u64,
    },
    Gpus {
        wanted: u32,
        largest: u32,
    },
    Hosts {
        wanted: u32,
        slots_each: u64,
        suitable: u32,
    },
    Slots {
        ranks: u32,
        cpus: u32,
        room_for: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Invalid {
    /// A count of ranks, hosts, CPUs or tasks, or a time limit, is zero.
    Zero,
    FewerRanksThanHosts {
        ranks: u32,
        hosts: u32,
    },
    /// A name is empty or holds a control character.
    Name,
    /// The program is missing, holds a NUL, or does not fit the kind of job.
    Program,
    /// A simulated job has no time, or is not a batch job.
    Simulation,
    /// The job is no array, or has a task that this one has not.
    TaskByTask(JobId),
    /// The warning signal would not come after the start.
    Warning,
    /// A job that is no array was given a limit on its running tasks.
    ArrayLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    NameBytes,
    PathBytes,
    ScriptBytes,
    ArgumentBytes,
    ArrayTasks,
    Dependencies,
    TasksOneByOne,
    TasksFollowed,
    Needs,
    NoteBytes,
    Ranks,
    QueuedJobs,
    QueuedBytes,
    OpenRequests,
    Checkups,
    Hosts,
    Slots,
    Periods,
}
