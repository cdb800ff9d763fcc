//! Sending, and what peers answer to it.

use bytes::Bytes;
use fairing_messages::frame::{Account, HandlerId, Lane};
use fairing_messages::rank::{Signal, USER_HANDLERS};

use super::links::Link;
use super::{Error, Interface};
use crate::endpoint::matching::Label;
use crate::endpoint::{Completion, LinkError, Outgoing, Sent};

/// What an eager message counts for at its receiver, beside its data.
pub(super) const MESSAGE_COST: usize = 96;

/// What to send. Neither kind can be freed while it is in flight.
#[derive(Clone, Copy)]
pub enum Data<'a> {
    /// Copied before the call returns.
    Borrowed(&'a [u8]),
    /// Sent from where it lies, if it is large.
    Shared(&'a Bytes),
}

impl Data<'_> {
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }

    fn keep(self) -> Bytes {
        match self {
            Self::Borrowed(bytes) => Bytes::copy_from_slice(bytes),
            Self::Shared(bytes) => bytes.clone(),
        }
    }
}

impl<'a> From<&'a [u8]> for Data<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Borrowed(bytes)
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Data<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::Borrowed(bytes)
    }
}

impl<'a> From<&'a Vec<u8>> for Data<'a> {
    fn from(bytes: &'a Vec<u8>) -> Self {
        Self::Borrowed(bytes)
    }
}

impl<'a> From<&'a Bytes> for Data<'a> {
    fn from(bytes: &'a Bytes) -> Self {
        Self::Shared(bytes)
    }
}

#[inline]
fn at_most(what: &'static str, size: usize, limit: usize) -> Result<(), Error> {
    if size <= limit { Ok(()) } else { Err(Error::OverLimit { what, size, limit }) }
}

impl Interface {
    #[inline]
    pub fn try_send(
        &mut self,
        to: u32,
        tag: u64,
        data: Data<'_>,
        done: Option<&Completion>,
    ) -> Result<Sent, Error> {
        let (limits, bytes) = (self.limits, data.as_slice());
        at_most("the message's size", bytes.len(), limits.message)?;
        if to == self.me {
            return Ok(self.send_to_self(tag, bytes));
        }
        let (link, cost) = (self.link_for_sending(to)?, bytes.len() + MESSAGE_COST);
        if !link.takes_messages() {
            return Ok(Sent::NoResource);
        }
        if bytes.len() > limits.eager || cost > link.credit {
            return self.announce(to, tag, data, done);
        }
        let sent = Link::outgoing(Signal::Eager { tag }, bytes, &[], |message| {
            link.outbox.try_send(message, limits.backlog, None)
        });
        link.credit -= if sent == Ok(Sent::Done) { cost } else { 0 };
        sent.map_err(|cause| Error::Link { rank: to, cause })
    }

    fn send_to_self(&mut self, tag: u64, bytes: &[u8]) -> Sent {
        if self.sent_to_self >= self.limits.message {
            return Sent::NoResource;
        }
        self.sent_to_self += bytes.len() + MESSAGE_COST;
        self.arrive_whole(Label { source: self.me, tag }, 0, bytes);
        Sent::Done
    }

    fn announce(
        &mut self,
        to: u32,
        tag: u64,
        data: Data<'_>,
        done: Option<&Completion>,
    ) -> Result<Sent, Error> {
        self.announcements_made += 1;
        let (id, len, limits) = (self.announcements_made, data.as_slice().len() as u64, self.limits);
        let link = self.link(to)?;
        link.lacks_announcements = link.offered.len() >= limits.announcements;
        if link.lacks_announcements {
            return Ok(Sent::NoResource);
        }
        // Data that is being pulled would otherwise keep the next announcement from following it.
        match Link::outgoing(Signal::Announce { tag, id, len }, &[], &[], |message| {
            link.outbox.try_send(message, usize::MAX, None)
        }) {
            Ok(_) => link.offered.insert(id, (data.keep(), done.cloned())),
            Err(cause) => return Err(Error::Link { rank: to, cause }),
        };
        Ok(Sent::InProgress)
    }

    pub fn try_send_active(
        &mut self,
        to: u32,
        handler: u8,
        header: &[u8],
        buffers: &[Bytes],
        done: Option<&Completion>,
    ) -> Result<Sent, Error> {
        let limits = self.limits;
        at_most("the handler's id", handler.into(), usize::from(USER_HANDLERS - 1))?;
        at_most("the header's size", header.len(), limits.active_header)?;
        at_most("the number of buffers", buffers.len(), limits.active_buffers)?;
        at_most("the buffers' size", buffers.iter().map(Bytes::len).sum(), limits.active_payload)?;
        let link = self.link_for_sending(to)?;
        if !link.takes_messages() {
            return Ok(Sent::NoResource);
        }
        let message = Outgoing {
            lane: Lane::Bulk,
            handler: HandlerId(handler),
            account: Account::COMMON,
            head: [header, &[]],
            payload: buffers,
        };
        link.lacks_announcements = false;
        link.outbox.try_send(message, limits.backlog, done).map_err(|cause| Error::Link { rank: to, cause })
    }

    /// Whether a message of this size would go without waiting for its receiver.
    #[inline]
    pub fn is_eager(&self, to: u32, len: usize) -> bool {
        let link = self.peers.get(to as usize).and_then(|peer| peer.link.as_ref());
        len <= self.limits.eager && link.is_some_and(|link| len + MESSAGE_COST <= link.credit)
    }

    /// After "no resource" for want of room in the backlog: holds `done` until that is written.
    pub fn await_backlog(&mut self, rank: u32, done: &Completion) {
        let link = self.peers.get(rank as usize).and_then(|peer| peer.link.as_ref());
        link.filter(|link| link.outbox.backlog() >= self.limits.backlog)
            .inspect(|link| link.outbox.flush(done.clone()));
    }

    /// After "no resource" for any other reason: whether it has passed. Watchers are woken when it does.
    pub fn takes_messages(&self, rank: u32) -> bool {
        let link = self.peers.get(rank as usize).and_then(|peer| peer.link.as_ref());
        let has_room =
            |link: &Link| !link.lacks_announcements || link.offered.len() < self.limits.announcements;
        link.is_none_or(|link| link.takes_messages() && has_room(link))
            && (rank != self.me || self.sent_to_self < self.limits.message)
    }

    /// The peer has pulled or declined one of our announced messages.
    pub(super) fn on_answer(&mut self, rank: u32, number: u32, id: u64, signal: Signal) {
        let Some(link) = self.numbered_link(rank, number) else { return };
        // It may have crossed the peer's close, which has failed the offer already.
        let Some((data, done)) = link.offered.remove(&id) else { return };
        match (signal, done) {
            (Signal::Pull { .. }, done) => link.tell(Signal::Data { id }, &[data], done),
            (Signal::Decline { closing: true, .. }, Some(done)) => {
                drop(data);
                done.fail(&LinkError::Closed);
            }
            (_, done) => drop((data, done)),
        }
        link.close_if_drained();
        self.wake_watchers();
    }
}
