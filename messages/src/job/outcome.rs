//! How a task ended, and why.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Dependency;
use crate::HostName;
use crate::step::StepFailure;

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
