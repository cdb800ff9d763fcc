//! Which GPUs a host offers, by names that mean the same to CUDA in every job.

pub(crate) mod nvml;

use anyhow::{Result, ensure};
use fairing_messages::keeper::Gpus;

pub(crate) const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
pub(crate) const ORDER: &str = "CUDA_DEVICE_ORDER";

/// Those of this machine that this process may hand out. Nothing, if there is no sign of any.
pub(crate) fn of_machine(declared: Option<u32>) -> Result<Option<Gpus>> {
    let devices = match (declared, visible()) {
        (Some(count), None) => (0..count).map(|number| number.to_string()).collect(),
        (Some(count), Some(visible)) => {
            let named = visible.len();
            ensure!(
                count as usize <= named,
                "the configuration declares {count} GPUs on this machine, and {VISIBLE} names {named}"
            );
            visible[..count as usize].to_vec()
        }
        (None, Some(visible)) if visible.is_empty() => visible,
        (None, visible) => match (nvml::probe(), visible) {
            (Ok(found), None) if found.is_empty() => return Ok(None),
            (Ok(found), None) => found,
            (Ok(found), Some(visible)) => {
                visible.into_iter().map_while(|name| resolve(name, &found)).collect()
            }
            (Err(error), _) => {
                tracing::warn!("this host offers no GPUs, unless `gpus` declares them: {error:#}");
                Vec::new()
            }
        },
    };
    Ok(Some(in_own_order(devices)))
}

/// Those that a private cluster has given to this agent.
pub(crate) fn allotted() -> Option<Gpus> {
    visible().map(in_own_order)
}

/// The value of [`VISIBLE`] for one of several hosts on the machine. The first ones get what is left over.
pub(crate) fn share(Gpus { devices, .. }: &Gpus, host: usize, hosts: usize) -> String {
    let first = |host: usize| host * (devices.len() / hosts) + host.min(devices.len() % hosts);
    devices[first(host)..first(host + 1)].join(",")
}

/// A number means a device only together with the order in which CUDA counts.
fn in_own_order(devices: Vec<String>) -> Gpus {
    let has_numbers = devices.iter().any(|name| name.parse::<u32>().is_ok());
    let order = has_numbers.then(|| std::env::var(ORDER).unwrap_or_else(|_| "FASTEST_FIRST".into()));
    Gpus { devices, order }
}

fn visible() -> Option<Vec<String>> {
    std::env::var_os(VISIBLE).map(|list| parse(&list.to_string_lossy()))
}

/// As for CUDA, the list ends at the first entry that names no device. So it does at one that could name an
/// earlier device again: a repeat, or a number among UUIDs.
fn parse(list: &str) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let number = entry.parse::<u32>().ok();
        let name = number.map_or_else(|| entry.into(), |number| number.to_string());
        let is_apart = |earlier: &String| match (number, earlier.parse::<u32>()) {
            (Some(number), Ok(earlier)) => number != earlier,
            (None, Err(_)) => !earlier.starts_with(&name) && !name.starts_with(earlier),
            _ => false,
        };
        let is_name = number.is_some() || name.starts_with("GPU-") || name.starts_with("MIG-");
        if !is_name || !names.iter().all(is_apart) {
            break;
        }
        names.push(name);
    }
    names
}

/// NVML does not know CUDA's numbers, so they stay numbers. A UUID may be cut short.
fn resolve(name: String, found: &[String]) -> Option<String> {
    if let Ok(number) = name.parse::<usize>() {
        return (number < found.len()).then_some(name);
    } else if name.starts_with("MIG-") {
        return (!found.is_empty()).then_some(name);
    }
    let mut matches = found.iter().filter(|uuid| uuid.starts_with(&name));
    matches.next().filter(|_| matches.next().is_none()).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_ends_where_it_stops_naming_new_devices() {
        for (list, names) in [
            ("", ""),
            ("NoDevFiles", ""),
            ("0, 2,-1,1", "0,2"),
            ("1,10,01", "1,10"),
            ("GPU-ab,MIG-c,GPU-abc", "GPU-ab,MIG-c"),
            ("GPU-ab,0", "GPU-ab"),
        ] {
            assert_eq!(parse(list).join(","), names, "{list}");
        }
    }
}
