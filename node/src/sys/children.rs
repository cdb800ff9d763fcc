//! The children of a subreaper: those that it started, and orphans that have fallen to it.

use fairing_messages::job::{Exit, Usage};
use rustix::process::{Pid, Signal, WaitOptions};

/// Collects one child that has ended.
pub fn reap() -> Option<(Pid, Exit)> {
    let (pid, status) = rustix::process::wait(WaitOptions::NOHANG).ok()??;
    Some((pid, exit_of(status.as_raw())))
}

/// A child that has ended. Until it is collected, `/proc` still says where it belonged.
#[expect(unsafe_code)]
pub fn next_ended() -> Option<Pid> {
    // SAFETY: all zeroes are a valid `siginfo_t`, and the call leaves its pid 0 or sets it.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
        Pid::from_raw(info.si_pid())
    }
}

/// Collects a child that has ended, with what it and all that it waited for have used.
#[expect(unsafe_code)]
pub fn collect(pid: Pid) -> (Exit, Usage) {
    const BLOCK: u64 = 512;
    let mut status = 0;
    // SAFETY: all zeroes are a valid `rusage`, and the call writes only to that and to `status`.
    let used = unsafe {
        let mut used: libc::rusage = std::mem::zeroed();
        libc::wait4(pid.as_raw_pid(), &mut status, libc::WNOHANG, &mut used);
        used
    };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let usage = Usage {
        cpu_micros: micros(used.ru_utime) + micros(used.ru_stime),
        peak_memory: used.ru_maxrss as u64 * 1024,
        read: used.ru_inblock as u64 * BLOCK,
        written: used.ru_oublock as u64 * BLOCK,
    };
    (exit_of(status), usage)
}

fn exit_of(status: i32) -> Exit {
    match libc::WIFSIGNALED(status) {
        true => Exit::Signal(libc::WTERMSIG(status) as u8),
        false => Exit::Code(libc::WEXITSTATUS(status) as u8),
    }
}

/// The children of the main thread, which is the one that inherits orphans.
pub fn list() -> Vec<Pid> {
    super::processes::listed_in(format!("/proc/self/task/{}/children", std::process::id()))
}

/// Signals a child and its process group, which it may not have got round to founding.
pub fn signal(leader: Pid, signal: Signal) {
    let _ = rustix::process::kill_process_group(leader, signal)
        .or_else(|_| rustix::process::kill_process(leader, signal));
}
