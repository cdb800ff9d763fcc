//! `-l` and `-pe` in native terms, and back.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fairing_messages::host::Spread;
use fairing_messages::job::{JobSpec, Warning};
use fairing_messages::request::Alteration;
use fairing_messages::{HostList, Size};
use nix::sys::signal::Signal;

use super::places::{choose_hosts, choose_queue};
use super::site::{self, Site};
use super::values::{is_infinity, matches, parse_amount, parse_span};
use super::{limits, notes};

/// What a job with `s_rt` alone gets on top, as from a queue's usual `notify`.
const AFTER_SOFT_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Meaning {
    Time,
    SoftTime,
    MemoryPerSlot,
    MemoryPerHost,
    Slots,
    Gpus,
    Exclusive,
    Host,
    Queue,
    Architecture,
}

/// Each one's name, its shortcut, and what it is here. Any other is a feature or a consumable.
pub const BUILT_IN: [(&str, &str, Meaning); 19] = [
    ("arch", "a", Meaning::Architecture),
    ("exclusive", "excl", Meaning::Exclusive),
    ("gpu", "gpus", Meaning::Gpus),
    ("h_data", "h_data", Meaning::MemoryPerSlot),
    ("h_rss", "h_rss", Meaning::MemoryPerHost),
    ("h_rt", "h_rt", Meaning::Time),
    ("h_vmem", "h_vmem", Meaning::MemoryPerSlot),
    ("hostname", "h", Meaning::Host),
    ("m_mem_free", "mfree", Meaning::MemoryPerSlot),
    ("mem_free", "mf", Meaning::MemoryPerHost),
    ("ngpus", "ngpu", Meaning::Gpus),
    ("qname", "q", Meaning::Queue),
    ("s_data", "s_data", Meaning::MemoryPerSlot),
    ("s_rss", "s_rss", Meaning::MemoryPerHost),
    ("s_rt", "s_rt", Meaning::SoftTime),
    ("s_vmem", "s_vmem", Meaning::MemoryPerSlot),
    ("slots", "s", Meaning::Slots),
    ("tmem", "tmem", Meaning::MemoryPerSlot),
    ("virtual_free", "vf", Meaning::MemoryPerSlot),
];

/// These say where a job fits. Any other request for memory is also a limit.
const ESTIMATES: [&str; 2] = ["virtual_free", "mem_free"];

/// The parallel environment comes first, since memory depends on it.
pub fn request(site: &mut Site<'_>, asked: &mut Alteration, resources: &[(String, String)]) -> Result<()> {
    let (mut soft_time, mut per_slot, mut per_host) = (None, None, None);
    let mut has_limit = false;
    for (name, value) in resources.iter().filter(|(name, _)| !limits::is_limit(name)) {
        let wrong = |kind: &str| format!("attribute \"{name}\" is not {kind}");
        let time = || parse_span(value).with_context(|| wrong("a time value; give seconds, or H:M:S"));
        let mut memory = || {
            has_limit |= !ESTIMATES.contains(&full_name(name));
            parse_amount(value).with_context(|| wrong("a memory value"))
        };
        let count = || value.parse::<u32>().ok().with_context(|| wrong("an integer value"));
        let Some(&(.., meaning)) = BUILT_IN.iter().find(|(long, ..)| full_name(name) == *long) else {
            match (truth(value), parse_amount(value)) {
                (_, Some(0)) => {}
                (_, Some(1)) if site.has_feature(name)? => _ = asked.needs.features.insert(name.clone()),
                (_, Some(amount)) => _ = asked.needs.consumables.insert(name.clone(), amount),
                (Some(true), _) => _ = asked.needs.features.insert(name.clone()),
                (Some(false), _) => {
                    bail!("a job can ask for the feature \"{name}\", but not for its absence")
                }
                (None, None) => bail!("unknown resource \"{name}\", or {}", wrong("a number, true or false")),
            }
            continue;
        };
        match meaning {
            Meaning::Time | Meaning::SoftTime | Meaning::MemoryPerSlot | Meaning::MemoryPerHost
                if is_infinity(value) => {}
            Meaning::Time => asked.wish.time = Some(time()?),
            Meaning::SoftTime => soft_time = Some(time()?),
            Meaning::MemoryPerSlot => per_slot = per_slot.max(Some(memory()?)),
            Meaning::MemoryPerHost => per_host = per_host.max(Some(memory()?)),
            Meaning::Slots if asked.wish.ranks.is_none() => asked.wish.cpus = Some(count()?),
            Meaning::Slots => ensure!(count()? == 1, "give the slots with -pe or with -l, not with both"),
            Meaning::Gpus => asked.wish.gpus = Some(truth(value).map_or_else(count, |is| Ok(is.into()))?),
            Meaning::Exclusive => {
                asked.is_exclusive = Some(truth(value).with_context(|| wrong("true or false"))?)
            }
            Meaning::Host => choose_hosts(site, asked, value)?,
            Meaning::Queue => choose_queue(site, asked, std::slice::from_ref(value))?,
            Meaning::Architecture => {
                let ours = site::architecture();
                ensure!(
                    value.split('|').any(|arch| matches(arch, ours)),
                    "no host has arch={value}, only {ours}"
                );
            }
        }
    }
    // Both say what the job needs in all, and native memory is their sum.
    let covered = per_slot.unwrap_or(0u64).saturating_mul(asked.wish.cpus.unwrap_or(1).into());
    asked.wish.memory = per_host.map(|bytes: u64| bytes.saturating_sub(covered));
    asked.wish.memory_per_slot = per_slot;
    asked.may_exceed_memory = !has_limit;
    if let Some(soft) = soft_time {
        let hard = *asked.wish.time.get_or_insert(soft + AFTER_SOFT_LIMIT);
        asked.warning =
            (soft < hard).then(|| Warning { signal: (Signal::SIGUSR1 as u8).into(), before: hard - soft });
    }
    Ok(())
}

