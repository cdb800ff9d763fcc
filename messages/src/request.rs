//! What clients ask of the manager. Every request can safely be repeated.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::host::HostView;
use crate::job::{JobRecord, JobSpec, Outcome, Program, Resources, Standing, TaskRecord};
use crate::settings::Version;
use crate::share::{ShareError, ShareReply, ShareRequest};
use crate::{AttemptId, HostName, JobId, JobKey, OsText, TaskId};

/// A whole job, or one task of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    pub job: JobId,
    pub index: Option<u32>,
}

impl From<JobId> for Target {
    fn from(job: JobId) -> Self {
        Self { job, index: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub key: JobKey,
    pub spec: JobSpec,
    pub program: Option<Arc<Program>>,
    pub held: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Job(JobRequest),
    List(Query),
    Hosts,
    Host(HostName, HostChange),
    Simulate { names: Vec<HostName>, like: HostName, slots: Option<u32> },
    Configuration { reload: bool },
    Token { uses: u32, lifetime: Duration },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostChange {
    /// With a note.
    Drain(String),
    Resume,
    Remove,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobRequest {
    Submit(Box<Submission>),
    /// Answered once all of them have ended.
    Wait(Vec<Target>),
    Cancel(Vec<Target>),
    Hold(Vec<Target>),
    Release(Vec<Target>),
    Suspend(Vec<Target>),
    Resume(Vec<Target>),
    /// The one request whose repeat may count twice.
    Signal(Vec<Target>, u8),
    /// Answered once every host of the task is ready for steps.
    Allocation(TaskId),
    /// Keeps a foreground job alive, and is answered when it has ended. Hanging up ends the job.
    Attend(JobId),
    /// Ends a foreground job.
    Finish(JobId, Outcome),
    Shares(ShareRequest),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub scope: Scope,
    /// Leave out the started tasks.
    pub summary: bool,
    /// The `next` of the page before.
    pub from: Option<TaskId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Scope {
    /// What has not ended.
    Queue,
    All,
    /// At most [`PAGE`] jobs, in order.
    Jobs(Vec<JobId>),
}

/// The rows in one [`Page`].
pub const PAGE: usize = 2000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Submitted(JobId),
    /// The targets that could not be acted on. The others were.
    Done(Vec<(Target, Refusal)>),
    Allocation(Allocation),
    Page(Page),
    Hosts(Vec<HostView>),
    Configuration(Configuration),
    Token(Token),
    Shares(Result<ShareReply, ShareError>),
}

/// The manager's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Configuration {
    pub file: Option<OsText>,
    /// What is in force, as TOML.
    pub text: String,
    pub version: Version,
    /// The keys that a reload could not change.
    pub postponed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub attempt: AttemptId,
    pub key: JobKey,
    pub resources: Resources,
    /// Each host, and the ranks that it has room for.
    pub hosts: Vec<(HostName, u32)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub jobs: Vec<Listing>,
    /// Hosts that have been silent for so long that their jobs' state is unknown.
    pub silent: Vec<HostName>,
    pub next: Option<TaskId>,
}

/// A job and some of its tasks. An array with many tasks goes on in the next page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub record: JobRecord,
    pub standing: Standing,
    pub tasks: Vec<TaskRecord>,
    pub obstacle: Option<Obstacle>,
}

/// What a waiting task waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    Held,
    /// Held by a restore.
    Restored,
    Dependency(JobId),
    ArrayLimit(u32),
    /// It is first in line.
    Resources,
    Behind(JobId),
    /// Only hosts that are not up could take it.
    HostsDown,
}

/// What a new host needs to join.
#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub manager: HostName,
    pub addresses: Vec<SocketAddr>,
    /// The SHA-256 of the CA's certificate.
    pub authority: [u8; 32],
    pub secret: [u8; 16],
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Token").field("manager", &self.manager).finish_non_exhaustive()
    }
}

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
    NotOwner {
        owner: String,
    },
    UnknownJob(JobId),
    UnknownTask(TaskId),
    UnknownQueue(String),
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
    Cpus { wanted: u32, largest: u32 },
    Memory { wanted: u64, largest: u64 },
    Gpus { wanted: u32, largest: u32 },
    Hosts { wanted: u32, slots_each: u64, suitable: u32 },
    Slots { ranks: u32, cpus: u32, room_for: u64 },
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
    /// The warning signal would not come after the start.
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    NameBytes,
    PathBytes,
    ScriptBytes,
    ArgumentBytes,
    ArrayTasks,
    Dependencies,
    Ranks,
    QueuedJobs,
    QueuedBytes,
    OpenRequests,
    Hosts,
    Slots,
}

pub type Answer = Result<Reply, Refusal>;
