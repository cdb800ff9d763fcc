//! What an attempt has used, put together from its cgroups, its live processes and those that have ended.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fairing_messages::job::Usage;
use rustix::process::Pid;

use super::cgroup::Cell;
use crate::sys::processes;

/// Below this, a cgroup's peak is mostly the kernel's bookkeeping, and not worth a closer look.
pub const TRIFLE: u64 = 4 << 20;

#[derive(Clone)]
pub struct Meter {
    cell: Arc<Cell>,
    /// What the cell had counted for earlier tasks.
    cpu_before: u64,
    /// Of the processes that the keeper has reaped. The peak is that of the largest.
    reaped: Usage,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    is_sampling: AtomicBool,
    most_held: AtomicU64,
}

/// The cell's own figures.
pub struct Reading {
    pub usage: Usage,
    pub cell_cpu: u64,
    /// With the cache of files. Nothing, if it cannot be known.
    pub cell_peak: Option<u64>,
}

impl Meter {
    pub fn new(cell: Arc<Cell>, cpu_before: u64) -> Self {
        Self { cell, cpu_before, reaped: Usage::default(), shared: Arc::default() }
    }

    pub fn add(&mut self, ended: Usage) {
        self.reaped.cpu_micros += ended.cpu_micros;
        self.reaped.read += ended.read;
        self.reaped.written += ended.written;
        self.reaped.peak_memory = self.reaped.peak_memory.max(ended.peak_memory);
    }

    /// All of it, once every process has been reaped.
    pub fn read(&self) -> Reading {
        let (mut usage, cell_cpu) = (self.reaped, self.cell.cpu_micros().unwrap_or(0));
        // The cgroup also counts processes that nobody waited for.
        usage.cpu_micros = usage.cpu_micros.max(cell_cpu.saturating_sub(self.cpu_before));
        usage.peak_memory = usage.peak_memory.max(self.shared.most_held.load(Relaxed));
        let cell_peak = match &self.cell.memory {
            Some(memory) if memory.knows_peak => {
                let peak = memory.peak();
                let cache = if peak > TRIFLE { memory.cache() } else { 0 };
                // A process's own peak includes libraries that are charged to whoever read them first.
                usage.peak_memory = usage.peak_memory.clamp(peak.saturating_sub(cache), peak);
                Some(peak)
            }
            Some(_) => None,
            None => Some(0),
        };
        Reading { usage, cell_cpu, cell_peak }
    }

    /// Nothing, while an earlier look is stuck on one of the processes.
    pub fn exclusively<T>(&self, look: impl FnOnce(&Self) -> T) -> Option<T> {
        let seen = (!self.shared.is_sampling.swap(true, Relaxed)).then(|| look(self))?;
        self.shared.is_sampling.store(false, Relaxed);
        Some(seen)
    }

    /// The memory that these processes hold now.
    pub fn held(&self, live: &[Pid]) -> u64 {
        let held = processes::memory_held(live, self.shared.most_held.load(Relaxed));
        self.shared.most_held.fetch_max(held, Relaxed);
        held
    }

    pub fn sample(&self, live: &[Pid]) -> Usage {
        let mut meter = self.clone();
        processes::add_usage(live, &mut meter.reaped);
        self.held(live);
        meter.read().usage
    }
}
