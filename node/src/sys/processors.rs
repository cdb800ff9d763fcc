//! The processors that this process may run on.

use std::collections::BTreeMap;

use rustix::thread::{CpuSet, sched_getaffinity};

/// Each core's hardware threads, with the cores of a package together.
pub fn cores() -> Vec<Vec<u32>> {
    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    let mut cores: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    for processor in (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)) {
        let first_number = |file: &str| {
            let path = format!("/sys/devices/system/cpu/cpu{processor}/topology/{file}");
            std::fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse::<usize>().ok()
        };
        let core =
            (first_number("physical_package_id"), first_number("thread_siblings_list").unwrap_or(processor));
        cores.entry(core).or_default().push(processor as u32);
    }
    cores.into_values().collect()
}

pub fn mask(processors: &[u32]) -> CpuSet {
    let mut mask = CpuSet::new();
    processors.iter().for_each(|&processor| mask.set(processor as usize));
    mask
}
