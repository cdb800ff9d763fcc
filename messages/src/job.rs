//! What a job asks for, and what became of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::request::Target;
use crate::step::StepFailure;
use crate::{AttemptId, Environment, HostList, HostName, IndexSet, JobId, KeeperId, OsText, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub ranks: u32,
    /// Spread the ranks evenly over this many hosts. Without it they are packed.
    pub hosts: Option<u32>,
    /// Slots per rank.
    pub cpus: u32,
    /// Bytes per host.
    pub memory: u64,
    /// Bytes on top of that, for each slot.
    pub memory_per_slot: u64,
    /// Its memory is reserved for it, but is no limit.
    pub may_exceed_memory: bool,
    /// Devices per host.
    pub gpus: u32,
    pub time: Option<Duration>,
    /// It takes every slot of its hosts.
    pub is_exclusive: bool,
    /// It takes simulated hosts, and only those.
    pub is_simulated: bool,
}

impl Default for Resources {
    fn default() -> Self {
        Wish::default().for_job()
    }
}

impl Resources {
    /// On a host where it has so many slots.
    pub fn memory_for(&self, slots: u64) -> u64 {
        self.memory.saturating_add(self.memory_per_slot.saturating_mul(slots))
    }
}

/// What a user asked for, before the defaults of a job or of a step fill the gaps.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Wish {
    pub ranks: Option<u32>,
    pub hosts: Option<u32>,
    pub cpus: Option<u32>,
    pub memory: Option<u64>,
    pub memory_per_slot: Option<u64>,
    pub gpus: Option<u32>,
    pub time: Option<Duration>,
}

impl Wish {
    pub fn for_job(self) -> Resources {
        self.or(1, 1)
    }

    pub fn or(self, ranks: u32, cpus: u32) -> Resources {
        Resources {
            ranks: self.ranks.or(self.hosts).unwrap_or(ranks),
            hosts: self.hosts,
            cpus: self.cpus.unwrap_or(cpus),
            memory: self.memory.unwrap_or(0),
            memory_per_slot: self.memory_per_slot.unwrap_or(0),
            may_exceed_memory: false,
            gpus: self.gpus.unwrap_or(0),
            time: self.time,
            is_exclusive: false,
            is_simulated: false,
        }
    }
}

/// What few jobs ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Needs {
    /// Each of its hosts has all of them.
    pub features: BTreeSet<String>,
    /// Its hosts are among these.
    pub hosts: Option<HostList>,
    pub not_hosts: Option<HostList>,
    /// Once for each task if the cluster has them, and else on each host.
    pub consumables: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dependency {
    pub on: Target,
    pub after: After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum After {
    Success,
    /// Any end but success.
    Failure,
    Any,
    /// Once each of its tasks has started or been called off.
    Start,
    /// Each task, after the success of the other array's task with the same index.
    EachTask,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Array {
    pub indexes: IndexSet,
    /// The most tasks that run at once.
    pub limit: Option<u32>,
}

/// The scheduler whose commands a job was submitted with. It decides the job's variables, and nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    pub name: String,
    /// What only those commands care about, such as a comment. Any user may see it.
    pub notes: BTreeMap<String, String>,
}

/// A user's signal to a running task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobSignal {
    pub number: u8,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    /// The batch program with its process group, and the ranks of every step.
    All,
    /// The batch program, without its children.
    Shell,
    Steps,
}

impl From<u8> for JobSignal {
    fn from(number: u8) -> Self {
        Self { number, reach: Reach::All }
    }
}

/// A signal that comes before the time limit does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub signal: JobSignal,
    pub before: Duration,
}

/// Exit statuses with which a batch program asks for something other than its task's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExitRequests {
    /// The task runs again. One that keeps asking is set aside.
    pub rerun: Option<u8>,
    /// The task waits until its job is released, and then runs again.
    pub set_aside: Option<u8>,
}

/// The part of a job that any user may see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    pub queue: String,
    pub project: Option<String>,
    pub resources: Resources,
    pub array: Option<Array>,
    pub needs: Option<Box<Needs>>,
    pub after: Vec<Dependency>,
    /// It waits until its owner has no earlier job of its name.
    #[serde(default)]
    pub is_singleton: bool,
    /// Among the jobs of one share, the higher goes first.
    pub priority: i32,
    pub begin: Option<Timestamp>,
    pub rerun: bool,
    pub exit_requests: ExitRequests,
    pub dialect: Option<Box<Dialect>>,
    pub warning: Option<Warning>,
    /// Where a batch job writes. A foreground job has no files and no program: its client starts a step.
    pub files: Option<OutputFiles>,
}

