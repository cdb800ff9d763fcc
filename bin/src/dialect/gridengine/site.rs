//! The cluster as Grid Engine sees it: queues, their instances on hosts, and parallel environments.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fairing_actors::schedule::DEFAULT_QUEUE;
use fairing_messages::HostName;
use fairing_messages::host::{
    Capacity, ClusterView, HostState, HostTraits, HostView, QueueView, Sidelined, Spread,
};
use fairing_node::client::Client;

use super::arguments::Parsed;
use super::values::matches;

/// What scripts call the queue that every installation has.
const USUAL_QUEUE: &str = "all.q";
/// Batch, interactive and parallel.
pub const QUEUE_TYPE: &str = "BIP";

pub fn architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") { "lx-arm64" } else { "lx-amd64" }
}

pub fn queue_name(native: &str) -> &str {
    if native == DEFAULT_QUEUE { USUAL_QUEUE } else { native }
}

/// A site's own `all.q` hides the native queue that would go by that name.
pub fn queues(cluster: &ClusterView) -> impl Iterator<Item = &QueueView> {
    let has_own = cluster.queues.iter().any(|queue| queue.name == USUAL_QUEUE);
    cluster.queues.iter().filter(move |queue| !has_own || queue.name != DEFAULT_QUEUE)
}

pub fn parallel_environments(cluster: &ClusterView) -> BTreeMap<String, Spread> {
    let mut all = cluster.parallel_environments.clone();
    all.extend(Spread::BUILT_IN.map(|(name, spread)| (name.into(), spread)));
    all
}

/// Asks about the cluster once, and only if a request depends on it.
pub struct Site<'a> {
    pub client: &'a mut Client,
    cluster: Option<ClusterView>,
}

impl<'a> Site<'a> {
    pub fn new(client: &'a mut Client) -> Self {
        Self { client, cluster: None }
    }

    pub fn cluster(&mut self) -> Result<&ClusterView> {
        let cluster = self.cluster.take().map_or_else(|| self.client.cluster(), Ok)?;
        Ok(self.cluster.insert(cluster))
    }

    pub fn native_queue(&mut self, name: &str) -> Result<String> {
        let is_alias = name == USUAL_QUEUE && !self.cluster()?.queues.iter().any(|queue| queue.name == name);
        Ok(if is_alias { DEFAULT_QUEUE } else { name }.into())
    }

    pub fn has_feature(&mut self, name: &str) -> Result<bool> {
        Ok(self.cluster()?.hosts.iter().any(|(_, traits)| traits.features.contains(name)))
    }

    /// The first that fits the pattern.
    pub fn parallel_environment(&mut self, pattern: &str) -> Result<(String, Spread)> {
        if let Some(&(name, spread)) = Spread::BUILT_IN.iter().find(|(name, _)| *name == pattern) {
            return Ok((name.into(), spread));
        }
        let found =
            parallel_environments(self.cluster()?).into_iter().find(|(name, _)| matches(pattern, name));
        found.with_context(|| {
            format!("job rejected: the requested parallel environment \"{pattern}\" does not exist")
        })
    }
}

/// Whether `QUEUE` or `QUEUE@PLACE`, with patterns, names this queue on any host.
pub fn is_named(pattern: &str, native_queue: &str) -> bool {
    let queue = pattern.split_once('@').map_or(pattern, |(queue, _)| queue);
    matches(queue, queue_name(native_queue)) || queue == native_queue
}

/// Whether `HOST` or `@GROUP`, with patterns, takes in this host.
pub fn is_place(pattern: &str, host: &HostName, traits: &HostTraits) -> bool {
    match pattern.strip_prefix('@') {
        Some(group) => matches(group, "allhosts") || traits.features.iter().any(|name| matches(group, name)),
        None => matches(pattern, host.as_str()),
    }
}

pub fn instance_name(native_queue: &str, host: &HostName) -> String {
    format!("{}@{host}", queue_name(native_queue))
}

pub fn capacity(host: &HostView) -> Capacity {
    host.profile.as_ref().map(|profile| profile.hardware.capacity.clone()).unwrap_or_default()
}

pub fn processors(host: &HostView) -> Option<u32> {
    host.profile.as_ref().map(|profile| profile.hardware.processors)
}

/// Nothing is known of a host that is silent.
pub fn load(host: &HostView, name: &str) -> Option<f64> {
    host.load.get(name).copied().filter(|_| host.state != HostState::Unknown)
}

/// Those that are not just for logging in.
pub fn execution_hosts(cluster: &ClusterView) -> impl Iterator<Item = &HostView> {
    cluster.hosts.iter().map(|(host, _)| host).filter(|host| capacity(host).slots > 0)
}

/// The letters of `-qs`.
pub fn states(parsed: &Parsed) -> Result<String> {
    let states = parsed.list("-qs").concat();
    ensure!(states.chars().all(|letter| "acdosuACDES".contains(letter)), "-qs takes letters of acdosuACDES");
    Ok(states)
}

/// A queue on one host. All of a host's queues share its slots.
pub struct Instance<'a> {
    /// The native name.
    pub queue: &'a str,
    pub host: &'a HostView,
    traits: &'a HostTraits,
}

pub fn instances(cluster: &ClusterView) -> Vec<Instance<'_>> {
    let mut all = Vec::new();
    for QueueView { name, .. } in queues(cluster) {
        let hosts = cluster
            .hosts
            .iter()
            .filter(|(host, traits)| traits.queues.contains(name) && capacity(host).slots > 0);
        all.extend(hosts.map(|(host, traits)| Instance { queue: name, host, traits }));
    }
    all
}

impl Instance<'_> {
    pub fn name(&self) -> String {
        instance_name(self.queue, &self.host.name)
    }

    pub fn is_named(&self, pattern: &str) -> bool {
        let place = pattern.split_once('@').map_or("*", |(_, place)| place);
        is_named(pattern, self.queue) && is_place(place, &self.host.name, self.traits)
    }

    pub fn is_among(&self, patterns: &[String]) -> bool {
        patterns.is_empty() || patterns.iter().any(|pattern| self.is_named(pattern))
    }

    pub fn is_in(&self, states: &str) -> bool {
        states.is_empty() || self.states().contains(|state| states.contains(state))
    }

    pub fn slots(&self) -> u32 {
        capacity(self.host).slots
    }

    /// Reserved, used and in all.
    pub fn occupancy(&self) -> String {
        format!("0/{}/{}", self.host.used_slots, self.slots())
    }

    pub fn is_disabled(&self) -> bool {
        matches!(self.host.sidelined, Some(Sidelined::Drained { .. }))
    }

    pub fn states(&self) -> &'static str {
        match (&self.host.sidelined, self.host.state == HostState::Unknown) {
            (Some(Sidelined::Drained { .. }), true) => "adu",
            (_, true) => "au",
            (Some(Sidelined::Drained { .. }), _) => "d",
            (Some(Sidelined::Overloaded { .. } | Sidelined::Unmeasured(_)), _) => "a",
            (Some(Sidelined::Fault(_)), _) => "E",
            (None, _) => "",
        }
    }
}
