//! What a job needs of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::HostList;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub ranks: u32,
    /// Spread the ranks evenly over this many hosts. Without it they are packed.
    pub hosts: Option<u32>,
    /// Slots per rank.
    pub cpus: u32,
    /// Bytes per host.
    pub memory: u64,
    /// Bytes on top of that, for each slot.
    pub memory_per_slot: u64,
    /// Its memory is reserved for it, but is no limit.
    pub may_exceed_memory: bool,
    /// Devices per host.
    pub gpus: u32,
    pub time: Option<Duration>,
    /// It takes every slot of its hosts.
    pub is_exclusive: bool,
    /// It takes simulated hosts, and only those.
    pub is_simulated: bool,
}

impl Default for Resources {
    fn default() -> Self {
        Wish::default().for_job()
    }
}

impl Resources {
    /// On a host where it has so many slots.
    pub fn memory_for(&self, slots: u64) -> u64 {
        self.memory.saturating_add(self.memory_per_slot.saturating_mul(slots))
    }
}

/// What a user asked for, before the defaults of a job or of a step fill the gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub ranks: Option<u32>,
    pub hosts: Option<u32>,
    pub cpus: Option<u32>,
    pub memory: Option<u64>,
    pub memory_per_slot: Option<u64>,
    pub gpus: Option<u32>,
    pub time: Option<Duration>,
}

impl Wish {
    pub fn for_job(self) -> Resources {
        self.or(1, 1)
    }

    pub fn or(self, ranks: u32, cpus: u32) -> Resources {
        Resources {
            ranks: self.ranks.or(self.hosts).unwrap_or(ranks),
            hosts: self.hosts,
            cpus: self.cpus.unwrap_or(cpus),
            memory: self.memory.unwrap_or(0),
            memory_per_slot: self.memory_per_slot.unwrap_or(0),
            may_exceed_memory: false,
            gpus: self.gpus.unwrap_or(0),
            time: self.time,
            is_exclusive: false,
            is_simulated: false,
        }
    }
}

/// What few jobs ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Needs {
    /// Each of its hosts has all of them.
    pub features: BTreeSet<String>,
    /// Its hosts are among these.
    pub hosts: Option<HostList>,
    pub not_hosts: Option<HostList>,
    /// Once for each task if the cluster has them, and else on each host.
    pub consumables: BTreeMap<String, u64>,
}
