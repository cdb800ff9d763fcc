//! What is known about a host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::LaunchError;
use crate::settings::Version;
use crate::{AttemptId, HostName};

/// What a host offers to jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Capacity {
    pub slots: u32,
    /// In bytes.
    pub memory: u64,
    pub gpus: u32,
    /// An agent without root runs and vouches for this user alone.
    pub only_user: Option<u32>,
    pub is_simulated: bool,
}

/// It can change while the agent runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub processors: u32,
    pub capacity: Capacity,
}

/// What an agent says of itself when it calls in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub hardware: Hardware,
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
    /// The host is simulated.
    None,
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
    /// Its keeper is there, but stopped or stuck.
    Keeper,
    Extension {
        name: String,
        reason: String,
    },
}

/// A member of the cluster, as stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRecord {
    pub name: HostName,
    pub public_key: Vec<u8>,
    /// Absent until the host first calls in.
    pub profile: Option<Profile>,
    /// The real host that it copies, if it is simulated.
    pub simulates: Option<HostName>,
    /// By whom, and with what note.
    pub drained: Option<(String, String)>,
    /// Attempts that were given up on while it was away, and that it may still have.
    pub abandoned: BTreeSet<AttemptId>,
    /// The longest lease that it may hold.
    pub lease: Duration,
    /// The record stays until the host's leases have run out.
    pub is_removed: bool,
}

impl HostRecord {
    pub fn new(name: HostName, public_key: Vec<u8>) -> Self {
        let (profile, simulates, drained, abandoned, lease, is_removed) = Default::default();
        Self { name, public_key, profile, simulates, drained, abandoned, lease, is_removed }
    }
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

/// Begins the name of a value that belongs to the whole cluster, whichever host reports it.
pub const CLUSTER_WIDE: &str = "cluster.";
/// Every host has this value, from its first reading on.
pub const LOAD_1: &str = "load_1";
/// How many of a host's load sensors have failed or have yet to answer. It is absent when none has.
pub const SILENT_SENSORS: &str = "silent_sensors";
pub const MAX_LOAD_VALUES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Up,
    Draining,
    Unknown,
    Removed,
}

impl HostState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Draining => "draining",
            Self::Unknown => "unknown",
            Self::Removed => "removed",
        }
    }
}

/// The threshold of such a load value is the least that a host must have, rather than the most.
pub fn has_floor(load_value: &str) -> bool {
    load_value.ends_with("_free")
}

/// Why a host takes no new work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sidelined {
    /// This load value is past its threshold.
    Overloaded {
        name: String,
        limit: f64,
    },
    /// This load value has a threshold, and is missing while a sensor is silent.
    Unmeasured(String),
    Drained {
        by: String,
        note: String,
    },
    Fault(Fault),
}

/// One row of `fairing hosts`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostView {
    pub name: HostName,
    pub state: HostState,
    pub sidelined: Option<Sidelined>,
    pub simulates: Option<HostName>,
    pub version: Option<Version>,
    pub profile: Option<Profile>,
    pub confinement: Option<Confinement>,
    pub used_slots: u32,
    pub load: Arc<Load>,
}

/// The hosts, with what the manager's configuration adds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterView {
    pub hosts: Vec<(HostView, HostTraits)>,
    pub queues: Vec<QueueView>,
    /// Those that belong to no host.
    pub consumables: BTreeMap<String, u64>,
    /// For each slot.
    pub default_memory: Option<u64>,
    /// The site's own.
    pub parallel_environments: BTreeMap<String, Spread>,
}

/// How a parallel environment lays out a job's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spread {
    OneHost,
    Packed,
    PerHost(NonZeroU32),
}

impl Spread {
    /// The parallel environments that every cluster has.
    pub const BUILT_IN: [(&str, Self); 2] = [("mpi", Self::Packed), ("smp", Self::OneHost)];
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostTraits {
    pub queues: BTreeSet<String>,
    pub features: BTreeSet<String>,
    pub consumables: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueView {
    pub name: String,
    pub is_default: bool,
    pub users: Option<BTreeSet<String>>,
    pub projects: Option<BTreeSet<String>>,
    pub default_time: Option<Duration>,
    pub max_time: Option<Duration>,
}
