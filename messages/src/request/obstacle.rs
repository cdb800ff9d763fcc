//! What a job waits for.

use serde::{Deserialize, Serialize};

use super::Shortfall;
use crate::job::{Dependency, JobRecord};
use crate::{JobId, Timestamp};

/// What a waiting task waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    Held,
    /// Held by a restore.
    Restored,
    /// All that wait have been set aside, and the first for this exit status.
    SetAside(u8),
    Dependency(Dependency),
    /// An earlier job of its owner's has its name.
    Namesake,
    Begin(Timestamp),
    ArrayLimit(u32),
    Quota(Excess),
    Resources {
        lack: Lack,
        /// The job that is first in line, if that is another.
        behind: Option<JobId>,
        /// The latest that it should start, where time limits tell.
        start: Option<Timestamp>,
    },
    Behind(JobId),
    /// The hosts or the rules have changed since it was accepted.
    Impossible(Shortfall),
    /// Only hosts that are not up could take it.
    HostsDown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lack {
    Slots,
    Memory,
    Gpus,
    Consumable(String),
    /// It would fit, but would delay this job.
    Reserved(JobId),
}

/// The arithmetic of a limit on a user or a project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excess {
    pub holder: Holder,
    pub measure: Measure,
    pub limit: u64,
    pub held: u64,
    pub wanted: u64,
    /// There would be room, but for what this job is waiting for.
    pub kept_for: Option<JobId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Holder {
    User(String),
    Project(String),
}

impl Holder {
    pub fn of(job: &JobRecord) -> impl Iterator<Item = Self> + use<> {
        [Self::User(job.owner.name.clone())].into_iter().chain(job.spec.project.clone().map(Self::Project))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Measure {
    Jobs,
    Running,
    Slots,
    Memory,
    Gpus,
}
