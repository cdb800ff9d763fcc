use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::task::{Context, Poll};

use fairing_actors::endpoint::Transport;

/// A link from a rank to itself, which reads what it has written. The link's credit bounds it.
#[derive(Default)]
pub struct Loopback(VecDeque<u8>);

impl Read for Loopback {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { self.0.read(into) }
    }
}

impl Write for Loopback {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It needs no waker: whatever makes it readable is a send, and that wakes the endpoint.
impl Transport for Loopback {
    fn poll_ready(&mut self, _: &mut Context<'_>, read: bool, _: bool) -> Poll<io::Result<()>> {
        if read && !self.0.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}
