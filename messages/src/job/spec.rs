//! What a job asks for, as any user may see it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Needs, Resources};
use crate::request::Target;
use crate::{IndexSet, OsText, Timestamp};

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
    /// The same, however that task has ended.
    EachTaskEnd,
}

impl After {
    pub fn is_task_by_task(self) -> bool {
        matches!(self, Self::EachTask | Self::EachTaskEnd)
    }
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
