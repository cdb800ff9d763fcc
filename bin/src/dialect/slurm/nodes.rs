//! Hosts and queues as Slurm's nodes and partitions.

use fairing_messages::host::{Capacity, ClusterView, HostState, HostTraits, HostView, QueueView};

use super::job::{joined, or_null};
use super::values;
use crate::wording;

/// In the order that `sinfo` lists them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Down,
    Draining,
    Drained,
    Mixed,
    Allocated,
    Idle,
}

impl Condition {
    /// In `sinfo`, short and long, and in `scontrol`.
    pub fn names(self) -> [&'static str; 3] {
        match self {
            Self::Down => ["down*", "down*", "DOWN+NOT_RESPONDING"],
            Self::Draining => ["drng", "draining", "ALLOCATED+DRAIN"],
            Self::Drained => ["drain", "drained", "IDLE+DRAIN"],
            Self::Mixed => ["mix", "mixed", "MIXED"],
            Self::Allocated => ["alloc", "allocated", "ALLOCATED"],
            Self::Idle => ["idle", "idle", "IDLE"],
        }
    }

    pub fn takes_work(self) -> bool {
        self >= Self::Mixed
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub host: &'a HostView,
    pub traits: &'a HostTraits,
    pub capacity: &'a Capacity,
}

/// A login host is no node.
pub fn all(cluster: &ClusterView) -> impl Iterator<Item = Node<'_>> {
    cluster.hosts.iter().filter_map(|(host, traits)| {
        let capacity = &host.profile.as_ref()?.hardware.capacity;
        (capacity.slots > 0 && host.state != HostState::Removed).then_some(Node { host, traits, capacity })
    })
}

pub fn of<'a>(cluster: &'a ClusterView, partition: &'a QueueView) -> impl Iterator<Item = Node<'a>> {
    all(cluster).filter(|node| node.traits.queues.contains(&partition.name))
}

impl Node<'_> {
    pub fn condition(&self) -> Condition {
        let is_sidelined = self.host.state == HostState::Draining || self.host.sidelined.is_some();
        match self.host.used_slots {
            _ if self.host.state == HostState::Unknown => Condition::Down,
            0 if is_sidelined => Condition::Drained,
            _ if is_sidelined => Condition::Draining,
            0 => Condition::Idle,
            used if used < self.capacity.slots => Condition::Mixed,
            _ => Condition::Allocated,
        }
    }

    pub fn reason(&self) -> Option<String> {
        match self.condition() {
            Condition::Down => Some("Not responding".into()),
            condition => wording::host_note(self.host).filter(|_| !condition.takes_work()),
        }
    }

    pub fn megabytes(&self) -> u64 {
        self.capacity.memory >> 20
    }

    pub fn free_megabytes(&self) -> String {
        self.host
            .load
            .get("memory_free")
            .map_or("N/A".into(), |&bytes| values::megabytes(bytes as u64).to_string())
    }

    pub fn load(&self) -> String {
        self.host.load.get("load_5").map_or("N/A".into(), |load| format!("{load:.2}"))
    }

    pub fn features(&self) -> String {
        or_null(Some(joined(&self.traits.features, ",")))
    }

    pub fn gres(&self) -> String {
        let gpus = (self.capacity.gpus > 0).then(|| format!("gpu:{}", self.capacity.gpus));
        let others = self.traits.consumables.iter().map(|(name, count)| format!("{name}:{count}"));
        or_null(Some(joined(gpus.into_iter().chain(others), ",")))
    }

    pub fn address(&self) -> String {
        or_null(self.host.profile.as_ref().map(|profile| profile.address.ip()))
    }
}
