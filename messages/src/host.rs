//! What is known about a host.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::HostName;
use crate::job::LaunchError;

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

/// What holds a job to its share of a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforcer {
    Cgroup2,
    Cgroup1,
    /// Memory only: the keeper looks now and then, and can miss a spike.
    Sampling,
    /// CPUs only: a mask that a program could widen again.
    Affinity,
    None,
}

/// What a host's keeper has in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    pub tracking: Tracking,
    pub memory: Enforcer,
    pub cpus: Enforcer,
    /// Ranks get cores of their own.
    pub binding: bool,
}

/// Why a host has taken itself out of service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// It cannot apply the manager's settings.
    Settings(LaunchError),
    /// Several launches in a row have failed, and this is the latest cause.
    Launches(LaunchError),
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

impl TokenRecord {
    /// For a day after it has expired, its bearer is told so, and not that it is unknown.
    pub fn is_worth_keeping(&self, now: crate::Timestamp) -> bool {
        now < self.expires.after(std::time::Duration::from_secs(86_400))
    }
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
    pub confinement: Option<Confinement>,
    pub used_slots: u32,
    pub load: Load,
}
