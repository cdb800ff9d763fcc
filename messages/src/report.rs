//! Between an exec host and its actor on the manager.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::HostName;
use crate::codec::{self, DecodeError};
use crate::host::{Hardware, Load, Profile};
use crate::keeper::{Condition, JobsReport, Order};
use crate::settings::HostSettings;

/// Of report lists. A new kind of part needs no new version.
pub const PROTOCOL: u16 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromHost {
    /// Opens every new link.
    CallIn(Profile),
    Reports(ReportList),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportList {
    pub protocol: u16,
    pub host: HostName,
    pub incarnation: u64,
    pub sequence: u64,
    pub parts: Vec<PackedPart>,
}

/// A part that a manager can step over without knowing its kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PackedPart {
    pub kind: u16,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    FullLoad(Load),
    ChangedLoad(Load),
    /// The version of its settings, and its health. Nothing, while the agent has no keeper.
    Condition(Option<Condition>),
    Hardware(Hardware),
    Jobs(JobsReport),
}

impl Part {
    pub fn pack(&self) -> PackedPart {
        let (kind, bytes) = match self {
            Self::FullLoad(load) => (1, codec::encode(load)),
            Self::ChangedLoad(load) => (2, codec::encode(load)),
            Self::Condition(condition) => (3, codec::encode(condition)),
            Self::Hardware(hardware) => (4, codec::encode(hardware)),
            Self::Jobs(report) => (5, codec::encode(report)),
        };
        PackedPart { kind, bytes }
    }
}

impl PackedPart {
    /// Nothing, for a kind that this release does not know.
    pub fn unpack(&self) -> Option<Result<Part, DecodeError>> {
        Some(match self.kind {
            1 => codec::decode(&self.bytes).map(Part::FullLoad),
            2 => codec::decode(&self.bytes).map(Part::ChangedLoad),
            3 => codec::decode(&self.bytes).map(Part::Condition),
            4 => codec::decode(&self.bytes).map(Part::Hardware),
            5 => codec::decode(&self.bytes).map(Part::Jobs),
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToHost {
    /// The answer to a call: reports from now on carry this incarnation.
    Admitted {
        incarnation: u64,
    },
    Directions(Directions),
}

/// All that one list, or one batch of the queue, has given rise to. It counts in the order of its fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Directions {
    /// The sequence of each load part that was applied.
    pub acknowledged: Vec<u64>,
    /// For jobs that may be rerun, from when the acknowledged list was sent.
    pub lease: Duration,
    pub settings: Option<Arc<HostSettings>>,
    /// For the keeper.
    pub orders: Vec<Order>,
    pub wants_full_load: bool,
    pub wants_census: bool,
}

impl Directions {
    pub fn is_empty(&self) -> bool {
        let wants_nothing = !self.wants_full_load && !self.wants_census;
        self.acknowledged.is_empty() && self.settings.is_none() && self.orders.is_empty() && wants_nothing
    }
}
