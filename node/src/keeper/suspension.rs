//! Stopping a job's processes. Its step servers go on, so that a step is never taken for dead.

use rustix::process::{Pid, Signal, kill_process};

use crate::sys::processes::Whereabouts;

/// Parents go first, so that no shell sees its child stop.
pub fn stop(processes: &Whereabouts, spared: Vec<Pid>) {
    processes.visit(spared, |pid| kill_process(pid, Signal::STOP).is_ok());
}

pub fn resume(processes: &Whereabouts) {
    processes.list().into_iter().rev().for_each(|pid| _ = kill_process(pid, Signal::CONT));
}
