//! A step's part of its job's GPUs, and each task's part of that.

use std::num::NonZeroU32;

use anyhow::Result;
use fairing_messages::request::GpuRatio;
use fairing_messages::step::GpuBinding;

use super::arguments::{Given, items};
use super::values;

pub const COUNTS: [&str; 3] = ["gpus", "gpus-per-node", "gpus-per-task"];
const MOST_MASKS: usize = 1 << 16;

/// Adds what the job has said of its tasks, unless the step has its own say.
pub fn with_inherited(given: Given) -> Given {
    let has_own = given.latest(&COUNTS).or(given.latest(&["gres", "ntasks-per-gpu"])).is_some();
    let counts = [("gpus-per-task", "SLURM_GPUS_PER_TASK"), ("ntasks-per-gpu", "SLURM_NTASKS_PER_GPU")];
    let names = counts.into_iter().filter(|_| !has_own).chain([("gpu-bind", "SLURM_GPU_BIND")]);
    given.over(names.filter_map(|(option, name)| Some((option, std::env::var_os(name)?))).collect())
}

/// How many a step of this shape takes on each of its nodes, if it asks for any.
pub fn on_each_node(given: &Given, tasks: u32, nodes: u32) -> Result<Option<u32>> {
    let (option, tasks) = (given.latest(&COUNTS).unwrap_or_default(), tasks.div_ceil(nodes));
    let counted = given.read(option, values::typed_count)?.map(|(_, count)| match option {
        "gpus" => count.div_ceil(nodes),
        "gpus-per-task" => count.saturating_mul(tasks),
        _ => count,
    });
    let generic = given.read("gres", values::generics)?.and_then(|generics| match &generics[..] {
        [] => Some(0),
        _ => generics.iter().find(|generic| generic.name == "gpu").map(|gpu| gpu.count),
    });
    Ok(counted.or(generic).or(given.count("ntasks-per-gpu")?.map(|each| tasks.div_ceil(each))))
}

/// For a step, whose nodes may get unequal numbers of tasks. It has `packed` tasks, unless they are spread.
pub fn ratio(given: &Given, packed: Option<u32>) -> Result<Option<GpuRatio>> {
    let option = given.latest(&COUNTS).unwrap_or_default();
    Ok(match (option, given.read(option, values::typed_count)?) {
        ("gpus-per-task", Some((_, count))) => GpuRatio::new(count, 1),
        ("gpus", Some((_, count))) => packed.and_then(|tasks| GpuRatio::new(count, tasks)),
        (_, None) if !given.has("gres") => {
            given.count("ntasks-per-gpu")?.and_then(|each| GpuRatio::new(1, each))
        }
        _ => None,
    })
}

pub fn binding(given: &Given) -> Result<GpuBinding> {
    let own = given.read("gpus-per-task", values::typed_count)?.and_then(|(_, count)| NonZeroU32::new(count));
    let shared = given.count("ntasks-per-gpu")?.and_then(NonZeroU32::new);
    let implied = own.map(GpuBinding::Own).or(shared.map(GpuBinding::SharedBy));
    Ok(given.read("gpu-bind", named_binding)?.or(implied).unwrap_or_default())
}

fn named_binding(text: &str) -> Result<GpuBinding, &'static str> {
    let text = text.strip_prefix("verbose,").unwrap_or(text);
    let count = |text: &str| text.parse().map_err(|_| "give a count above 0");
    match text.split_once(':') {
        None if text == "none" => Ok(GpuBinding::All),
        Some(("per_task", each)) => count(each).map(GpuBinding::Own),
        Some(("single", tasks)) => count(tasks).map(GpuBinding::SharedBy),
        Some(("map_gpu", list)) => masks(list, |number| 1u64.checked_shl(number.parse().ok()?)),
        Some(("mask_gpu", list)) => {
            masks(list, |mask| u64::from_str_radix(mask.strip_prefix("0x").unwrap_or(mask), 16).ok())
        }
        _ => Err("give none, per_task:N, single:N, map_gpu:LIST or mask_gpu:LIST"),
    }
}

/// `ITEM[*TIMES],...`
fn masks(list: &str, mask: fn(&str) -> Option<u64>) -> Result<GpuBinding, &'static str> {
    let repeated = |item: &str| {
        let (item, times) = item.split_once('*').unwrap_or((item, "1"));
        Some(std::iter::repeat_n(mask(item)?, values::count(times).ok()? as usize))
    };
    let items = items(list).map(repeated).collect::<Option<Vec<_>>>().filter(|items| !items.is_empty());
    let items = items.ok_or("give a list of the first 64 GPUs, as in map_gpu:0*2,1 or mask_gpu:0x3,0xc")?;
    Ok(GpuBinding::Masks(items.into_iter().flatten().take(MOST_MASKS).collect()))
}
