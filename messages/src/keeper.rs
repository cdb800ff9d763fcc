//! Between a host's keeper and its agent. Orders and job reports travel on to the manager unchanged.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::frame::Routed;
use crate::host::{Confinement, Fault};
use crate::job::{Cause, JobRecord, JobSignal, Outcome, Program, Seat, Usage};
use crate::settings::{HostSettings, Version};
use crate::step::Plan;
use crate::{AttemptId, HostName, JobId, JobKey, KeeperId, OsText, StepId, Uptime};

/// All that a host needs to know about a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub record: JobRecord,
    pub key: JobKey,
    pub program: Option<Arc<Program>>,
}

impl Definition {
    /// It must end with its host's lease, since it may then be run elsewhere.
    pub fn is_leased(&self) -> bool {
        self.record.spec.rerun
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Precedes a job's launches, so that an array's program travels once.
    Define(Arc<Definition>),
    /// No more launches of this job will come without a new definition.
    Forget(JobId),
    Launch(Launch),
    /// With a cause, when the attempt has met a limit on another host.
    Stop(AttemptId, Option<Cause>),
    /// Whether the attempt should be suspended. Its time limit stands still while it is.
    Suspend(AttemptId, bool),
    /// Goes to every host of the attempt.
    Signal(AttemptId, JobSignal),
    /// The attempt's end is on the manager's disk.
    Stored(AttemptId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub attempt: AttemptId,
    /// Any other keeper ignores the launch.
    pub keeper: KeeperId,
    /// This seat runs the batch program and keeps the time. The others only make room for steps.
    pub first: bool,
    /// An earlier attempt may have run, so its output is kept.
    pub is_rerun: bool,
    pub slots: u32,
    /// In bytes. 0 is no limit.
    pub memory: u64,
    pub gpus: Vec<u32>,
    /// All of the attempt's, but only for a batch program that has a dialect.
    pub seats: Vec<Seat>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobsReport {
    /// Present when the report lists everything that the keeper holds. Nothing else proves absence.
    pub complete: Option<KeeperId>,
    /// These are past their prolog, and can take steps. A complete report lists all that have not ended
    /// either here or in `preparing`.
    pub seated: Vec<AttemptId>,
    pub preparing: Vec<AttemptId>,
    pub usage: Vec<(AttemptId, Usage)>,
    /// Nothing of these remains on the host.
    pub ended: Vec<(AttemptId, Outcome, Usage)>,
}

/// The keeper sends this with every complete report, in answer to settings, and whenever it changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    /// Of the settings in force.
    pub version: Version,
    pub confinement: Confinement,
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToKeeper {
    /// Opens every connection, since a keeper may outlive a change of configuration.
    Site(Site),
    /// Comes before any launch. Settings that could not be applied come again with every report.
    Settings(Arc<HostSettings>),
    Orders(Arc<[Order]>),
    /// Jobs that may be rerun are killed at this time unless a later one comes, and after it none starts.
    Lease(Uptime),
    /// Report the usage of all that is running.
    Sample,
    /// Forget all definitions, name the steps that ended last, and send a complete report.
    Census,
    /// Start this step's server, unless that was done before.
    StartStep(Arc<Plan>),
}

/// What the keeper and the step servers know of their host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub name: HostName,
    pub libpmix: OsText,
    pub slots: u32,
    /// Without it, jobs keep the CUDA variables that they were submitted with.
    pub gpus: Option<Gpus>,
    /// Where other hosts reach this one.
    pub addresses: Vec<IpAddr>,
    /// The cluster ends with its agents, and so must its jobs.
    pub private: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpus {
    /// As `CUDA_VISIBLE_DEVICES` names them. A seat has positions in this list.
    pub devices: Vec<String>,
    /// The `CUDA_DEVICE_ORDER` in which they are meant, if they are numbers.
    pub order: Option<String>,
}

/// What a step server reads on its standard input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Briefing {
    pub plan: Arc<Plan>,
    pub site: Site,
    pub gpus: Vec<u32>,
    pub is_array_task: bool,
    /// The agent's folder.
    pub home: OsText,
    /// A folder in shared memory that only the job's owner can enter.
    pub scratch: OsText,
    /// The attempt's `TMPDIR` on this host.
    pub temporary: OsText,
    pub kill_grace: Duration,
    /// The host's, of which the step server's own cgroup shows only a part.
    pub processors: u32,
    /// The processors of each local rank, if they are bound.
    pub affinities: Vec<Vec<u32>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromKeeper {
    Jobs(JobsReport),
    Condition(Condition),
    /// The step has no server here, and will not get one.
    StepGone(StepId, Option<crate::job::LaunchError>),
}

impl Routed for ToKeeper {}
impl Routed for FromKeeper {}
