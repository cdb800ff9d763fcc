//! What a host has to offer, under Grid Engine's names: `qhost -F`, `qstat -F` and `qconf -se`.

use std::collections::BTreeMap;

use anyhow::Result;
use fairing_messages::HostName;
use fairing_messages::host::{ClusterView, HostTraits, HostView};
use fairing_messages::request::Scope;
use fairing_node::client::Client;

use super::values::scaled;
use super::{jobs, resources, site};

pub struct Complex {
    /// `hl` for a load value, `hf` for a feature, and `hc` or `qc` for what is left of a consumable.
    pub kind: &'static str,
    pub name: String,
    pub value: String,
}

pub type ByHost = BTreeMap<HostName, Vec<Complex>>;

/// With `names`, only those.
pub fn read(client: &mut Client, cluster: &ClusterView, names: &[String]) -> Result<ByHost> {
    let (page, mut taken) = (client.list(Scope::Queue, false)?, BTreeMap::<_, u64>::new());
    for listing in &page.jobs {
        let units = listing.record.spec.needs.iter().flat_map(|needs| &needs.consumables);
        for seat in jobs::running(listing).flat_map(|task| &task.seats) {
            let own = [("slots", seat.slots.into()), ("gpu", seat.gpus.len() as u64)];
            for (name, count) in units.clone().map(|(name, &count)| (name.as_str(), count)).chain(own) {
                *taken.entry((&seat.host, name)).or_default() += count;
            }
        }
    }
    let names: Vec<&str> = names.iter().map(|name| resources::full_name(name)).collect();
    let of_host = |(host, traits): &(HostView, HostTraits)| {
        let loads = load_values(host).into_iter().map(|(name, value)| ("hl", name, value));
        let features = traits.features.iter().map(|name| ("hf", name.clone(), "1.000000".into()));
        let left = consumables(host, traits).map(|(name, all)| {
            let left = all.saturating_sub(taken.get(&(&host.name, name)).copied().unwrap_or(0));
            (if name == "slots" { "qc" } else { "hc" }, name.into(), left.to_string())
        });
        let all = loads.chain(features).chain(left).map(|(kind, name, value)| Complex { kind, name, value });
        (host.name.clone(), all.filter(|one| names.is_empty() || names.contains(&&*one.name)).collect())
    };
    Ok(cluster.hosts.iter().map(of_host).collect())
}

pub fn consumables<'a>(
    host: &HostView,
    traits: &'a HostTraits,
) -> impl Iterator<Item = (&'a str, u64)> + use<'a> {
    let capacity = site::capacity(host);
    let own = [("slots", capacity.slots.into()), ("gpu", capacity.gpus.into())];
    (own.into_iter().filter(|&(_, count)| count > 0))
        .chain(traits.consumables.iter().map(|(name, &count)| (name.as_str(), count)))
}

pub fn load_values(host: &HostView) -> Vec<(String, String)> {
    let load = |name| site::load(host, name).map(|value| format!("{value:.6}"));
    let size = |bytes: Option<f64>| bytes.map(|bytes| scaled(bytes, 3));
    let values = [
        ("load_avg", load("load_5")),
        ("load_short", load("load_1")),
        ("load_medium", load("load_5")),
        ("load_long", load("load_15")),
        ("arch", Some(site::architecture().into())),
        ("num_proc", site::processors(host).map(|count| count.to_string())),
        ("mem_free", size(site::load(host, "memory_free"))),
        ("mem_total", size(Some(site::capacity(host).memory as f64))),
        ("mem_used", size(site::load(host, "memory_used"))),
        ("cpu", load("cpu_percent")),
    ];
    values.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}
