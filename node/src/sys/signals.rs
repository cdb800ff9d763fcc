//! Signals as a descriptor. No handler ever runs, which is what makes `vfork` safe here.

use std::io;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags};

/// While this lives, the signals wait to be read. Threads that start meanwhile block them too.
pub struct Signals {
    set: SigSet,
    fd: SignalFd,
}

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let set: SigSet = signals.iter().copied().collect();
        set.thread_block()?;
        Ok(Self { fd: SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?, set })
    }

    /// Leaves out HUP if it is being ignored, as under `nohup`. An ignored INT is caught all the same:
    /// shells ignore it in every background command, and `kill -INT` should still end one.
    pub fn catch_unless_nohup(signals: &[Signal]) -> io::Result<Self> {
        let is_wanted = |&signal: &Signal| signal != Signal::SIGHUP || !is_ignored(signal);
        Self::catch(&signals.iter().copied().filter(is_wanted).collect::<Vec<_>>())
    }

    /// The next signal, and whether a terminal sent it, to the whole process group.
    pub fn next_signal(&self) -> Option<(Signal, bool)> {
        let info = self.fd.read_signal().ok()??;
        Some((Signal::try_from(info.ssi_signo as i32).ok()?, info.ssi_code == libc::SI_KERNEL))
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(&self.fd, PollFlags::IN)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        while self.next_signal().is_some() {}
        let _ = self.set.thread_unblock();
    }
}

/// Gives the signals their default action. One that is ignored would be ignored in every child too.
#[expect(unsafe_code)]
pub fn reset_signals(signals: impl IntoIterator<Item = i32>) {
    for signal in signals {
        // SAFETY: no handler is installed, and an invalid number only makes the call fail.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

#[expect(unsafe_code)]
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Real-time signals too, which have no names.
#[expect(unsafe_code)]
pub fn signal_numbered(number: u8) -> Option<rustix::process::Signal> {
    use rustix::process::Signal;
    let number = i32::from(number);
    let is_real_time = (libc::SIGRTMIN()..=libc::SIGRTMAX()).contains(&number);
    // SAFETY: it is a valid signal, and not one of those below SIGRTMIN that the C library keeps.
    Signal::from_named_raw(number)
        .or_else(|| is_real_time.then(|| unsafe { Signal::from_raw_unchecked(number) }))
}

/// After Ctrl-C, a shell goes on with its loop or script unless the command died of the signal.
pub fn die_of_interrupt() {
    reset_signals([libc::SIGINT]);
    let _ = nix::sys::signal::raise(Signal::SIGINT);
}
