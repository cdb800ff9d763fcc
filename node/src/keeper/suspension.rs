//! Stopping a job's processes. Its step servers go on, so that a step is never taken for dead.

use std::collections::HashSet;

use rustix::process::{Pid, Signal, kill_process};

use crate::sys::processes::Whereabouts;

/// Each round finds what was forked during the last.
const MOST_ROUNDS: usize = 16;

/// Parents go first, so that no shell sees its child stop.
pub fn stop(processes: &Whereabouts, spared: Vec<Pid>) {
    let mut seen: HashSet<Pid> = spared.into_iter().collect();
    for _ in 0..MOST_ROUNDS {
        let fresh = processes.list().into_iter().filter(|&pid| seen.insert(pid));
        if fresh.filter(|&pid| kill_process(pid, Signal::STOP).is_ok()).count() == 0 {
            return;
        }
    }
}

pub fn resume(processes: &Whereabouts) {
    processes.list().into_iter().rev().for_each(|pid| _ = kill_process(pid, Signal::CONT));
}
