//! Between a host's keeper and its agent. Orders and job reports travel on to the manager unchanged.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::frame::Routed;
use crate::host::Tracking;
use crate::job::{JobRecord, Outcome, Program};
use crate::step::Plan;
use crate::{AttemptId, HostName, JobId, JobKey, KeeperId, OsText, StepId};

/// All that a host needs to know about a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub record: JobRecord,
    pub key: JobKey,
    pub program: Option<Arc<Program>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Precedes a job's launches, so that an array's program travels once.
    Define(Arc<Definition>),
    /// No more launches of this job will come without a new definition.
    Forget(JobId),
    Launch(Launch),
    Stop(AttemptId),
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
    pub gpus: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobsReport {
    /// Present when the report lists everything that the keeper holds. Nothing else proves absence.
    pub complete: Option<(KeeperId, Tracking)>,
    pub seated: Vec<AttemptId>,
    /// Nothing of these remains on the host.
    pub ended: Vec<(AttemptId, Outcome)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToKeeper {
    /// Opens every connection, since a keeper may outlive a change of configuration.
    Site(Site),
    Orders(Arc<[Order]>),
    /// Forget all definitions, and send a complete report.
    Census,
    /// Start this step's server, unless that was done before.
    StartStep(Arc<Plan>),
}

/// What the keeper and the step servers know of their host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub name: HostName,
    pub libpmix: OsText,
    pub has_gpus: bool,
    /// Where other hosts reach this one.
    pub addresses: Vec<IpAddr>,
    /// The cluster ends with its agents, and so must its jobs.
    pub private: bool,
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromKeeper {
    Jobs(JobsReport),
    /// The step has no server here, and will not get one.
    StepGone(StepId, Option<crate::job::LaunchError>),
}

impl Routed for ToKeeper {}
impl Routed for FromKeeper {}
