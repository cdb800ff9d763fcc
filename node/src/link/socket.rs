use std::io::{self, IoSlice, Read, Write};
use std::task::{Context, Poll};

use fairing_actors::endpoint::Transport;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A TCP or Unix stream. Reads and writes always ask the kernel, so a caller may also spin on them.
pub struct Socket(AsyncFd<socket2::Socket>);

impl Socket {
    /// Must be used on the thread of the runtime that it was made in.
    #[expect(unsafe_code)]
    pub fn new(stream: impl Into<socket2::Socket>) -> io::Result<Self> {
        let stream = stream.into();
        stream.set_nonblocking(true)?;
        // SAFETY: the socket owns its descriptor, and is never replaced.
        Ok(Self(unsafe { AsyncFd::register(stream) }?))
    }

    /// A short transfer means that the kernel has no more, which saves the call that would say so.
    fn note(&self, interest: Interest, result: io::Result<usize>, wanted: usize) -> io::Result<usize> {
        if result.as_ref().map_or(true, |&count| count < wanted) {
            let _ = self.0.try_io(interest, |_| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
        result
    }
}

impl Read for Socket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let result = self.0.get_ref().read(into);
        self.note(Interest::READABLE, result, into.len())
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let result = self.0.get_ref().send_vectored_with_flags(slices, libc::MSG_NOSIGNAL);
        self.note(Interest::WRITABLE, result, 0)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Transport for Socket {
    fn poll_ready(&mut self, cx: &mut Context<'_>, read: bool, write: bool) -> Poll<io::Result<()>> {
        let ready = read && self.0.poll_read_ready(cx)?.is_ready()
            || write && self.0.poll_write_ready(cx)?.is_ready();
        if ready { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}
