//! The load values that the kernel has.

use std::path::PathBuf;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, WrapFuture};
use fairing_actors::extension::{Agent, Extension};
use fairing_messages::host::{LOAD_1, Load};
use procfs::{Current, CurrentSI, KernelStats, LoadAverage, Meminfo};
use serde::Deserialize;

/// The processors' busy and total ticks since boot.
type Ticks = (u64, u64);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {}

pub struct Sensors {
    agent: Agent<Self>,
    /// Absent while a reading is under way.
    ticks: Option<Ticks>,
}

impl Actor for Sensors {
    type Context = Context<Self>;
}

impl Extension for Sensors {
    const NAME: &'static str = "sensors";
    type Config = Config;
    type Message = ();

    fn new(_: Config, agent: Agent<Self>) -> Self {
        Self { agent, ticks: Some(Ticks::default()) }
    }

    /// On another thread, since the scratch folder's file system may hang.
    fn sense(&mut self, ctx: &mut Context<Self>) {
        let Some(mut ticks) = self.ticks.take() else { return };
        let settings = self.agent.settings();
        let scratch = settings.scratch.as_ref().map_or_else(std::env::temp_dir, |path| path.as_path().into());
        let reading = tokio::task::spawn_blocking(move || (load(&mut ticks, scratch), ticks));
        ctx.spawn(reading.into_actor(self).map(|reading, sensors, _| {
            let (load, ticks) = reading.unwrap_or_default();
            sensors.agent.report(load);
            sensors.ticks = Some(ticks);
        }));
    }
}

pub(super) const NAMES: [&str; 10] = [
    LOAD_1,
    "load_5",
    "load_15",
    "load_per_processor",
    "cpu_percent",
    "memory_free",
    "memory_used",
    "swap_free",
    "swap_used",
    "scratch_free",
];

/// A value that cannot be read is left out.
fn load(ticks: &mut Ticks, scratch: PathBuf) -> Load {
    let mut load = Load::new();
    let mut set = |name: &str, value: f64| _ = load.insert(name.into(), (value * 100.0).round() / 100.0);
    if let (Ok(average), Ok(kernel)) = (LoadAverage::current(), KernelStats::current()) {
        set(LOAD_1, average.one.into());
        set("load_5", average.five.into());
        set("load_15", average.fifteen.into());
        set("load_per_processor", f64::from(average.one) / kernel.cpu_time.len().max(1) as f64);
        let time = kernel.total;
        let busy = time.user + time.nice + time.system + time.irq.unwrap_or(0) + time.softirq.unwrap_or(0);
        let total = busy + time.idle + time.iowait.unwrap_or(0) + time.steal.unwrap_or(0);
        let (was_busy, was_total) = std::mem::replace(ticks, (busy, total));
        let share = busy.saturating_sub(was_busy) as f64 / total.saturating_sub(was_total).max(1) as f64;
        set("cpu_percent", 100.0 * share.min(1.0));
    }
    if let Ok(memory) = Meminfo::current() {
        let free = memory.mem_available.unwrap_or(memory.mem_free);
        set("memory_free", free as f64);
        set("memory_used", memory.mem_total.saturating_sub(free) as f64);
        set("swap_free", memory.swap_free as f64);
        set("swap_used", memory.swap_total.saturating_sub(memory.swap_free) as f64);
    }
    if let Ok(space) = rustix::fs::statvfs(scratch) {
        set("scratch_free", space.f_bavail as f64 * space.f_frsize as f64);
    }
    load
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_those_of_a_reading() {
        let reading = load(&mut Ticks::default(), "/".into());
        assert!(reading.keys().eq(std::collections::BTreeSet::from(NAMES)), "{reading:?}");
    }
}
