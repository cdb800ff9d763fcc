//! Arrivals, and the receives, peeks and claims that take them.

use std::task::{Poll, Waker};

use fairing_messages::rank::Signal;

use super::links::Phase;
use super::sending::MESSAGE_COST;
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
    /// The link that it came over, which is owed its credit.
    link: u32,
    content: Content,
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
pub struct ReceiveId(usize);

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

pub(super) struct Transfer {
    link: u32,
    len: usize,
    state: TransferState,
    receive: Option<ReceiveId>,
}

enum TransferState {
    Announced,
    /// The link takes the buffer when the data begins to arrive.
    Pulling(Option<Vec<u8>>),
    Arrived(Vec<u8>),
    Failed(LinkError),
}

fn malformed(what: &str) -> LinkError {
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
        let limit = self.limits.unexpected;
        let link = self.numbered_link(source, number).ok_or(LinkError::Cancelled)?;
        link.uncredited += rest.len() + MESSAGE_COST;
        if link.uncredited > limit {
            return Err(malformed("more than its credit"));
        }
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
                link.announced += 1;
                let (len, too_many) = (len as usize, link.announced > limits.announcements);
                let transfer = Transfer { link: number, len, state: TransferState::Announced, receive: None };
                if too_many || len > limits.message || self.transfers.insert((source, id), transfer).is_some()
                {
                    return Err(malformed("an announcement beyond the limits"));
                }
                self.arrive(
                    Label { source, tag },
                    Body { link: number, content: Content::Announced { id, len } },
                );
            }
            Signal::Data { id } => {
                link.pulling =
                    link.pulling.checked_sub(1).ok_or_else(|| malformed("data that nobody asked for"))?;
                link.close_if_drained();
                self.on_data(source, id, payload);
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

    /// Where the data of a pulled message goes. Without a buffer, it has been discarded meanwhile.
    pub fn room_for(&mut self, source: u32, id: u64, len: usize) -> Option<Vec<u8>> {
        let transfer = self.transfers.get_mut(&(source, id))?;
        match &mut transfer.state {
            TransferState::Pulling(buffer) if len == transfer.len => buffer.take(),
            _ => None,
        }
    }

    fn on_data(&mut self, source: u32, id: u64, payload: Option<Vec<u8>>) {
        // An empty message has no payload, and so has not asked for its room.
        let payload = payload.or_else(|| self.room_for(source, id, 0));
        if let Some(Transfer { state: state @ TransferState::Pulling(_), receive, .. }) =
            self.transfers.get_mut(&(source, id))
        {
            *state = payload.map_or_else(
                || TransferState::Failed(malformed("data of another length than it announced")),
                TransferState::Arrived,
            );
            receive.iter().for_each(|id| self.receives[id.0].wake());
        }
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
        self.unexpected.take(filter).map(|(arrival, label, body)| Matched { arrival, label, body })
    }

    /// Makes sure that the filter's source could still send, and that its death would be noticed.
    #[inline]
    pub fn expect(&mut self, filter: Filter) -> Result<(), Error> {
        filter.source().filter(|&source| source != self.me).map_or(Ok(()), |source| self.connect(source))
    }

    /// Receives the oldest matching message at once, if it is here whole and fits.
    #[inline(always)]
    pub fn try_receive(&mut self, filter: Filter, buffer: &mut [u8]) -> Option<Envelope> {
        let (envelope, link) =
            self.unexpected.take_with(filter, |&Label { source, tag }, Body { link, content }| {
                let bytes =
                    Some(content.bytes()).filter(|_| !matches!(content, Content::Announced { .. }))?;
                buffer.get_mut(..bytes.len())?.copy_from_slice(bytes);
                Some((Envelope { source, tag, len: bytes.len() }, *link))
            })?;
        self.credit(envelope.source, link, envelope.len);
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
        if let Content::Announced { id: transfer, .. } = message.body.content {
            self.pull(id, message.label.source, transfer);
        }
        let receive = &mut self.receives[id.0];
        receive.stage = Stage::Matched(message);
        receive.wake();
    }

    fn pull(&mut self, id: ReceiveId, source: u32, transfer_id: u64) {
        let Some(transfer) = self.transfers.get_mut(&(source, transfer_id)) else { return };
        transfer.receive = Some(id);
        let TransferState::Announced = transfer.state else { return };
        // Even for a short buffer all of it is pulled, in case the receive is cancelled after all.
        let receive = &mut self.receives[id.0];
        receive.is_lent = receive.buffer.len() >= transfer.len;
        let buffer =
            if receive.is_lent { std::mem::take(&mut receive.buffer) } else { vec![0; transfer.len] };
        transfer.state = TransferState::Pulling(Some(buffer));
        let number = transfer.link;
        if let Some(link) = self.numbered_link(source, number) {
            (link.announced, link.pulling) = (link.announced - 1, link.pulling + 1);
            link.tell(Signal::Pull { id: transfer_id }, &[], None);
        }
    }

    /// Once this is ready, `id` has been used up.
    #[inline]
    pub fn poll_receive(&mut self, id: ReceiveId, waker: &Waker) -> Poll<Result<Received, Error>> {
        let receive = &mut self.receives[id.0];
        let is_ready = match &receive.stage {
            Stage::Posted(_) => false,
            Stage::Matched(Matched {
                label,
                body: Body { content: Content::Announced { id, .. }, .. },
                ..
            }) => !matches!(
                self.transfers.get(&(label.source, *id)),
                Some(Transfer { state: TransferState::Pulling(_), .. })
            ),
            Stage::Matched(_) | Stage::Failed(_) => true,
        };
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
        if let Content::Announced { id, .. } = message.body.content {
            match self.transfers.remove(&(source, id)).map(|transfer| transfer.state) {
                Some(TransferState::Arrived(data)) if is_lent => buffer = data,
                Some(TransferState::Arrived(data)) => buffer[..fits].copy_from_slice(&data[..fits]),
                Some(TransferState::Failed(cause)) => return Err(Error::Link { rank: source, cause }),
                _ => return Err(Error::Link { rank: source, cause: LinkError::Closed }),
            }
        } else {
            buffer[..fits].copy_from_slice(&message.body.content.bytes()[..fits]);
            self.credit(source, message.body.link, len);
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
                if let Content::Announced { id, .. } = message.body.content {
                    self.transfers
                        .entry((message.label.source, id))
                        .and_modify(|transfer| transfer.receive = None);
                }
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

    pub fn discard(&mut self, Matched { label, body, .. }: Matched) {
        let Content::Announced { id, .. } = body.content else {
            return self.credit(label.source, body.link, body.content.len());
        };
        if let Some(Transfer { state: TransferState::Announced, .. }) =
            self.transfers.remove(&(label.source, id))
        {
            self.decline(label.source, body.link, id, false);
        }
    }

    fn decline(&mut self, source: u32, number: u32, id: u64, closing: bool) {
        if let Some(link) = self.numbered_link(source, number) {
            link.announced -= 1;
            link.tell(Signal::Decline { id, closing }, &[], None);
        }
    }

    #[inline]
    fn credit(&mut self, source: u32, number: u32, len: usize) {
        if source == self.me {
            self.sent_to_self -= len + MESSAGE_COST;
            return self.wake_watchers();
        }
        let lump = self.limits.unexpected / 8;
        let Some(link) = self.numbered_link(source, number) else { return };
        link.taken += len + MESSAGE_COST;
        if link.taken >= lump {
            let bytes = std::mem::take(&mut link.taken);
            link.uncredited -= bytes;
            link.tell(Signal::Credit { bytes: bytes as u64 }, &[], None);
        }
    }

    /// For a close: the sender gets an error for each, and they leave the queue.
    pub(super) fn decline_unmatched(&mut self, source: u32) {
        let unmatched = self.transfers.extract_if(|&(from, _), transfer| {
            from == source && matches!(transfer.state, TransferState::Announced)
        });
        for ((_, id), transfer) in unmatched.collect::<Vec<_>>() {
            self.decline(source, transfer.link, id, true);
        }
        self.forget_announcements(source);
    }

    /// A message that was announced and never pulled is not one that arrived, so it leaves the queue.
    pub(super) fn fail_transfers(&mut self, source: u32, number: u32, cause: &LinkError) {
        let before = self.transfers.len();
        self.transfers.retain(|&(from, _), transfer| {
            if (from, transfer.link) != (source, number)
                || matches!(transfer.state, TransferState::Arrived(_))
            {
                return true;
            }
            transfer.state = TransferState::Failed(cause.clone());
            transfer.receive.inspect(|id| self.receives[id.0].wake()).is_some()
        });
        if self.transfers.len() < before {
            self.forget_announcements(source);
        }
    }

    fn forget_announcements(&mut self, source: u32) {
        self.unexpected.retain(|label, body| match body.content {
            Content::Announced { id, .. } if label.source == source => {
                self.transfers.contains_key(&(source, id))
            }
            _ => true,
        });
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
    #[inline]
    fn wake(&self) {
        self.waker.iter().for_each(Waker::wake_by_ref);
    }
}