/// Absolute paths in which `%j` is the job, `%a` the array index, `%h` the host and `%%` a percent sign.
/// A digit pads a number with zeros, as in `%4a`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFiles {
    pub stdout: OsText,
    /// Without it, stderr joins stdout.
    pub stderr: Option<OsText>,
    pub stdin: Option<OsText>,
    /// What the files held before is kept.
    pub append: bool,
}

/// The part of a job that only its owner may see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// The text of a script, which then stands in for the first argument.
    pub script: Option<Arc<OsText>>,
    /// If there is one, it runs the script, whatever that begins with.
    pub interpreter: Vec<OsText>,
    pub arguments: Vec<OsText>,
    pub environment: Environment,
    pub directory: OsText,
    pub umask: u32,
    /// The soft limit on open files.
    pub open_files: Option<u64>,
    /// For any that is left out, it has the agent's.
    pub limits: ProcessLimits,
}

pub type ProcessLimits = BTreeMap<ProcessLimit, Bounds>;

/// What the kernel limits for each process. CPU time is in seconds, and the rest in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessLimit {
    Core,
    Cpu,
    FileSize,
    Stack,
}

/// The largest number is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub soft: u64,
    pub hard: u64,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);

    /// The status that a shell would give.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal | 128,
        }
    }
}

/// Why a process could not be started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchError {
    pub stage: LaunchStage,
    /// The path or name that the stage worked on.
    pub subject: String,
    pub errno: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaunchStage {
    /// The host's own preparations, which no job can get wrong.
    Prepare,
    /// The site's prolog or epilog. Here `errno` is 0 unless it could not be run at all.
    Hook(Option<Exit>),
    User,
    Directory,
    Input,
    Output,
    Execute,
    /// The program is there, and what it names to run it is not.
    Interpreter,
}

impl LaunchError {
    /// Nothing of the job has run, and another host may do better.
    pub fn is_hosts_fault(&self) -> bool {
        matches!(self.stage, LaunchStage::Prepare | LaunchStage::Hook(_))
    }

    /// What a shell does with the same mistake.
    pub fn exit(&self) -> Exit {
        const ENOENT: i32 = 2;
        Exit::Code(match (self.stage, self.errno) {
            (LaunchStage::Execute | LaunchStage::Interpreter, ENOENT) => 127,
            (LaunchStage::Execute, _) => 126,
            _ => 1,
        })
    }
}

/// Why a task ended, where its exit status does not say it all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NotStarted(LaunchError),
    Cancelled {
        by: String,
    },
    /// The `fairing run` that it belonged to is gone.
    Abandoned,
    Timeout {
        limit: Duration,
    },
    /// The limit and the peak are in bytes.
    OutOfMemory {
        host: HostName,
        limit: u64,
        peak: u64,
    },
    Lost {
        host: HostName,
        how: Loss,
    },
    /// The keeper was told to end everything.
    Shutdown,
    /// The dependency can no longer be met.
    Unmet(Dependency),
    /// Never the last word: the task runs again.
    Requeued,
    Step(StepFailure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// The host came back without it.
    Restart,
    /// It may be rerun, and its host was cut off for longer than the lease.
    Lease,
    /// The host stayed away for `lost_timeout`.
    Silence,
    Removal,
    /// It ended after the backup that the store was restored from.
    Restore,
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub exit: Option<Exit>,
    pub cause: Option<Cause>,
}

impl Outcome {
    pub fn state(&self) -> State {
        match &self.cause {
            None if self.exit == Some(Exit::SUCCESS) => State::Completed,
            Some(Cause::Cancelled { .. } | Cause::Abandoned | Cause::Unmet(_))
            | Some(Cause::Step(StepFailure::Interrupted { .. })) => State::Cancelled,
            Some(Cause::Timeout { .. }) => State::Timeout,
            Some(Cause::OutOfMemory { .. }) => State::OutOfMemory,
            Some(Cause::Lost { .. } | Cause::Shutdown | Cause::Requeued) => State::Lost,
            None | Some(Cause::NotStarted(_) | Cause::Step(_)) => State::Failed,
        }
    }

    /// The status for a command that stands in for the task. It is 0 only on success.
    pub fn status(&self) -> u8 {
        match self.exit.map(Exit::status) {
            Some(status) if status != 0 || self.cause.is_none() => status,
            _ => 1,
        }
    }
}

impl From<Cause> for Outcome {
    fn from(cause: Cause) -> Self {
        Self { exit: None, cause: Some(cause) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Held,
    Running,
    Suspended,
    Unknown,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    Lost,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Held => "held",
            Self::Running => "running",
            Self::Suspended => "suspended",
            Self::Unknown => "unknown",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Timeout => "timeout",
            Self::OutOfMemory => "out_of_memory",
            Self::Lost => "lost",
        }
    }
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
