//! The inbox of an agent's links: typed messages, with payloads in pooled buffers.

use actix::Recipient;
use bytes::Bytes;
use fairing_messages::codec;
use fairing_messages::frame::{HandlerId, Lane, MessageHeader};
use serde::de::DeserializeOwned;

use super::allowance::Claim;
use super::{Allowance, Arrival, Inbox, LinkError, Owner, Receipt, Room, Stocks};
use crate::pool::{Buffer, NoBuffer, PoolMessage};

/// A message that has arrived.
pub struct Delivery<M> {
    pub message: M,
    pub payload: Result<Bytes, NoBuffer>,
    /// Absent when the message did not cross a link.
    pub receipt: Option<Receipt>,
}

impl<M> Delivery<M> {
    /// Parts the message from what came with it.
    pub fn split(self) -> (M, Delivery<()>) {
        (self.message, Delivery { message: (), payload: self.payload, receipt: self.receipt })
    }

    pub fn with<N>(self, message: N) -> Delivery<N> {
        Delivery { message, payload: self.payload, receipt: self.receipt }
    }
}

/// Knows which actor each message of a link is for.
pub trait Recipients: Unpin + 'static {
    type Message: DeserializeOwned;

    fn deliver(&mut self, delivery: Delivery<Self::Message>);

    /// Called once, after the last delivery, however the link ended.
    fn closed(&mut self, reason: &LinkError);
}

pub struct TypedInbox<R> {
    recipients: R,
    stocks: Stocks,
    allowance: Option<Allowance>,
    /// For each lane's message in the making.
    claims: [Option<Claim>; 2],
}

impl<R> TypedInbox<R> {
    pub fn new(recipients: R, pool: &Recipient<PoolMessage>) -> Self {
        Self { recipients, stocks: Stocks::new(pool), allowance: None, claims: Default::default() }
    }

    /// For a sender that is not trusted.
    pub fn within(self, allowance: Allowance) -> Self {
        Self { allowance: Some(allowance), ..self }
    }
}

impl<R: Recipients> Owner for TypedInbox<R> {
    fn stocks(&mut self) -> &mut Stocks {
        &mut self.stocks
    }

    fn closed(&mut self, reason: &LinkError) {
        self.recipients.closed(reason);
    }
}

impl<R: Recipients> Inbox for TypedInbox<R> {
    fn expect(&mut self, lane: Lane, header: MessageHeader) -> Result<(), LinkError> {
        self.claims[lane as usize] =
            self.allowance.as_ref().map(|allowance| allowance.claim(header)).transpose()?;
        Ok(())
    }

    fn room(&mut self, lane: Lane, header: MessageHeader, _head: &[u8]) -> Room {
        self.stocks.take(lane, header).map_or(Room::Later, |buffer| Room::Buffer(buffer.unwrap_or_default()))
    }

    fn deliver(&mut self, mut arrival: Arrival<'_>) -> Result<(), LinkError> {
        self.claims[arrival.lane as usize] = None;
        if arrival.header.handler != HandlerId::TYPED {
            metrics::counter!("fairing_endpoint_unknown_handler_total").increment(1);
            return Ok(());
        }
        let message = codec::decode(arrival.head).map_err(|error| LinkError::Malformed(error.to_string()))?;
        let payload = arrival.payload.take().map(Buffer::freeze).unwrap_or_default();
        let payload = if payload.len() == arrival.header.payload { Ok(payload) } else { Err(NoBuffer) };
        self.recipients.deliver(Delivery { message, payload, receipt: Some(arrival.receipt()) });
        Ok(())
    }
}
