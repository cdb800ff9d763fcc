//! `qstat -g c`: a line for each queue.

use std::io::{self, Write};

use super::xml::SCHEMA;
use crate::dialect::gridengine::site::{self, Instance};
use crate::dialect::gridengine::xml::document;

const COUNTS: [&str; 6] = ["used", "resv", "available", "total", "temp_disabled", "manual_intervention"];

/// The mean load for each processor, and the slots in the order of [`COUNTS`].
fn sum_up(instances: &[Instance<'_>]) -> (Option<f64>, [u64; 6]) {
    let sum = |slots: fn(&Instance<'_>) -> u32| instances.iter().map(|one| u64::from(slots(one))).sum();
    let load = |one: &Instance<'_>| {
        Some(site::load(one.host, "load_5")? / f64::from(site::processors(one.host)?.max(1)))
    };
    let loads: Vec<f64> = instances.iter().filter_map(load).collect();
    let counts = [
        sum(|one| one.host.used_slots),
        0,
        sum(|one| if one.states().is_empty() { one.slots().saturating_sub(one.host.used_slots) } else { 0 }),
        sum(|one| one.slots()),
        sum(|one| if one.states() == "a" { one.slots() } else { 0 }),
        sum(|one| if one.states().contains(['d', 'u', 'E']) { one.slots() } else { 0 }),
    ];
    ((!loads.is_empty()).then(|| loads.iter().sum::<f64>() / loads.len() as f64), counts)
}

pub fn show(out: &mut impl Write, instances: &[Instance<'_>], is_xml: bool) -> io::Result<()> {
    let mut queues = (instances.chunk_by(|a, b| a.queue == b.queue))
        .map(|instances| (site::queue_name(instances[0].queue), sum_up(instances)));
    if is_xml {
        return document(out, "job_info", SCHEMA, |xml| {
            queues.try_for_each(|(name, (load, counts))| {
                xml.group("cluster_queue_summary", &[], |xml| {
                    xml.value("name", name)?;
                    load.map_or(Ok(()), |load| xml.value("load", format!("{load:.5}")))?;
                    COUNTS.iter().zip(counts).try_for_each(|(name, count)| xml.value(name, count))
                })
            })
        });
    }
    writeln!(out, "CLUSTER QUEUE                   CQLOAD   USED    RES  AVAIL  TOTAL aoACDS  cdsuE  ")?;
    writeln!(out, "{}", "-".repeat(80))?;
    queues.try_for_each(|(name, (load, counts))| {
        let load = load.map_or("-NA-".into(), |load| format!("{load:.2}"));
        writeln!(out, "{name:30.30} {load:>7} {}", counts.map(|count| format!("{count:6} ")).concat())
    })
}
