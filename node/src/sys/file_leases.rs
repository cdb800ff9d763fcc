//! Asking the kernel whether any process still uses a file.

#![expect(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

/// From `fcntl.h`.
const F_SETSIG: libc::c_int = 10;

/// A write lease is granted only while nobody else has the file open or mapped. It ends when `file` is closed.
pub fn is_sole_user(file: &File) -> bool {
    // SAFETY: both calls take an integer, and an open descriptor.
    unsafe {
        // Somebody who opens it meanwhile would otherwise bring SIGIO, which kills.
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) == 0
    }
}
