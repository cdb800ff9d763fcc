//! Arrivals, and the receives, peeks and claims that take them.

use std::task::{Poll, Waker};

use fairing_messages::rank::Signal;

use super::links::Phase;
use super::sending::MESSAGE_COST;
use super::transfers::{Taker, TransferKey};
use super::{Error, Interface};
use crate::endpoint::LinkError;
use crate::endpoint::matching::{Filter, Label};

const INLINE: usize = 16;

/// What is known of a message before it is received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub source: u32,
    pub tag: u64,
    pub len: usize,
}

/// A message, in the buffer that was given for it. The buffer keeps its size, ready for the next.
#[derive(Clone, PartialEq, Eq)]
pub struct Received {
    pub source: u32,
    pub tag: u64,
    pub len: usize,
    pub buffer: Vec<u8>,
}

impl Received {
    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.buffer[..self.len.min(self.buffer.len())]
    }
}

impl std::fmt::Debug for Received {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Received")
            .field("source", &self.source)
            .field("tag", &self.tag)
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}

pub(super) struct Body {
    /// The link that it came over.
    link: u32,
    content: Content,
}

impl Body {
    #[inline]
    pub(super) fn transfer(&self) -> Option<TransferKey> {
        if let Content::Announced { id, .. } = self.content { Some((self.link, id)) } else { None }
    }
}

enum Content {
    Inline(usize, [u8; INLINE]),
    Heap(Box<[u8]>),
    Announced { id: u64, len: usize },
}

impl Content {
    /// A short message is put together in registers. Copying it piecemeal and then moving it as a
    /// whole would stall the processor for longer than all the rest of its arrival takes.
    #[inline]
    fn of(bytes: &[u8]) -> Self {
        let word = |bytes: &[u8; 8]| u128::from(u64::from_le_bytes(*bytes));
        let packed = match bytes.first_chunk().zip(bytes.last_chunk()) {
            _ if bytes.len() > INLINE => return Self::Heap(bytes.into()),
            Some((first, last)) => word(first) | word(last) << (8 * (bytes.len() - 8)),
            None => bytes.iter().rev().fold(0, |packed, &byte| packed << 8 | u128::from(byte)),
        };
        Self::Inline(bytes.len(), packed.to_le_bytes())
    }

    /// Nothing, for a message that is still at its sender.
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..*len],
            Self::Heap(bytes) => bytes,
            Self::Announced { .. } => &[],
        }
    }

    #[inline]
    fn len(&self) -> usize {
        if let Self::Announced { len, .. } = self { *len } else { self.bytes().len() }
    }
}

/// A message that is out of the unexpected queue. It must be received or discarded.
pub struct Matched {
    arrival: u64,
    label: Label,
    body: Body,
}

impl Matched {
    pub fn envelope(&self) -> Envelope {
        Envelope { source: self.label.source, tag: self.label.tag, len: self.body.content.len() }
    }
}

#[derive(Clone, Copy)]
pub struct ReceiveId(pub(super) usize);

pub(super) struct Receive {
    stage: Stage,
    buffer: Vec<u8>,
    /// The buffer is with the message's transfer.
    is_lent: bool,
    waker: Option<Waker>,
}

enum Stage {
    Posted(u64),
    /// The message is copied out only when the receive completes, so that a cancel can put it back.
    Matched(Matched),
    Failed(Error),
}

pub(super) fn malformed(what: &str) -> LinkError {
    LinkError::Malformed(format!("the other side sent {what}"))
}

impl Interface {
    /// `rest` follows the signal in the head, and `payload` is the buffer from [`Self::room_for`].
    #[inline(always)]
    pub fn on_signal(
        &mut self,
        source: u32,
        number: u32,
        signal: Signal,
        rest: &[u8],
        payload: Option<Vec<u8>>,
    ) -> Result<(), LinkError> {
        let Signal::Eager { tag } = signal else {
            return self.on_other_signal(source, number, signal, payload);
        };
        // After a broken link, a sender may use a whole credit before it hears what is still waiting.
        let limit = 2 * self.limits.unexpected;
        let link = self.numbered_link(source, number).ok_or(LinkError::Cancelled)?;
        link.uncredited += rest.len() + MESSAGE_COST;
        if link.uncredited > limit {
            return Err(malformed("more than its credit"));
        }
        self.peers[source as usize].waiting += rest.len() + MESSAGE_COST;
        self.arrive_whole(Label { source, tag }, number, rest);
        Ok(())
    }