fn truth(value: &str) -> Option<bool> {
    match &*value.to_ascii_lowercase() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

/// For a shortcut. Any other name is its own.
pub fn full_name(name: &str) -> &str {
    BUILT_IN.iter().find(|(_, short, _)| name == *short).map_or(name, |(long, ..)| long)
}

/// Of a range such as `2-8`, the job gets the least.
pub fn spread(asked: &mut Alteration, spread: Spread, range: &str) -> Result<()> {
    let (least, most) = range.split_once('-').unwrap_or((range, range));
    let bound = |text: &str, open| if text.is_empty() { Some(open) } else { text.parse::<u32>().ok() };
    let bounds =
        bound(least, 1).zip(bound(most, u32::MAX)).filter(|&(least, most)| 0 < least && least <= most);
    let (least, most) =
        bounds.with_context(|| format!("\"{range}\" is not a number of slots, or a range"))?;
    let wish = &mut asked.wish;
    (wish.ranks, wish.cpus) = (Some(least), Some(1));
    match spread {
        Spread::OneHost => (wish.ranks, wish.cpus) = (Some(1), Some(least)),
        Spread::Packed => {}
        Spread::PerHost(each) => {
            wish.ranks = least.checked_next_multiple_of(each.get()).filter(|&ranks| ranks <= most);
            let ranks = wish.ranks.with_context(|| format!("the slots must be a multiple of {each}"))?;
            wish.hosts = Some(ranks / each);
        }
    }
    Ok(())
}

/// What `-l` would have to say for this job.
pub fn describe(spec: &JobSpec) -> Vec<(String, String)> {
    let (wanted, needs) = (&spec.resources, spec.needs.as_deref().cloned().unwrap_or_default());
    let size = |bytes| (bytes > 0).then(|| String::from(Size(bytes)).trim_end_matches('B').to_owned());
    let hosts = |list: &HostList| list.names().iter().map(|host| host.as_str()).collect::<Vec<_>>().join("|");
    let warning = spec.warning.filter(|warning| warning.signal == (Signal::SIGUSR1 as u8).into());
    let soft_time = wanted.time.zip(warning).map(|(limit, warning)| limit.saturating_sub(warning.before));
    let limits = notes::get(spec, notes::LIMITS).into_iter().flat_map(|list| list.split(','));
    let [per_slot, per_host] = if wanted.may_exceed_memory { ESTIMATES } else { ["h_vmem", "h_rss"] };
    let built_in = [
        ("h_rt", wanted.time.map(|limit| limit.as_secs().to_string())),
        ("s_rt", soft_time.map(|limit| limit.as_secs().to_string())),
        (per_slot, size(wanted.memory_per_slot)),
        (per_host, size(wanted.memory).and_then(|_| size(wanted.memory_for(wanted.cpus.into())))),
        ("gpu", (wanted.gpus > 0).then(|| wanted.gpus.to_string())),
        ("exclusive", wanted.is_exclusive.then(|| "TRUE".into())),
        ("hostname", needs.hosts.as_ref().map(hosts)),
        ("hostname", needs.not_hosts.as_ref().map(|list| format!("!({})", hosts(list)))),
    ];

    (built_in.into_iter().filter_map(|(name, value)| Some((name.into(), value?))))
        .chain(
            limits.filter_map(|item| item.split_once('=')).map(|(name, value)| (name.into(), value.into())),
        )
        .chain(needs.features.iter().map(|name| (name.clone(), "TRUE".into())))
        .chain(needs.consumables.iter().map(|(name, amount)| (name.clone(), amount.to_string())))
        .collect()
}

pub fn as_list(resources: &[(String, String)]) -> String {
    resources.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
}
