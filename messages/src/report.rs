//! Between an exec host and its actor on the manager.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::host::{Load, Profile};
use crate::keeper::{JobsReport, Order};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromHost {
    /// Opens every new link.
    CallIn(Profile),
    Reports(ReportList),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportList {
    pub incarnation: u64,
    pub sequence: u64,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Part {
    FullLoad(Load),
    Jobs(JobsReport),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToHost {
    /// The answer to a call: reports from now on carry this incarnation.
    Admitted { incarnation: u64, report_every: std::time::Duration },
    /// For the keeper.
    Orders(Arc<[Order]>),
}
