//! One party's door: tagged and active messages over all of its links.
//!
//! A small message goes *eagerly*, against credit that its receiver returns as messages are taken.
//! Any other goes by *rendezvous*: only an announcement waits at the receiver, which pulls the data
//! once it has somewhere to put it. So unexpected data is bounded, and nothing is ever dropped.

mod links;
mod receiving;
mod sending;
#[cfg(test)]
mod tests;
mod transfers;

use std::task::Waker;

use fairing_messages::frame::MAX_PAYLOAD;
use foldhash::HashMap;
use slab::Slab;

use self::links::Peer;
use self::receiving::{Body, Receive};
pub use self::receiving::{Envelope, Matched, ReceiveId, Received};
pub use self::sending::Data;
use self::transfers::{Transfer, TransferKey};
use super::LinkError;
use super::matching::{Posted, Unexpected};

/// What an interface accepts.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The largest tagged message, in bytes.
    pub message: usize,
    /// The largest tagged message that is sent without waiting for its receiver.
    pub eager: usize,
    /// The bytes of eager messages that one peer may have waiting at its receiver.
    pub unexpected: usize,
    /// The announcements that one link may have waiting at its receiver.
    pub announcements: usize,
    /// The largest header of an active message.
    pub active_header: usize,
    /// The most bytes in an active message's buffers.
    pub active_payload: usize,
    /// The most buffers in an active message.
    pub active_buffers: usize,
    /// A link takes no new message while this much waits to be written.
    pub backlog: usize,
}

impl Limits {
    pub fn for_peers(peers: u32) -> Self {
        Self {
            message: MAX_PAYLOAD,
            eager: 16 << 10,
            unexpected: ((256 << 20) / peers.max(1) as usize).clamp(128 << 10, 8 << 20),
            announcements: 65_536,
            active_header: 64 << 10,
            active_payload: 64 << 20,
            active_buffers: 1024,
            backlog: 1 << 20,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no rank {rank} in a step of {size}")]
    NoSuchRank { rank: u32, size: u32 },
    #[error("{what} is {size}, and the limit is {limit}")]
    OverLimit { what: &'static str, size: usize, limit: usize },
    #[error("the link to rank {rank} has failed: {cause}")]
    Link { rank: u32, cause: LinkError },
    /// The buffer holds what fits, and `len` is the message's real length.
    #[error("a message of {} bytes does not fit a buffer of {}", .0.len, .0.buffer.len())]
    Truncated(Received),
}

pub struct Interface {
    me: u32,
    size: u32,
    limits: Limits,
    peers: Vec<Peer>,
    links_made: u32,
    posted: Posted<ReceiveId>,
    unexpected: Unexpected<Body>,
    arrivals: u64,
    /// The cost of the messages to itself that are waiting.
    sent_to_self: usize,
    receives: Slab<Receive>,
    /// The announced messages that have not been received or discarded.
    transfers: HashMap<TransferKey, Transfer>,
    announcements_made: u64,
    /// Tasks that wait for anything other than one receive.
    watchers: Vec<Waker>,
    /// Peers that have a link without a connection. The owner takes them, and makes the connections.
    pub to_connect: Vec<u32>,
}

impl Interface {
    pub fn new(me: u32, size: u32, limits: Limits) -> Self {
        Self {
            me,
            size,
            limits,
            peers: std::iter::repeat_with(Peer::default).take(size as usize).collect(),
            links_made: 0,
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            arrivals: 0,
            sent_to_self: 0,
            receives: Slab::new(),
            transfers: HashMap::default(),
            announcements_made: 0,
            watchers: Vec::new(),
            to_connect: Vec::new(),
        }
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The number of posted receives, and of unexpected messages.
    pub fn queue_lengths(&self) -> (usize, usize) {
        (self.posted.len(), self.unexpected.len())
    }

    /// Wakes `watcher` at the next change that is not the completion of a receive.
    pub fn watch(&mut self, watcher: &Waker) {
        if !self.watchers.iter().any(|known| known.will_wake(watcher)) {
            self.watchers.push(watcher.clone());
        }
    }

    #[inline]
    pub fn wake_watchers(&mut self) {
        if !self.watchers.is_empty() {
            self.watchers.drain(..).for_each(Waker::wake);
        }
    }

    #[inline]
    pub fn check_rank(&self, rank: u32) -> Result<(), Error> {
        if rank < self.size { Ok(()) } else { Err(Error::NoSuchRank { rank, size: self.size }) }
    }
}
