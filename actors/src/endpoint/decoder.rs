//! The receiving half of a link: frames in, messages out. Every length is checked before it is used.

use std::io::{self, Read};
use std::sync::Arc;
use std::task::Waker;

use fairing_messages::frame::{self, FrameError, FrameHeader, Lane, MessageHeader, PREAMBLE_LEN, WINDOW};

use super::credit::{Owed, Receipt};
use super::{LinkError, Outbox, lock};
use crate::pool::Buffer;

/// The read buffer grows between these sizes, so a quiet link costs little.
const BUFFER_SIZES: (usize, usize) = (2 << 10, 64 << 10);
/// From this size on, a payload is read straight into its own buffer.
const DIRECT_FROM: usize = 8 << 10;

/// Where a payload goes.
pub enum Room {
    /// What does not fit is dropped.
    Buffer(Buffer),
    /// Ask again when the pump next runs. Meanwhile this lane stands still, and the other goes on.
    Later,
}

pub struct Arrival<'a> {
    pub header: MessageHeader,
    pub head: &'a [u8],
    /// Shorter than the header says, if its buffer was.
    pub payload: Option<Buffer>,
    pub(super) lane: Lane,
    owed: &'a Arc<Owed>,
}

impl Arrival<'_> {
    /// For a message that is passed on and not dealt with here.
    pub fn receipt(&self) -> Receipt {
        Receipt::new(self.owed, self.lane, MessageHeader::LEN + self.header.head + self.header.payload)
    }
}

/// Takes a link's messages as they arrive.
pub trait Inbox {
    /// A message has begun that may be slow to come. An error ends the link.
    fn expect(&mut self, _: Lane, _: MessageHeader) -> Result<(), LinkError> {
        Ok(())
    }

    fn room(&mut self, lane: Lane, header: MessageHeader, head: &[u8]) -> Room;

    /// No more bytes will come, so room for those that wait must be found however it can.
    fn on_end_of_stream(&mut self) {}

    /// An error ends the link.
    fn deliver(&mut self, arrival: Arrival<'_>) -> Result<(), LinkError>;
}

pub struct Decoder {
    /// The other half of the link, which receives and returns the credit.
    outbox: Outbox,
    owed: Arc<Owed>,
    buffer: Vec<u8>,
    /// The start of a frame header, at the front of `buffer`.
    kept: usize,
    greeted: bool,
    /// What is left of the current chunk.
    chunk: (Lane, usize),
    lanes: [Assembly; 2],
}

/// One lane's message in the making.
struct Assembly {
    lane: Lane,
    allowance: usize,
    /// The header and head so far.
    front: Vec<u8>,
    header: Option<MessageHeader>,
    /// The payload's buffer, and how much of the payload has come.
    payload: Option<(Buffer, usize)>,
    /// What has come while there was no room. The sender's credit bounds it.
    stalled: Option<Vec<u8>>,
}

impl Decoder {
    pub fn new(outbox: Outbox) -> Self {
        let assembly = |lane| Assembly {
            lane,
            allowance: WINDOW,
            front: Vec::new(),
            header: None,
            payload: None,
            stalled: None,
        };
        Self {
            outbox,
            owed: Arc::default(),
            buffer: vec![0; BUFFER_SIZES.0],
            kept: 0,
            greeted: false,
            chunk: (Lane::Control, 0),
            lanes: [Lane::Control, Lane::Bulk].map(assembly),
        }
    }

    pub(super) fn wake_on_credit(&self, pump: &Waker) {
        *lock(&self.owed.pump) = Some(pump.clone());
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.lanes.iter().any(|assembly| assembly.stalled.is_some())
    }

    /// Reads once, and delivers what that completes. Returns the bytes read: none if `source` would block.
    #[inline]
    pub fn read_from(
        &mut self,
        source: &mut (impl Read + ?Sized),
        inbox: &mut impl Inbox,
    ) -> Result<usize, LinkError> {
        let (lane, left) = self.chunk;
        let assembly = &mut self.lanes[lane as usize];
        let unfilled = assembly.unfilled();
        let wanted = unfilled.len();
        if wanted.min(left) >= DIRECT_FROM {
            let count = read(source, &mut unfilled[..wanted.min(left)])?;
            self.chunk.1 -= count;
            self.owed.add(lane, count as isize);
            assembly.filled(count, &self.owed, inbox)?;
            return Ok(count);
        }
        // In the middle of a large payload, read only up to where a direct read can take over.
        let limit = if wanted >= 4 * DIRECT_FROM { left + FrameHeader::LEN } else { usize::MAX };
        let limit = limit.min(self.buffer.len());
        let count = read(source, &mut self.buffer[self.kept..limit])?;
        if count > 0 {
            self.decode(self.kept + count, inbox)?;
        }
        Ok(count)
    }

    /// Retries stalled lanes, and returns the credit that is due.
    #[inline]
    pub fn resume(&mut self, inbox: &mut impl Inbox) -> Result<(), LinkError> {
        for assembly in &mut self.lanes {
            if let Some(backlog) = assembly.stalled.take() {
                assembly.take(&backlog, &self.owed, inbox)?;
            }
            if let Some(bytes) = self.owed.take_lump(assembly.lane) {
                assembly.allowance += bytes;
                self.outbox.send_frame(FrameHeader::Credit(assembly.lane, bytes));
            }
        }
        Ok(())
    }

