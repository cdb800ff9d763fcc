//! Where a rank's endpoints deliver: to the interface, or to the user's handlers.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use fairing_actors::endpoint::{Arrival, Inbox, LinkError, Owner, Room, Stocks};
use fairing_actors::pool::Buffer;
use fairing_messages::frame::{Lane, MessageHeader};
use fairing_messages::rank::{Signal, USER_HANDLERS};

use super::{Rank, Shared};

/// An active message, as its handler gets it.
pub struct Active<'a> {
    pub source: u32,
    pub header: &'a [u8],
    /// The sender's buffers, end to end. It is on loan from the pool until the last clone is dropped.
    pub payload: Bytes,
}

pub(super) type Handler = Rc<RefCell<dyn FnMut(&Rank, Active<'_>)>>;

pub(super) struct PeerInbox {
    pub shared: Weak<Shared>,
    pub peer: u32,
    pub link: u32,
    pub stocks: Stocks,
    pub has_ended: bool,
}

impl Inbox for PeerInbox {
    fn room(&mut self, lane: Lane, header: MessageHeader, head: &[u8]) -> Room {
        let Some(shared) = self.shared.upgrade() else { return Room::Buffer(Buffer::default()) };
        let mut interface = shared.interface.borrow_mut();
        if let Some((Signal::Data { id }, _)) = Signal::parse(header.handler, head) {
            return Room::Buffer(
                interface.room_for(self.link, id, header.payload).unwrap_or_default().into(),
            );
        }
        if header.handler.0 >= USER_HANDLERS || header.payload > interface.limits().active_payload {
            return Room::Buffer(Buffer::default());
        }
        if self.has_ended {
            return Room::Buffer(vec![0; header.payload].into());
        }
        // Nothing is dropped: if the handlers are holding every buffer, the link waits for them.
        std::iter::from_fn(|| self.stocks.take(lane, header))
            .find_map(Result::ok)
            .map_or(Room::Later, Room::Buffer)
    }

    fn on_end_of_stream(&mut self) {
        self.has_ended = true;
    }

    #[inline(always)]
    fn deliver(&mut self, Arrival { header, head, payload, .. }: Arrival<'_>) -> Result<(), LinkError> {
        let shared = self.shared.upgrade().ok_or(LinkError::Cancelled)?;
        shared.progress.on_arrival(&shared, self.peer);
        let payload = payload.filter(|buffer| buffer.len() == header.payload);
        if let Some((signal, rest)) = Signal::parse(header.handler, head) {
            return shared.interface.borrow_mut().on_signal(
                self.peer,
                self.link,
                signal,
                rest,
                payload.map(Buffer::into_vec),
            );
        }
        if header.handler.0 >= USER_HANDLERS || payload.is_none() && header.payload > 0 {
            return Err(LinkError::Malformed(
                "the other side sent a message that is not part of the protocol".into(),
            ));
        }
        if shared.link_number(self.peer) != Some(self.link) {
            return Err(LinkError::Cancelled);
        }
        let payload = payload.map(Buffer::freeze).unwrap_or_default();
        handle(Rank(shared), header.handler.0, Active { source: self.peer, header: head, payload });
        Ok(())
    }
}

impl Owner for PeerInbox {
    fn stocks(&mut self) -> &mut Stocks {
        &mut self.stocks
    }

    fn closed(&mut self, reason: &LinkError) {
        if let Some(shared) = self.shared.upgrade() {
            shared.connections.forget_endpoint(self.peer, self.link);
            shared.with_interface(|interface| interface.on_link_ended(self.peer, self.link, reason));
        }
    }
}

fn handle(rank: Rank, id: u8, message: Active<'_>) {
    let handler = rank.0.handlers.borrow()[usize::from(id)].clone();
    match handler {
        Some(handler) => handler.borrow_mut()(&rank, message),
        None => rank.0.unhandled.update(|count| count + 1),
    }
}
