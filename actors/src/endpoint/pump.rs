use std::io::{self, Read, Write};
use std::task::{Context, Poll};

use super::{Decoder, Inbox, LinkError, Outbox};

/// A busy link gives the arbiter back after this many turns.
const TURNS_PER_POLL: usize = 16;

/// A byte stream that never blocks: reads, writes and flushes fail with `WouldBlock` instead.
pub trait Transport: Read + Write {
    /// Ready when a read may succeed, if `read`, or a write, if `write`.
    fn poll_ready(&mut self, cx: &mut Context<'_>, read: bool, write: bool) -> Poll<io::Result<()>>;
}

/// Moves bytes between a transport and the two halves of the protocol.
pub struct Pump<T: ?Sized> {
    pub outbox: Outbox,
    decoder: Decoder,
    /// The transport did not take all that was offered.
    blocked: bool,
    /// The peer is gone, but messages of its own may still wait to be read or delivered.
    write_failure: Option<LinkError>,
    read_failure: Option<LinkError>,
    /// Bytes sent and received since the owner last took the figures.
    pub traffic: (u64, u64),
    pub transport: Box<T>,
}

impl<T: Read + Write + ?Sized> Pump<T> {
    pub fn new(transport: Box<T>, outbox: Outbox) -> Self {
        let decoder = Decoder::new(outbox.clone());
        Self {
            outbox,
            decoder,
            blocked: false,
            write_failure: None,
            read_failure: None,
            traffic: (0, 0),
            transport,
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    /// Whether a lane is waiting for a buffer.
    pub fn is_stalled(&self) -> bool {
        self.decoder.is_stalled()
    }

    /// Writes what is queued, as far as the transport takes it.
    #[inline]
    pub fn write(&mut self) -> Result<(), LinkError> {
        let outcome = self.outbox.write_to(&mut *self.transport).map(|(written, all)| {
            self.traffic.0 += written as u64;
            all
        });
        self.blocked = outcome == Ok(false);
        match outcome {
            Ok(_) => Ok(()),
            Err(LinkError::PeerGone) => {
                self.outbox.fail(self.write_failure.insert(LinkError::PeerGone).clone());
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Reads once and delivers. Says whether any bytes came.
    #[inline]
    pub fn read(&mut self, inbox: &mut impl Inbox) -> Result<bool, LinkError> {
        let mut count = 0;
        if self.read_failure.is_none() {
            match self.decoder.read_from(&mut *self.transport, inbox) {
                Ok(0) => self.read_failure.clone_from(&self.write_failure),
                Ok(read) => count = read,
                Err(LinkError::PeerGone) => self.read_failure = Some(LinkError::PeerGone),
                Err(error) => return Err(error),
            }
        }
        self.traffic.1 += count as u64;
        if self.read_failure.is_some() {
            inbox.on_end_of_stream();
        }
        self.decoder.resume(inbox)?;
        match &self.read_failure {
            Some(error) if !self.decoder.is_stalled() => Err(error.clone()),
            _ => Ok(count > 0),
        }
    }
}

impl<T: Transport + ?Sized> Pump<T> {
    /// Runs the link until it has to wait. Ready only when the link has ended.
    pub fn poll(&mut self, cx: &mut Context<'_>, inbox: &mut impl Inbox) -> Poll<LinkError> {
        match self.run(cx, inbox) {
            Ok(()) => Poll::Pending,
            Err(error) => {
                self.outbox.fail(error.clone());
                Poll::Ready(error)
            }
        }
    }

    fn run(&mut self, cx: &mut Context<'_>, inbox: &mut impl Inbox) -> Result<(), LinkError> {
        self.decoder.wake_on_credit(cx.waker());
        for _ in 0..TURNS_PER_POLL {
            self.decoder.resume(inbox)?;
            self.outbox.wake_on_send(cx.waker());
            self.write()?;
            let reading = self.read_failure.is_none();
            let must_look = self.write_failure.is_some() && reading || !reading && !self.decoder.is_stalled();
            if !must_look && self.transport.poll_ready(cx, reading, self.blocked)?.is_pending() {
                return Ok(());
            }
            self.read(inbox)?;
        }
        cx.waker().wake_by_ref();
        Ok(())
    }
}
