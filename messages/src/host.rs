//! What is known about a host.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::HostName;

/// What a host offers to jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Capacity {
    pub slots: u32,
    /// In bytes.
    pub memory: u64,
    pub gpus: u32,
    /// An agent without root runs and vouches for this user alone.
    pub only_user: Option<u32>,
}

/// What an agent says of itself when it calls in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub capacity: Capacity,
    pub processors: u32,
    /// Where other agents reach it.
    pub address: SocketAddr,
    pub metrics: SocketAddr,
}

/// How a host's keeper finds every process of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tracking {
    Cgroup,
    Subreaper,
}

/// A member of the cluster, as stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRecord {
    pub name: HostName,
    pub public_key: Vec<u8>,
    /// Absent until the host first calls in.
    pub profile: Option<Profile>,
}

/// A join token, as stored. The secret itself is not kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenRecord {
    pub digest: [u8; 32],
    pub expires: crate::Timestamp,
    pub uses_left: u32,
}

/// Load values by name.
pub type Load = BTreeMap<String, f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Up,
    Unknown,
}

/// One row of `fairing hosts`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostView {
    pub name: HostName,
    pub state: HostState,
    pub profile: Option<Profile>,
    pub tracking: Option<Tracking>,
    pub used_slots: u32,
    pub load: Load,
}
