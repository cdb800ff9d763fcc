//! What the kernel says of this host.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use actix::{Actor, Context, Handler};
use fairing_actors::exec::{ReporterMessage, Sense};
use fairing_messages::Uptime;
use fairing_messages::host::{Capacity, Hardware, Load};
use procfs::{Current, CurrentSI, KernelStats, LoadAverage, Meminfo};
use rustix::time::{ClockId, clock_gettime};

/// The processors that this process may use, so that an agent inside a container or a job keeps within it.
pub fn processors() -> u32 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
}

pub fn uptime() -> Uptime {
    Uptime(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default())
}

/// What an administrator has fixed. The rest follows the machine.
pub struct Declared {
    pub slots: Option<u32>,
    pub memory: Option<u64>,
    pub gpus: u32,
    pub only_user: Option<u32>,
}

impl Declared {
    pub fn hardware(&self) -> Hardware {
        let (processors, system) = (processors(), rustix::system::sysinfo());
        let capacity = Capacity {
            slots: self.slots.unwrap_or(processors),
            memory: self.memory.unwrap_or(system.totalram * u64::from(system.mem_unit)),
            gpus: self.gpus,
            only_user: self.only_user,
            is_simulated: false,
        };
        Hardware { processors, capacity }
    }
}

/// The processors' busy and total ticks since boot.
type Ticks = (u64, u64);

pub struct Sensors {
    declared: Declared,
    ticks: Arc<Mutex<Ticks>>,
}

impl Sensors {
    pub fn new(declared: Declared) -> Self {
        Self { declared, ticks: Arc::default() }
    }
}

impl Actor for Sensors {
    type Context = Context<Self>;
}

impl Handler<Sense> for Sensors {
    type Result = ();

    /// On another thread, since the scratch folder's file system may hang.
    fn handle(&mut self, Sense(asker, scratch): Sense, _: &mut Context<Self>) {
        let (hardware, ticks) = (self.declared.hardware(), self.ticks.clone());
        let scratch = scratch.map_or_else(std::env::temp_dir, |folder| folder.as_path().into());
        tokio::task::spawn_blocking(move || {
            let Ok(mut ticks) = ticks.lock() else { return };
            asker.do_send(ReporterMessage::Reading(load(&mut ticks, scratch), hardware));
        });
    }
}

/// A value that cannot be read is left out.
fn load(ticks: &mut Ticks, scratch: PathBuf) -> Load {
    let mut load = Load::new();
    let mut set = |name: &str, value: f64| _ = load.insert(name.into(), (value * 100.0).round() / 100.0);
    if let (Ok(average), Ok(kernel)) = (LoadAverage::current(), KernelStats::current()) {
        set("load_1", average.one.into());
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
