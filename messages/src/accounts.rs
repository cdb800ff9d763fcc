//! What jobs have asked for and used, added up.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::request::Filter;
use crate::{TaskId, Timestamp};

pub const MAX_PERIODS: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsageQuery {
    /// Only the part of an attempt that lies in its period counts.
    pub filter: Filter,
    pub grouping: Grouping,
    /// The `next` of the statement before.
    pub from: Option<TaskId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grouping {
    pub by_user: bool,
    pub by_project: bool,
    /// Where each period begins, in order. The last has no end.
    pub periods: Vec<Timestamp>,
}

/// What the grouping does not name is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Heading {
    pub period: Option<Timestamp>,
    pub user: Option<String>,
    pub project: Option<String>,
}

/// Slot-seconds, CPU-seconds, byte-seconds and GPU-seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub attempts: u64,
    pub cpu_requested: f64,
    pub cpu_used: f64,
    pub memory_requested: f64,
    /// An attempt's peak counts for all of its time, since that is what it had to ask for.
    pub memory_used: f64,
    /// The part of `memory_used` that is of attempts that asked for memory.
    pub memory_used_of_requested: f64,
    pub gpu_requested: f64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.attempts += other.attempts;
        self.cpu_requested += other.cpu_requested;
        self.cpu_used += other.cpu_used;
        self.memory_requested += other.memory_requested;
        self.memory_used += other.memory_used;
        self.memory_used_of_requested += other.memory_used_of_requested;
        self.gpu_requested += other.gpu_requested;
    }
}

/// The totals of some of the tasks. Those of a whole query are the sum of its statements.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Statement {
    pub totals: BTreeMap<Heading, Totals>,
    pub next: Option<TaskId>,
}
