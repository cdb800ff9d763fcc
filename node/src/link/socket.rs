use std::io::{self, IoSlice, Read, Write};
use std::task::{Context, Poll};

use fairing_actors::endpoint::Transport;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

type Registered = AsyncFd<socket2::Socket>;

/// A TCP or Unix stream. Reads and writes always ask the kernel, so a caller may also spin on them.
pub struct Socket {
    stream: Registered,
    /// Room to write is watched only while a write waits for it. Otherwise every read by the other
    /// side would wake this one.
    waiting_to_write: Option<Registered>,
}

#[expect(unsafe_code)]
fn register(stream: socket2::Socket, interest: Interest) -> io::Result<Registered> {
    // SAFETY: the socket owns its descriptor, and is never replaced.
    Ok(unsafe { AsyncFd::register_with_interest(stream, interest) }?)
}

fn forget_readiness(stream: &Registered, interest: Interest) {
    let _ = stream.try_io(interest, |_| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
}

impl Socket {
    /// Must be used on the thread of the runtime that it was made in.
    pub fn new(stream: impl Into<socket2::Socket>) -> io::Result<Self> {
        let stream = stream.into();
        stream.set_nonblocking(true)?;
        Ok(Self { stream: register(stream, Interest::READABLE)?, waiting_to_write: None })
    }
}

impl Read for Socket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let result = self.stream.get_ref().read(into);
        // A short read means that the kernel has no more, which saves the call that would say so.
        if !result.as_ref().is_ok_and(|&count| count == into.len()) {
            forget_readiness(&self.stream, Interest::READABLE);
        }
        result
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let result = self.stream.get_ref().send_vectored_with_flags(slices, libc::MSG_NOSIGNAL);
        if let (Err(_), Some(waiting)) = (&result, &self.waiting_to_write) {
            forget_readiness(waiting, Interest::WRITABLE);
        }
        result
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Transport for Socket {
    fn poll_ready(&mut self, cx: &mut Context<'_>, read: bool, write: bool) -> Poll<io::Result<()>> {
        if write != self.waiting_to_write.is_some() {
            let watch = || register(self.stream.get_ref().try_clone()?, Interest::WRITABLE);
            self.waiting_to_write = write.then(watch).transpose()?;
        }
        if read && self.stream.poll_read_ready(cx)?.is_ready() {
            return Poll::Ready(Ok(()));
        }
        self.waiting_to_write
            .as_ref()
            .map_or(Poll::Pending, |waiting| waiting.poll_write_ready(cx).map_ok(drop))
    }
}
