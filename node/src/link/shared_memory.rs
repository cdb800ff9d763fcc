//! The transport between ranks of one host. The bytes go through rings in shared memory. A Unix socket
//! beside them wakes a side that has gone to sleep, and closes when the other side dies.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::task::{Context, Poll};

use fairing_actors::endpoint::Transport;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use tokio::io::Interest;
use tokio::net::UnixStream;

use super::Socket;
use super::ring::{self, Rings};

pub struct SharedMemory {
    rings: Rings,
    doorbell: Socket,
    peer_is_gone: bool,
}

impl SharedMemory {
    /// Makes the memory, and passes it over the stream.
    pub async fn offer(stream: UnixStream) -> io::Result<Self> {
        let memory = ring::allocate()?;
        let send = || {
            let (mut space, passed) =
                ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [memory.as_fd()]);
            let mut ancillary = SendAncillaryBuffer::new(&mut space);
            ancillary.push(SendAncillaryMessage::ScmRights(&passed));
            Ok(sendmsg(&stream, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL)?)
        };
        stream.async_io(Interest::WRITABLE, send).await?;
        Self::new(Rings::map(memory, true)?, stream)
    }

    pub async fn accept(stream: UnixStream) -> io::Result<Self> {
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut ancillary = RecvAncillaryBuffer::new(&mut space);
            recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
            let passed = ancillary.drain().find_map(|message| {
                if let RecvAncillaryMessage::ScmRights(mut all) = message { all.next() } else { None }
            });
            passed.ok_or(io::ErrorKind::UnexpectedEof.into())
        };
        let memory = stream.async_io(Interest::READABLE, receive).await?;
        Self::new(Rings::map(memory, false)?, stream)
    }

    fn new(rings: Rings, stream: UnixStream) -> io::Result<Self> {
        Ok(Self { rings, doorbell: Socket::new(stream.into_std()?)?, peer_is_gone: false })
    }

    #[inline]
    fn wake_peer(&mut self, after_write: bool) {
        if self.rings.must_wake(after_write) {
            let _ = self.doorbell.write(&[0]);
        }
    }
}

impl Read for SharedMemory {
    #[inline]
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (count, made_room) = self.rings.read(into)?;
        if made_room {
            self.wake_peer(false);
        }
        if count > 0 || self.peer_is_gone { Ok(count) } else { Err(io::ErrorKind::WouldBlock.into()) }
    }
}

impl Write for SharedMemory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    #[inline]
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.peer_is_gone {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let count = self.rings.write(slices);
        self.wake_peer(true);
        if count > 0 { Ok(count) } else { Err(io::ErrorKind::WouldBlock.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Transport for SharedMemory {
    fn poll_ready(&mut self, cx: &mut Context<'_>, read: bool, write: bool) -> Poll<io::Result<()>> {
        while !self.peer_is_gone && self.doorbell.poll_ready(cx, true, false)?.is_ready() {
            self.peer_is_gone = self
                .doorbell
                .read(&mut [0; 64])
                .map_or_else(|error| error.kind() != io::ErrorKind::WouldBlock, |count| count == 0);
        }
        let ready = self.peer_is_gone && (read || write) || self.rings.prepare_to_sleep(read, write);
        if ready { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}
