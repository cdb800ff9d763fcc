//! `fairing doctor`: what the manager asks every host, and what may turn out to be wrong.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{HostName, Timestamp};

pub const MAX_ACCOUNTS: usize = 1000;

/// Users, with their uids on the client's host.
pub type Accounts = BTreeMap<String, u32>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Questions {
    pub round: u64,
    pub accounts: Arc<Accounts>,
    /// Whose cluster port to try.
    pub neighbour: Option<(HostName, SocketAddr)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answers {
    pub round: u64,
    /// These two are by the host's own clock.
    pub asked: Timestamp,
    pub answered: Timestamp,
    pub symptoms: Vec<Symptom>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Symptom {
    /// No report has come from it.
    Silent,
    /// It reports, but its answers did not come in time.
    NoAnswer,
    CannotReach {
        host: HostName,
        address: SocketAddr,
        cause: String,
    },
    /// Against the manager's, and at the least.
    Clock {
        seconds_ahead: i64,
    },
    Account {
        name: String,
        expected: u32,
        found: Option<u32>,
    },
    NoTrackingCgroup,
    NoMemoryCgroup,
    NoCpuCgroup,
    Libpmix(String),
    Mode {
        path: String,
        fault: ModeFault,
    },
    /// It has drained itself.
    Faulty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ModeFault {
    /// Users cannot get through it to the agent's socket, their scripts or the binary.
    Closed,
    /// It holds keys.
    Readable,
    /// Any user can change what the agent trusts.
    Writable,
    /// All users keep files in it, so it needs mode 1777.
    NotShared,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkup {
    /// The hosts whose answers came.
    pub examined: u32,
    pub findings: BTreeMap<Symptom, Vec<HostName>>,
}
