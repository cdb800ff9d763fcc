//! What [`Custody`](super::Custody) asks of the keeper's process, and what it hears back.

use std::sync::Arc;
use std::time::Instant;

use fairing_messages::host::Confinement;
use fairing_messages::job::{self, Cause, Exit, JobSignal, LaunchError, Outcome, Usage};
use fairing_messages::keeper::{Definition, FromKeeper, Site};
use fairing_messages::settings::HostSettings;
use fairing_messages::step::Plan;
use fairing_messages::{AttemptId, JobId, StepId, Uptime};

/// Leases run on while the machine sleeps. Other timers stand still, as the jobs do.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub uptime: Uptime,
}

/// A tree of processes that belongs to a seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Unit {
    pub attempt: AttemptId,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Prolog,
    /// A batch job's program.
    Program,
    /// A step server, with its ranks.
    Step(StepId),
    /// Writes to a batch job's stderr which limit it has met.
    Notice,
    Epilog,
}

impl Role {
    /// Its processes are the job's own, and so live within its limits and count as its usage.
    pub fn is_tenant(self) -> bool {
        matches!(self, Self::Program | Self::Step(_))
    }
}

/// What an attempt has been given on this host.
#[derive(Debug)]
pub struct Grant {
    pub attempt: AttemptId,
    pub definition: Arc<Definition>,
    pub settings: Arc<HostSettings>,
    pub is_rerun: bool,
    pub slots: u32,
    pub memory: u64,
    /// Which of the host's slots, counted from 0. There are none unless it is bound.
    pub cores: Vec<u32>,
    pub gpus: Vec<u32>,
    pub seats: Vec<job::Seat>,
}

impl Grant {
    pub fn memory_limit(&self) -> Option<u64> {
        Some(self.memory)
            .filter(|&limit| limit > 0 && !self.definition.record.spec.resources.may_exceed_memory)
    }
}

#[derive(Clone, Debug)]
pub enum Work {
    Prolog,
    Program,
    /// With the cores of each local rank, if they are bound.
    Step(Arc<Plan>, Vec<Vec<u32>>),
    Notice(Cause),
    Epilog(Outcome),
}

impl Work {
    pub fn role(&self) -> Role {
        match self {
            Self::Prolog => Role::Prolog,
            Self::Program => Role::Program,
            Self::Step(plan, _) => Role::Step(plan.outline.id),
            Self::Notice(_) => Role::Notice,
            Self::Epilog(_) => Role::Epilog,
        }
    }
}

#[derive(Debug)]
pub enum Effect {
    Configure(Site),
    /// Answer with [`Event::Checked`].
    Check(Arc<HostSettings>),
    /// Make the attempt's cgroups and temporary folder, and answer with [`Event::Furnished`]. Spawning
    /// its program does the same in passing.
    Furnish(Arc<Grant>),
    /// Answer with [`Event::Gone`].
    Spawn(Arc<Grant>, Work),
    Terminate(Unit),
    Kill(Unit),
    /// For the user's own processes.
    Signal(Unit, JobSignal),
    Suspend(AttemptId, bool),
    /// Undo the furnishing, and answer with [`Event::Vacated`].
    Vacate(AttemptId),
    /// Answer with [`Event::Used`] for all that is running.
    Sample,
    /// Call [`Custody::tick`](super::Custody::tick) then.
    WakeAt(Uptime),
    /// No more units of this job will start for now, so what was prepared for them can go.
    Forget(JobId),
    Tell(FromKeeper),
}

#[derive(Debug)]
pub enum Event {
    /// What the host could enforce, were the settings to ask for all of it.
    Able(Confinement),
    Checked(Arc<HostSettings>, Result<(), LaunchError>),
    Furnished(AttemptId, Result<(), LaunchError>),
    /// No process of the unit is left.
    Gone(Unit, Result<Exit, LaunchError>),
    Used(AttemptId, Usage),
    /// The bytes that it holds now, where no cgroup limits them.
    Holding(AttemptId, u64),
    /// The kernel has denied it memory. With its peak.
    Starved(AttemptId, u64),
    Vacated(AttemptId, Usage),
}
