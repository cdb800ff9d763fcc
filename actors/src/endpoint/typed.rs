//! The inbox of an agent's links: typed messages, with payloads in pooled buffers.

use std::task::{Context, Poll, Waker};

use actix::Recipient;
use bytes::Bytes;
use fairing_messages::codec;
use fairing_messages::frame::{HandlerId, Lane, MessageHeader};
use serde::de::DeserializeOwned;

use super::{Arrival, Inbox, LinkError, Receipt, Room};
use crate::pool::{Buffer, NoBuffer, PoolMessage, Stock};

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
    pub recipients: R,
    /// One per lane, so that a lane that waits for a buffer keeps its place.
    stocks: [Stock; 2],
    pub(super) pump: Waker,
}

impl<R> TypedInbox<R> {
    pub fn new(recipients: R, pool: &Recipient<PoolMessage>) -> Self {
        Self { recipients, stocks: [(); 2].map(|()| Stock::new(pool.clone())), pump: Waker::noop().clone() }
    }

    pub(super) fn has_stock(&self) -> bool {
        !self.stocks.iter().all(Stock::is_empty)
    }

    pub(super) fn release_stock(&mut self) {
        self.stocks.iter_mut().for_each(Stock::release);
    }
}

impl<R: Recipients> Inbox for TypedInbox<R> {
    fn room(&mut self, lane: Lane, header: MessageHeader, _head: &[u8]) -> Room {
        let cx = &mut Context::from_waker(&self.pump);
        match self.stocks[lane as usize].poll_take(cx, header.account, header.payload) {
            Poll::Ready(buffer) => Room::Buffer(buffer.unwrap_or_default()),
            Poll::Pending => Room::Later,
        }
    }

    fn deliver(&mut self, mut arrival: Arrival<'_>) -> Result<(), LinkError> {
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