    fn decode(&mut self, end: usize, inbox: &mut impl Inbox) -> Result<(), LinkError> {
        let mut bytes = &self.buffer[..end];
        if !self.greeted
            && let Some((preamble, rest)) = bytes.split_first_chunk::<PREAMBLE_LEN>()
        {
            frame::check_preamble(*preamble)?;
            (self.greeted, bytes) = (true, rest);
        }
        while self.greeted && !bytes.is_empty() {
            if let (lane, left @ 1..) = self.chunk {
                let (part, rest) = bytes.split_at(left.min(bytes.len()));
                (self.chunk.1, bytes) = (left - part.len(), rest);
                self.lanes[lane as usize].take(part, &self.owed, inbox)?;
                continue;
            }
            let Some((header, rest)) = bytes.split_first_chunk() else { break };
            bytes = rest;
            match FrameHeader::parse(*header)? {
                FrameHeader::Chunk(lane, size) => {
                    let allowance = &mut self.lanes[lane as usize].allowance;
                    *allowance = allowance.checked_sub(size).ok_or(FrameError::Credit)?;
                    self.chunk = (lane, size);
                }
                FrameHeader::Credit(lane, size) => self.outbox.add_credit(lane, size)?,
            }
        }
        self.kept = bytes.len();
        if self.kept > 0 {
            self.buffer.copy_within(end - self.kept..end, 0);
        }
        if end == self.buffer.len() {
            self.buffer.resize((4 * end).min(BUFFER_SIZES.1), 0);
        }
        Ok(())
    }
}

#[inline]
fn read(source: &mut (impl Read + ?Sized), into: &mut [u8]) -> Result<usize, LinkError> {
    match source.read(into) {
        Ok(0) => Err(LinkError::PeerGone),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
        other => Ok(other?),
    }
}

impl Assembly {
    /// Takes the next bytes of the lane's stream.
    fn take(&mut self, offered: &[u8], owed: &Arc<Owed>, inbox: &mut impl Inbox) -> Result<(), LinkError> {
        if let Some(backlog) = &mut self.stalled {
            backlog.extend_from_slice(offered);
            return Ok(());
        }
        let mut bytes = offered;
        loop {
            if self.front.is_empty() {
                bytes = self.deliver_in_place(bytes, owed, inbox)?;
            }
            let Some(header) = self.fill_front(&mut bytes, inbox)? else { break };
            if self.payload.is_none() && header.payload > 0 {
                let Room::Buffer(mut buffer) =
                    inbox.room(self.lane, header, &self.front[MessageHeader::LEN..])
                else {
                    self.stalled = Some(bytes.to_vec());
                    break;
                };
                buffer.truncate(header.payload);
                self.payload = Some((buffer, 0));
            }
            let missing = header.payload - self.payload.as_ref().map_or(0, |(_, have)| *have);
            let (part, rest) = bytes.split_at(missing.min(bytes.len()));
            let unfilled = self.unfilled();
            let fits = part.len().min(unfilled.len());
            unfilled[..fits].copy_from_slice(&part[..fits]);
            self.filled(part.len(), owed, inbox)?;
            bytes = rest;
            if bytes.is_empty() {
                break;
            }
        }
        owed.add(self.lane, (offered.len() - bytes.len()) as isize);
        Ok(())
    }

    /// Delivers whole messages without a payload from where they lie, and returns the rest.
    #[inline]
    fn deliver_in_place<'a>(
        &self,
        mut bytes: &'a [u8],
        owed: &Arc<Owed>,
        inbox: &mut impl Inbox,
    ) -> Result<&'a [u8], LinkError> {
        while let Some((header, rest)) = bytes.split_first_chunk()
            && let header @ MessageHeader { payload: 0, .. } = MessageHeader::parse(header)?
            && let Some((head, rest)) = rest.split_at_checked(header.head)
        {
            inbox.deliver(Arrival { header, head, payload: None, lane: self.lane, owed })?;
            bytes = rest;
        }
        Ok(bytes)
    }

    /// Returns the header once it and the head are whole. The head grows only as its bytes come.
    #[inline]
    fn fill_front(
        &mut self,
        bytes: &mut &[u8],
        inbox: &mut impl Inbox,
    ) -> Result<Option<MessageHeader>, LinkError> {
        loop {
            let missing = MessageHeader::LEN + self.header.map_or(0, |header| header.head) - self.front.len();
            let (part, rest) = bytes.split_at(missing.min(bytes.len()));
            self.front.extend_from_slice(part);
            *bytes = rest;
            match (self.header, self.front.first_chunk()) {
                (None, Some(header)) => {
                    inbox.expect(self.lane, *self.header.insert(MessageHeader::parse(header)?))?
                }
                (header, _) => return Ok(header.filter(|_| part.len() == missing)),
            }
        }
    }

    #[inline]
    fn unfilled(&mut self) -> &mut [u8] {
        self.payload.as_mut().and_then(|(buffer, have)| buffer.get_mut(*have..)).unwrap_or_default()
    }

    /// Counts payload bytes, and delivers the message after the last of them.
    fn filled(&mut self, count: usize, owed: &Arc<Owed>, inbox: &mut impl Inbox) -> Result<(), LinkError> {
        let have = self.payload.as_mut().map_or(0, |(_, have)| {
            *have += count;
            *have
        });
        let Some(header) = self.header.take_if(|header| header.payload == have) else { return Ok(()) };
        let payload = self.payload.take().map(|(buffer, _)| buffer);
        inbox.deliver(Arrival {
            header,
            head: &self.front[MessageHeader::LEN..],
            payload,
            lane: self.lane,
            owed,
        })?;
        self.front.clear();
        self.front.shrink_to(BUFFER_SIZES.1);
        Ok(())
    }
}
