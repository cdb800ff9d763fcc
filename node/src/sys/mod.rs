//! Small helpers around the kernel, for the processes that run a plain event loop.

pub(crate) mod boot_clock;
pub(crate) mod children;
pub(crate) mod file_leases;
pub(crate) mod open_files;
pub(crate) mod process_limits;
pub(crate) mod processes;
pub(crate) mod processors;
pub(crate) mod removal;
mod signals;
pub(crate) mod spawn;
pub(crate) mod terminal;

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::io::Errno;

pub(crate) use signals::signal_numbered;
pub use signals::{Signals, die_of_interrupt, reset_signals};

/// Waits for any of `fds`, and says whether one was ready before the deadline.
pub(crate) fn poll(fds: &mut [PollFd<'_>], deadline: Option<Instant>) -> io::Result<bool> {
    loop {
        let timeout =
            deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        match rustix::event::poll(fds, timeout.as_ref()) {
            Err(Errno::INTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
}

/// Waits for any of the descriptors, and returns the labels of those that are ready, in order.
pub(crate) fn wait<'a, L>(
    sources: impl IntoIterator<Item = (L, PollFd<'a>)>,
    deadlines: &[Option<Instant>],
) -> io::Result<Vec<L>> {
    let (labels, mut fds): (Vec<L>, Vec<PollFd<'_>>) = sources.into_iter().unzip();
    poll(&mut fds, deadlines.iter().flatten().min().copied())?;
    Ok(labels
        .into_iter()
        .zip(fds)
        .filter(|(_, fd)| !fd.revents().is_empty())
        .map(|(label, _)| label)
        .collect())
}

/// Whether a short write would go through without waiting for a reader.
pub fn has_room(file: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&file, PollFlags::OUT)], Some(Instant::now())).unwrap_or(true)
}

/// Lets another thread wake an event loop.
#[derive(Clone)]
pub(crate) struct Doorbell(Arc<OwnedFd>);

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into()))
    }

    pub fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(&self.0, PollFlags::IN)
    }
}

/// This binary, even if it has since been replaced or lies where a job's user cannot look.
pub(crate) const OWN_BINARY: &str = "/proc/self/exe";

/// See [`crate::run_helper`].
pub(crate) fn helper(name: &str) -> Command {
    let mut command = Command::new(OWN_BINARY);
    command.arg0(name);
    command
}

pub(crate) fn set_process_name(name: &str) {
    let _ = CString::new(name).map(|name| nix::sys::prctl::set_name(&name));
}
