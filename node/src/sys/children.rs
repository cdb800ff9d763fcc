//! The children of a subreaper: those that it started, and orphans that have fallen to it.

use fairing_messages::job::Exit;
use rustix::process::{Pid, Signal, WaitOptions};

/// Collects one child that has ended.
pub fn reap() -> Option<(Pid, Exit)> {
    let (pid, status) = rustix::process::wait(WaitOptions::NOHANG).ok()??;
    let signal = status.terminating_signal().map(|signal| Exit::Signal(signal as u8));
    Some((pid, signal.unwrap_or(Exit::Code(status.exit_status().unwrap_or(1) as u8))))
}

/// The children of the main thread, which is the one that inherits orphans.
pub fn list() -> Vec<Pid> {
    let list = std::fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id()))
        .unwrap_or_default();
    list.split_ascii_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// Signals a child and its process group, which it may not have got round to founding.
pub fn signal(leader: Pid, signal: Signal) {
    let _ = rustix::process::kill_process_group(leader, signal)
        .or_else(|_| rustix::process::kill_process(leader, signal));
}
