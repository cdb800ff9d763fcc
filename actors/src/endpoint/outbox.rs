//! The sending half of a link.

use std::io::{self, IoSlice, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use bytes::Bytes;
use fairing_messages::codec;
use fairing_messages::frame::{
    self, Account, FrameError, FrameHeader, HandlerId, Lane, MAX_CHUNK, MessageHeader, Routed, WINDOW,
};
use serde::Serialize;

use super::queue::{Queue, drop_front};
use super::{Completion, LinkError, lock};

const LANES: [Lane; 2] = [Lane::Control, Lane::Bulk];
/// Every conversation has a window of its own, so only a peer that has stopped reading gets this far.
const OVERFLOW: [usize; 2] = [128 << 20, 2 << 30];
const SLICES_PER_WRITE: usize = 16;

/// A message to send.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub lane: Lane,
    pub handler: HandlerId,
    pub account: Account,
    /// Copied, end to end.
    pub head: [&'a [u8]; 2],
    /// Shared, unless small.
    pub payload: &'a [Bytes],
}

/// What became of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "after `NoResource` nothing has been sent"]
pub enum Sent {
    /// The data has been copied, and the completion is not counting this send.
    Done,
    /// The data is still needed, until the completion has been let go.
    InProgress,
    /// Nothing was queued or kept. Try again when the link has made progress.
    NoResource,
}

/// A handle on a link's send queue. It shares the queue with the endpoint, so neither sending nor
/// destroying waits for a mailbox. Whatever is queued before the endpoint next runs goes in one write.
#[derive(Clone)]
pub struct Outbox(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// There is nothing to write. It changes only under the lock, and spares a spinning rank from taking it.
    is_idle: AtomicBool,
}

struct State {
    queues: [Queue; 2],
    credit: [usize; 2],
    /// Frame headers that go out before anything else.
    prefix: Vec<u8>,
    /// What is left of the chunk whose header is written or in `prefix`.
    chunk: (Lane, usize),
    /// Frames that must wait for the end of that chunk.
    deferred: Vec<u8>,
    /// The transport has taken bytes that it has not passed on, as TLS may. These wait until it has.
    is_buffered: bool,
    written: Vec<Completion>,
    failure: Option<LinkError>,
    pump: Option<Waker>,
}

impl Default for Outbox {
    fn default() -> Self {
        let state = State {
            queues: Default::default(),
            credit: [WINDOW; 2],
            prefix: frame::preamble().to_vec(),
            chunk: (Lane::Control, 0),
            deferred: Vec::new(),
            is_buffered: false,
            written: Vec::new(),
            failure: None,
            pump: None,
        };
        Self(Arc::new(Shared { state: Mutex::new(state), is_idle: false.into() }))
    }
}

impl Outbox {
    #[inline(always)]
    fn change(&self) -> MutexGuard<'_, State> {
        let state = lock(&self.0.state);
        self.0.is_idle.store(false, Relaxed);
        state
    }

    /// Queues a typed message. If the link is down the message is lost, and its owner hears of that.
    pub fn post<M: Serialize + Routed>(&self, message: &M, payload: &[Bytes], done: Option<Completion>) {
        let head = codec::encode(message);
        let (lane, account) = (message.lane(), message.account());
        let outgoing = Outgoing { lane, handler: HandlerId::TYPED, account, head: [&head, &[]], payload };
        let mut state = self.change();
        let queued = if state.queues[lane as usize].len() > OVERFLOW[lane as usize] {
            Err(LinkError::Overflow)
        } else {
            state.push(outgoing)
        };
        match (queued, done) {
            (Ok(_), Some(done)) => state.queues[lane as usize].hold(done),
            (Ok(_), None) => {}
            (Err(error), done) => {
                drop(state);
                done.into_iter().for_each(|done| done.fail(&error));
                self.fail(error);
            }
        }
    }

    /// Queues the message, unless `backlog` bytes or more are waiting in its lane.
    #[inline(always)]
    pub fn try_send(
        &self,
        message: Outgoing<'_>,
        backlog: usize,
        done: Option<&Completion>,
    ) -> Result<Sent, LinkError> {
        let mut state = self.change();
        if state.queues[message.lane as usize].len() >= backlog {
            return Ok(Sent::NoResource);
        }
        if !state.push(message)? {
            return Ok(Sent::Done);
        }
        done.into_iter().for_each(|done| state.queues[message.lane as usize].hold(done.clone()));
        Ok(Sent::InProgress)
    }

    /// Holds `done` until all that is queued now has left this side.
    pub fn flush(&self, done: Completion) {
        let mut state = self.change();
        if let Some(error) = state.failure.clone() {
            drop(state);
            return done.fail(&error);
        }
        if state.is_buffered {
            state.written.push(done.clone());
        }
        state.queues.iter_mut().for_each(|queue| queue.hold(done.clone()));
    }

    /// Ends the link without waiting. On return every send has completed and no buffer is held.
    pub fn destroy(&self) {
        self.fail(LinkError::Cancelled);
    }

    pub(super) fn fail(&self, error: LinkError) {
        let mut state = self.change();
        let error = state.failure.get_or_insert(error).clone();
        let (queues, pump) = (std::mem::take(&mut state.queues), state.pump.take());
        let written = std::mem::take(&mut state.written);
        drop(state);
        queues.into_iter().for_each(|queue| queue.fail(&error));
        written.into_iter().for_each(|done| done.fail(&error));
        pump.into_iter().for_each(Waker::wake);
    }

    /// Whether all that was sent has left.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.0.is_idle.load(Relaxed) || lock(&self.0.state).is_flushed()
    }

    /// The bytes that wait to be written.
    pub fn backlog(&self) -> usize {
        self.change().queues.iter().map(Queue::len).sum()
    }

    /// Has the next send wake `pump`.
    pub(super) fn wake_on_send(&self, pump: &Waker) {
        self.change().pump = Some(pump.clone());
    }

    pub(super) fn add_credit(&self, lane: Lane, bytes: usize) -> Result<(), FrameError> {
        let credit = &mut self.change().credit[lane as usize];
        *credit += bytes;
        if *credit <= WINDOW { Ok(()) } else { Err(FrameError::Credit) }
    }

    pub(super) fn send_frame(&self, frame: FrameHeader) {
        self.change().deferred.extend(frame.to_bytes());
    }

    /// Writes all that credit allows. Returns the bytes written, and whether `sink` took them all.
    #[inline]
    pub fn write_to(&self, sink: &mut (impl Write + ?Sized)) -> Result<(usize, bool), LinkError> {
        if self.0.is_idle.load(Relaxed) {
            return Ok((0, true));
        }
        let mut state = self.change();
        if let Some(error) = &state.failure {
            return Err(error.clone());
        }
        let mut total = 0;
        while state.has_frame() {
            match state.write_frame(sink) {
                Ok(0) => return Err(LinkError::PeerGone),
                Ok(written) => total += written,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok((total, false)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        if state.is_buffered {
            match sink.flush() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok((total, false)),
                flushed => flushed?,
            }
            state.is_buffered = false;
            state.written.clear();
        }
        self.0.is_idle.store(state.is_flushed(), Relaxed);
        Ok((total, true))
    }
}

impl State {
    #[inline]
    fn is_flushed(&self) -> bool {
        self.failure.is_none() && !self.is_buffered && self.queues.iter().all(|queue| queue.len() == 0)
    }

    /// Says whether it kept a reference to any of the payload.
    #[inline(always)]
    fn push(&mut self, message: Outgoing<'_>) -> Result<bool, LinkError> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let Outgoing { lane, handler, account, head, payload } = message;
        let (head_len, payload_len) = (head[0].len() + head[1].len(), payload.iter().map(Bytes::len).sum());
        let header = MessageHeader { head: head_len, payload: payload_len, account, handler }.checked()?;
        let queue = &mut self.queues[lane as usize];
        queue.copy_all([&header.to_bytes(), head[0], head[1]]);
        let shared = payload.iter().fold(false, |shared, buffer| queue.share(buffer) | shared);
        if let Some(pump) = self.pump.take() {
            pump.wake();
        }
        Ok(shared)
    }

    /// Begins the next chunk, if the last is finished, and says whether there is anything to write.
    #[inline]
    fn has_frame(&mut self) -> bool {
        if self.chunk.1 == 0 {
            if !self.deferred.is_empty() {
                self.prefix.append(&mut self.deferred);
            }
            for lane in LANES {
                let size = self.queues[lane as usize].len().min(self.credit[lane as usize]).min(MAX_CHUNK);
                if size > 0 {
                    self.credit[lane as usize] -= size;
                    self.prefix.extend_from_slice(&FrameHeader::Chunk(lane, size).to_bytes());
                    self.chunk = (lane, size);
                    break;
                }
            }
        }
        self.chunk.1 > 0 || !self.prefix.is_empty()
    }

    #[inline]
    fn write_frame(&mut self, sink: &mut (impl Write + ?Sized)) -> io::Result<usize> {
        let (lane, left) = self.chunk;
        let queue = &mut self.queues[lane as usize];
        // So that completions do not wait for a busy link to run dry.
        if !self.written.is_empty() {
            sink.flush()?;
            self.written.clear();
        }
        let written = match queue.contiguous(left) {
            Some(bytes) => sink.write_vectored(&[IoSlice::new(&self.prefix), IoSlice::new(bytes)])?,
            None => {
                let mut slices = [IoSlice::new(&self.prefix); SLICES_PER_WRITE];
                let used = 1 + queue.gather(left, &mut slices[1..]);
                sink.write_vectored(&slices[..used])?
            }
        };
        let of_prefix = written.min(self.prefix.len());
        drop_front(&mut self.prefix, of_prefix);
        queue.advance(written - of_prefix, &mut self.written);
        self.is_buffered = true;
        self.chunk.1 -= written - of_prefix;
        Ok(written)
    }
}
