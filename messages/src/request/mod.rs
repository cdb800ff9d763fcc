//! What clients ask of the manager. Every request can safely be repeated.

mod obstacle;
mod refusal;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::obstacle::*;
pub use self::refusal::*;
use crate::accounts::{Statement, UsageQuery};
use crate::checkup::{Accounts, Checkup};
use crate::host::{ClusterView, HostView};
use crate::job::{
    JobRecord, JobSignal, JobSpec, Needs, Outcome, Program, Resources, Standing, TaskRecord, Warning, Wish,
};
use crate::packed_page::PackedPage;
use crate::settings::Version;
use crate::share::{ShareError, ShareReply, ShareRequest};
use crate::{AttemptId, HostList, HostName, JobId, JobKey, OsText, StepId, TaskId, Timestamp};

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
    Usage(UsageQuery),
    Hosts,
    Cluster,
    Host(HostName, HostChange),
    Simulate { names: Vec<HostName>, like: HostName, slots: Option<u32> },
    Configuration { reload: bool },
    Token { uses: u32, lifetime: Duration },
    Checkup(Accounts),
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
    Alter(Vec<Target>, Box<Alteration>),
    /// Like a signal, its repeat may count twice.
    Requeue(Vec<Target>),
    Suspend(Vec<Target>),
    Resume(Vec<Target>),
    Signal(Vec<Target>, JobSignal),
    /// Answered once every host of the task is ready for steps.
    Allocation(TaskId),
    Step(AttemptId, StepRequest),
    /// Keeps a foreground job alive, and is answered when it has ended. Hanging up ends the job.
    Attend(JobId),
    /// Ends a foreground job.
    Finish(JobId, Outcome),
    Shares(ShareRequest),
    /// Those that this user may charge, or else all.
    Projects(Option<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StepRequest {
    /// Keeps the step's slots until its client hangs up. It begins with none.
    Hold(StepId, Placement),
    /// Answered once the job's other steps have left room. Unless the step may overlap, it is being held.
    Place(StepId, StepWish),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepWish {
    pub wish: Wish,
    pub hosts: Option<HostList>,
    pub not_hosts: Option<HostList>,
    /// It is placed as if the job had no other steps, and they as if it were not there.
    pub overlap: bool,
    /// In the place of `wish.gpus`, where the count on a host follows from its ranks.
    pub gpu_ratio: Option<GpuRatio>,
    /// The step of the rank that asks. Its GPUs are the first choice.
    pub parent: Option<StepId>,
}

/// So many GPUs for so many ranks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GpuRatio {
    pub gpus: NonZeroU32,
    pub ranks: NonZeroU32,
}

impl GpuRatio {
    pub fn new(gpus: u32, ranks: u32) -> Option<Self> {
        Some(Self { gpus: NonZeroU32::new(gpus)?, ranks: NonZeroU32::new(ranks)? })
    }

    pub fn gpus_for(self, ranks: u32) -> u32 {
        let gpus = (u64::from(ranks) * u64::from(self.gpus.get())).div_ceil(self.ranks.get().into());
        gpus.try_into().unwrap_or(u32::MAX)
    }

    pub fn ranks_on(self, gpus: u32) -> u32 {
        let ranks = u64::from(gpus) * u64::from(self.ranks.get()) / u64::from(self.gpus.get());
        ranks.try_into().unwrap_or(u32::MAX)
    }
}

/// A step's part of its job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub ranks: Vec<(HostName, u32)>,
    /// Slots for each rank.
    pub cpus: u32,
    /// Which of the job's it has on each of those hosts. With no entries it has asked for none, and sees all.
    pub gpus: Vec<Vec<u32>>,
}

/// What is absent stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Alteration {
    pub wish: Wish,
    /// Each part that is not empty replaces the job's.
    pub needs: Needs,
    /// Goes with the memory that `wish` names.
    pub may_exceed_memory: bool,
    pub is_exclusive: Option<bool>,
    pub name: Option<String>,
    pub queue: Option<String>,
    pub project: Option<String>,
    pub priority: Option<i32>,
    pub begin: Option<Timestamp>,
    pub warning: Option<Warning>,
    pub array_limit: Option<u32>,
}

impl Alteration {
    pub fn apply(&self, spec: &mut JobSpec) {
        let (wish, old) = (self.wish, spec.resources);
        let names_memory = wish.memory.or(wish.memory_per_slot).is_some();
        spec.resources = Resources {
            ranks: wish.ranks.unwrap_or(old.ranks.max(wish.hosts.unwrap_or(0))),
            hosts: wish.hosts.or(old.hosts),
            cpus: wish.cpus.unwrap_or(old.cpus),
            memory: if names_memory { wish.memory.unwrap_or(0) } else { old.memory },
            memory_per_slot: if names_memory {
                wish.memory_per_slot.unwrap_or(0)
            } else {
                old.memory_per_slot
            },
            may_exceed_memory: if names_memory { self.may_exceed_memory } else { old.may_exceed_memory },
            gpus: wish.gpus.unwrap_or(old.gpus),
            time: wish.time.or(old.time),
            is_exclusive: self.is_exclusive.unwrap_or(old.is_exclusive),
            is_simulated: old.is_simulated,
        };
        let (new, old) = (self.needs.clone(), *spec.needs.take().unwrap_or_default());
        let needs = Needs {
            features: if new.features.is_empty() { old.features } else { new.features },
            hosts: new.hosts.or(old.hosts),
            not_hosts: new.not_hosts.or(old.not_hosts),
            consumables: if new.consumables.is_empty() { old.consumables } else { new.consumables },
        };
        spec.needs = (needs != Needs::default()).then(|| needs.into());
        self.name.iter().for_each(|name| spec.name.clone_from(name));
        self.queue.iter().for_each(|queue| spec.queue.clone_from(queue));
        spec.project = self.project.clone().or(spec.project.take());
        spec.priority = self.priority.unwrap_or(spec.priority);
        (spec.begin, spec.warning) = (self.begin.or(spec.begin), self.warning.or(spec.warning));
        spec.array.iter_mut().for_each(|array| array.limit = self.array_limit.or(array.limit));
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub scope: Scope,
    pub filter: Filter,
    /// Leave out the started tasks.
    pub summary: bool,
    /// The `next` of the page before.
    pub from: Option<TaskId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Scope {
    /// What has not ended.
    Queue,
    /// What has: ended jobs, and the ended tasks of the others.
    Ended,
    All,
    /// At most [`PAGE`] jobs, in order.
    Jobs(Vec<JobId>),
}

/// Every part must hold. One that is empty holds for all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    /// The owner's name is among these.
    pub users: Vec<String>,
    pub names: Vec<String>,
    pub period: Period,
    /// Of a job that has tasks here, no other task is read.
    pub tasks: BTreeSet<TaskId>,
}

/// A job is in it if it was submitted by `until` and had not ended before `since`. The same goes for its tasks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// The rows in one [`Page`].
pub const PAGE: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Submitted(JobId),
    /// The targets that could not be acted on. The others were.
    Done(Vec<(Target, Refusal)>),
    Allocation(Allocation),
    Placement(Placement),
    Page(PackedPage),
    Statement(Statement),
    Hosts(Vec<HostView>),
    Cluster(ClusterView),
    Configuration(Configuration),
    Token(Token),
    Checkup(Checkup),
    Shares(Result<ShareReply, ShareError>),
    Projects(BTreeSet<String>),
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

pub type Answer = Result<Reply, Refusal>;
