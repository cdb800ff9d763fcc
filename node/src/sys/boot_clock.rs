//! An alarm on `CLOCK_BOOTTIME`, which runs on while the machine sleeps. The timeout of `poll` does not.

use std::io;
use std::os::fd::OwnedFd;

use fairing_messages::Uptime;
use rustix::event::{PollFd, PollFlags};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self(rustix::time::timerfd_create(TimerfdClockId::Boottime, flags)?))
    }

    /// For another process, which can see whether it rings, until this one clears or sets it.
    pub fn share(&self) -> io::Result<OwnedFd> {
        self.0.try_clone()
    }

    /// Replaces any earlier time.
    pub fn set(&self, Uptime(at): Uptime) -> io::Result<()> {
        let never = Timespec::default();
        let times = Itimerspec { it_interval: never, it_value: at.try_into().unwrap_or(never) };
        rustix::time::timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &times)?;
        Ok(())
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(&self.0, PollFlags::IN)
    }
}
