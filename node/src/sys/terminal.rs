use std::io;
use std::os::fd::{AsFd, OwnedFd};

use fairing_messages::step::WindowSize;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, Termios, Winsize, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

/// A new pseudo-terminal: this process's end, and the program's.
pub fn open(size: WindowSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags)?;
    unlockpt(&ours)?;
    resize(&ours, size);
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    Ok((ours, theirs))
}

pub fn resize(terminal: impl AsFd, WindowSize { rows, columns }: WindowSize) {
    let _ = tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 });
}

/// The size of the user's terminal, or a usual one.
pub fn size() -> WindowSize {
    tcgetwinsize(io::stdin()).map_or(WindowSize { rows: 24, columns: 80 }, |size| WindowSize {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// While this lives, the user's terminal passes on every key as it is.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Option<Self> {
        let usual = tcgetattr(io::stdin()).ok()?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