    fn on_other_signal(
        &mut self,
        source: u32,
        number: u32,
        signal: Signal,
        payload: Option<Vec<u8>>,
    ) -> Result<(), LinkError> {
        let limits = self.limits;
        let link = self.numbered_link(source, number).ok_or(LinkError::Cancelled)?;
        match signal {
            Signal::Eager { .. } => {}
            Signal::Announce { id, .. } if link.phase != Phase::Open => {
                link.tell(Signal::Decline { id, closing: true }, &[], None)
            }
            Signal::Announce { tag, id, len } => {
                self.on_announced(source, (number, id), len as usize)?;
                self.arrive(
                    Label { source, tag },
                    Body { link: number, content: Content::Announced { id, len: len as usize } },
                );
            }
            Signal::Data { id } => self.on_data(source, (number, id), payload)?,
            Signal::Farewell => link.is_settled = true,
            Signal::Opening { credit } => {
                let debt = limits.unexpected.saturating_sub(credit as usize);
                link.credit = (link.credit + std::mem::take(&mut link.assumed_debt))
                    .saturating_sub(debt)
                    .min(limits.unexpected);
            }
            Signal::Pull { id } | Signal::Decline { id, .. } => self.on_answer(source, number, id, signal),
            Signal::Credit { bytes } => {
                link.credit = link.credit.saturating_add(bytes as usize).min(limits.unexpected)
            }
            Signal::Close { leaving } => self.on_close(source, number, leaving),
            Signal::Closed => self.on_closed(source, number),
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn arrive_whole(&mut self, label: Label, link: u32, bytes: &[u8]) {
        self.arrive(label, Body { link, content: Content::of(bytes) });
    }

    #[inline(always)]
    fn arrive(&mut self, label: Label, body: Body) {
        self.arrivals += 1;
        match self.posted.take(label) {
            Some(receive) => self.pair(receive, Matched { arrival: self.arrivals, label, body }),
            None => {
                self.unexpected.push(self.arrivals, label, body);
                self.wake_watchers();
            }
        }
    }

    pub fn peek(&mut self, filter: Filter) -> Option<Envelope> {
        self.unexpected.peek(filter).map(|(label, body)| Envelope {
            source: label.source,
            tag: label.tag,
            len: body.content.len(),
        })
    }

    #[inline]
    pub fn claim(&mut self, filter: Filter) -> Option<Matched> {
        let (arrival, label, body) = self.unexpected.take(filter)?;
        body.transfer().into_iter().for_each(|key| self.set_taker(key, Taker::Claim));
        Some(Matched { arrival, label, body })
    }

    /// Makes sure that the filter's source could still send, and that its death would be noticed.
    #[inline]
    pub fn expect(&mut self, filter: Filter) -> Result<(), Error> {
        filter.source().filter(|&source| source != self.me).map_or(Ok(()), |source| self.connect(source))
    }

    /// Receives the oldest matching message at once, if it is here whole and fits.
    #[inline(always)]
    pub fn try_receive(&mut self, filter: Filter, buffer: &mut [u8]) -> Option<Envelope> {
        let envelope =
            self.unexpected.take_with(filter, |&Label { source, tag }, Body { content, .. }| {
                let bytes =
                    Some(content.bytes()).filter(|_| !matches!(content, Content::Announced { .. }))?;
                buffer.get_mut(..bytes.len())?.copy_from_slice(bytes);
                Some(Envelope { source, tag, len: bytes.len() })
            })?;
        self.credit(envelope.source, envelope.len);
        Some(envelope)
    }

    #[inline]
    pub fn receive(&mut self, filter: Filter, buffer: Vec<u8>) -> ReceiveId {
        if let Some(message) = self.claim(filter) {
            return self.receive_claimed(message, buffer);
        }
        let stage = match self.expect(filter) {
            Ok(()) => Stage::Posted(self.posted.post(filter, ReceiveId(self.receives.vacant_key()))),
            Err(error) => Stage::Failed(error),
        };
        ReceiveId(self.receives.insert(Receive { stage, buffer, is_lent: false, waker: None }))
    }

    #[inline]
    pub fn receive_claimed(&mut self, message: Matched, buffer: Vec<u8>) -> ReceiveId {
        let id = ReceiveId(self.receives.insert(Receive {
            stage: Stage::Posted(0),
            buffer,
            is_lent: false,
            waker: None,
        }));
        self.pair(id, message);
        id
    }

    #[inline]
    fn pair(&mut self, id: ReceiveId, message: Matched) {
        if let Some(key) = message.body.transfer() {
            self.set_taker(key, Taker::Receive(id));
            self.pull(message.label.source, key);
        }
        let receive = &mut self.receives[id.0];
        receive.stage = Stage::Matched(message);
        receive.wake();
    }

    /// Once this is ready, `id` has been used up.
    #[inline]
    pub fn poll_receive(&mut self, id: ReceiveId, waker: &Waker) -> Poll<Result<Received, Error>> {
        let is_ready = match &self.receives[id.0].stage {
            Stage::Posted(_) => false,
            Stage::Matched(message) => message.body.transfer().is_none_or(|key| !self.is_pulling(key)),
            Stage::Failed(_) => true,
        };
        let receive = &mut self.receives[id.0];
        if !is_ready {
            if !receive.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
                receive.waker = Some(waker.clone());
            }
            return Poll::Pending;
        }
        let Receive { stage, buffer, is_lent, .. } = self.receives.remove(id.0);
        Poll::Ready(match stage {
            Stage::Matched(message) => self.complete(message, buffer, is_lent),
            Stage::Failed(error) => Err(error),
            Stage::Posted(_) => unreachable!("a posted receive is not ready"),
        })
    }

    #[inline]
    fn complete(&mut self, message: Matched, mut buffer: Vec<u8>, is_lent: bool) -> Result<Received, Error> {
        let Envelope { source, tag, len } = message.envelope();
        let fits = len.min(buffer.len());
        if let Some(key) = message.body.transfer() {
            match self.take_transfer(key).map_err(|cause| Error::Link { rank: source, cause })? {
                data if is_lent => buffer = data,
                data => buffer[..fits].copy_from_slice(&data[..fits]),
            }
        } else {
            buffer[..fits].copy_from_slice(&message.body.content.bytes()[..fits]);
            self.credit(source, len);
        }
        let received = Received { source, tag, len, buffer };
        if len <= received.buffer.len() { Ok(received) } else { Err(Error::Truncated(received)) }
    }

    /// A message that the receive had matched goes back to where it was. Returns the buffer, unless a
    /// large message is already on its way into it.
    pub fn cancel(&mut self, id: ReceiveId) -> Option<Vec<u8>> {
        let Receive { stage, buffer, is_lent, .. } = self.receives.remove(id.0);
        match stage {
            Stage::Posted(number) => _ = self.posted.cancel(number),
            Stage::Matched(message) => {
                message.body.transfer().into_iter().for_each(|key| self.set_taker(key, Taker::Nobody));
                match self.posted.take(message.label) {
                    Some(next) => self.pair(next, message),
                    None => self.unexpected.put_back(message.arrival, message.label, message.body),
                }
                self.wake_watchers();
            }
            Stage::Failed(_) => {}
        }
        (!is_lent).then_some(buffer)
    }

    /// Says whether its sender is waiting to hear of this.
    pub fn discard(&mut self, message: Matched) -> bool {
        match message.body.transfer() {
            Some(key) => self.drop_transfer(message.label.source, key),
            None => self.credit(message.label.source, message.body.content.len()),
        }
        message.body.transfer().is_some()
    }

    #[inline]
    fn credit(&mut self, source: u32, len: usize) {
        if source == self.me {
            self.sent_to_self -= len + MESSAGE_COST;
            return self.wake_watchers();
        }
        let peer = &mut self.peers[source as usize];
        peer.waiting -= len + MESSAGE_COST;
        // A link that has yet to be attached opens with all the credit that there is by then.
        let Some(link) = peer.link.as_mut().filter(|link| link.is_attached) else { return };
        link.taken += len + MESSAGE_COST;
        if link.taken >= self.limits.unexpected / 8 {
            let bytes = std::mem::take(&mut link.taken);
            link.uncredited = link.uncredited.saturating_sub(bytes);
            link.tell(Signal::Credit { bytes: bytes as u64 }, &[], None);
        }
    }

    pub(super) fn fail_posted(&mut self, rank: u32, cause: &LinkError) {
        let waiting: Vec<u64> = self
            .posted
            .filters()
            .filter(|(_, filter)| filter.source() == Some(rank))
            .map(|(number, _)| number)
            .collect();
        for id in waiting.into_iter().filter_map(|number| self.posted.cancel(number)) {
            self.receives[id.0].stage = Stage::Failed(Error::Link { rank, cause: cause.clone() });
            self.receives[id.0].wake();
        }
    }
}

impl Receive {
    /// Even for a short buffer all of a message is pulled, in case the receive is cancelled after all.
    pub(super) fn lend(&mut self, len: usize) -> Vec<u8> {
        self.is_lent = self.buffer.len() >= len;
        if self.is_lent { std::mem::take(&mut self.buffer) } else { vec![0; len] }
    }

    #[inline]
    pub(super) fn wake(&self) {
        self.waker.iter().for_each(Waker::wake_by_ref);
    }
}
