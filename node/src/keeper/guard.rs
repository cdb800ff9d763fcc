//! A process that sleeps while the keeper has jobs, and kills them if the keeper dies. Otherwise they
//! would run on, with nobody to keep their time or their lease, until an agent started a new keeper.
//! If the keeper is alive but lets its lease's alarm ring, the guard kills the jobs that may be rerun.

use std::io;
use std::os::fd::AsFd;
use std::process::{ChildStdin, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, WaitOptions};

use super::folders;
use super::legacy::Legacy;
use crate::home::{self, Home};
use crate::sys;
use crate::sys::boot_clock::Alarm;

pub const NAME: &str = "fairing-guard";
/// So that a run of short jobs shares one guard.
const STAY_FOR: Duration = Duration::from_secs(10);
const START_EVERY: Duration = Duration::from_millis(500);
/// Well within the 2 s that the manager lets pass after a lease.
const ANSWER_ALARM_WITHIN: Duration = Duration::from_millis(500);

pub fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let (home, prefix) = arguments.next().zip(arguments.next()).context("the keeper is not named")?;
    let home = Home::new(home);
    while awaits_neglected_alarm()? {
        Legacy::read(&home).iter().for_each(|legacy| legacy.kill_leased(&home));
    }
    // The lock can outlast the pipe by a moment. A new keeper that gets it first does the clearing.
    let lock = home::open_private(&super::lock_path(&home))?;
    while let Some(legacy) = Legacy::read(&home).filter(|legacy| *legacy.prefix == *prefix) {
        if lock.try_lock().is_ok() {
            let last = Legacy::read(&home).filter(|last| last.prefix == legacy.prefix);
            last.iter().for_each(|last| last.clear(&home));
            drop(lock);
            folders::remove_all(&legacy.stems);
            break;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// False once the keeper is gone. Its pipe is standard input, and its alarm standard output.
fn awaits_neglected_alarm() -> io::Result<bool> {
    let (keeper, alarm) = (io::stdin(), io::stdout());
    let [keeper, alarm] =
        [keeper.as_fd(), alarm.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let is_ready = |fd: &PollFd<'_>, within| sys::poll(&mut [fd.clone()], Some(Instant::now() + within));
    loop {
        sys::poll(&mut [keeper.clone(), alarm.clone()], None)?;
        if is_ready(&keeper, ANSWER_ALARM_WITHIN)? {
            return Ok(false);
        }
        if is_ready(&alarm, Duration::ZERO)? {
            return Ok(true);
        }
    }
}

/// The keeper's side.
pub struct Guard {
    home: Home,
    prefix: String,
    /// It wakes when the pipe closes.
    process: Option<(Pid, Option<ChildStdin>)>,
    started: Option<Instant>,
    /// When to start or to dismiss it.
    change_at: Option<Instant>,
}

impl Guard {
    pub fn new(home: Home, prefix: String) -> Self {
        Self { home, prefix, process: None, started: None, change_at: None }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.process.as_ref().map(|&(pid, _)| pid)
    }

    pub fn on_reaped(&mut self, pid: Pid) {
        self.process.take_if(|(own, _)| *own == pid);
    }

    pub fn tick(&mut self, is_needed: bool, lease: &Alarm, now: Instant) {
        self.change_at = match (is_needed, self.process.is_some()) {
            (true, false) => Some(self.started.map_or(now, |last| last + START_EVERY)),
            (false, true) => self.change_at.or(Some(now + STAY_FOR)),
            _ => None,
        };
        match self.change_at.take_if(|at| *at <= now) {
            Some(_) if is_needed => self.start(lease, now),
            Some(_) => self.dismiss(),
            None => {}
        }
    }

    fn start(&mut self, lease: &Alarm, now: Instant) {
        let mut command = sys::helper(NAME);
        command.arg(self.home.path()).arg(&self.prefix).stdin(Stdio::piped());
        // What kills the keeper's process group must not kill it too.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let child = lease.share().and_then(|alarm| command.stdout(alarm).spawn());
        self.process = child.ok().map(|mut child| (Pid::from_child(&child), child.stdin.take()));
        (self.started, self.change_at) = (Some(now), self.process.is_none().then_some(now + START_EVERY));
    }

    pub fn dismiss(&mut self) {
        if let Some((pid, _pipe)) = self.process.take() {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.change_at
    }
}
