//! What a job runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Environment, OsText};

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
