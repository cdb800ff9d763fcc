//! The receiving side of a rendezvous, from the announcement until the data is handed over.

use fairing_messages::rank::Signal;

use super::Interface;
use super::receiving::{ReceiveId, malformed};
use crate::endpoint::LinkError;

/// The link, and the sender's id for the message. An id alone may come again over a later link.
pub(super) type TransferKey = (u32, u64);

#[derive(Clone, Copy)]
pub(super) enum Taker {
    Nobody,
    Claim,
    Receive(ReceiveId),
}

pub(super) struct Transfer {
    len: usize,
    state: State,
    taker: Taker,
}

enum State {
    Announced,
    /// The link takes the buffer when the data begins to arrive.
    Pulling(Option<Vec<u8>>),
    Arrived(Vec<u8>),
    Failed(LinkError),
}

impl Interface {
    pub(super) fn on_announced(
        &mut self,
        source: u32,
        key: TransferKey,
        len: usize,
    ) -> Result<(), LinkError> {
        let (limits, is_new) = (self.limits, !self.transfers.contains_key(&key));
        let link = self.numbered_link(source, key.0).ok_or(LinkError::Cancelled)?;
        if !is_new || link.announced >= limits.announcements || len > limits.message {
            return Err(malformed("an announcement beyond the limits"));
        }
        link.announced += 1;
        self.transfers.insert(key, Transfer { len, state: State::Announced, taker: Taker::Nobody });
        Ok(())
    }

    pub(super) fn set_taker(&mut self, key: TransferKey, taker: Taker) {
        self.transfers.entry(key).and_modify(|transfer| transfer.taker = taker);
    }

    /// Asks for the data, unless that has been done.
    pub(super) fn pull(&mut self, source: u32, key: TransferKey) {
        let Some(Transfer { len, state: state @ State::Announced, taker }) = self.transfers.get_mut(&key)
        else {
            return;
        };
        *state = State::Pulling(Some(if let Taker::Receive(id) = taker {
            self.receives[id.0].lend(*len)
        } else {
            vec![0; *len]
        }));
        if let Some(link) = self.numbered_link(source, key.0) {
            (link.announced, link.pulling) = (link.announced - 1, link.pulling + 1);
            link.tell(Signal::Pull { id: key.1 }, &[], None);
        }
    }

    /// Where the data of a pulled message goes. Without a buffer, it has been discarded meanwhile.
    pub fn room_for(&mut self, link: u32, id: u64, len: usize) -> Option<Vec<u8>> {
        let transfer = self.transfers.get_mut(&(link, id))?;
        match &mut transfer.state {
            State::Pulling(buffer) if len == transfer.len => buffer.take(),
            _ => None,
        }
    }

    pub(super) fn on_data(
        &mut self,
        source: u32,
        key: TransferKey,
        payload: Option<Vec<u8>>,
    ) -> Result<(), LinkError> {
        let link = self.numbered_link(source, key.0).ok_or(LinkError::Cancelled)?;
        link.pulling = link.pulling.checked_sub(1).ok_or_else(|| malformed("data that nobody asked for"))?;
        link.close_if_drained();
        // An empty message has no payload, and so has not asked for its room.
        let payload = payload.or_else(|| self.room_for(key.0, key.1, 0));
        if let Some(Transfer { state: state @ State::Pulling(_), taker, .. }) = self.transfers.get_mut(&key) {
            *state =
                State::Arrived(payload.ok_or_else(|| malformed("data of another length than it announced"))?);
            if let Taker::Receive(id) = taker {
                self.receives[id.0].wake();
            }
        }
        Ok(())
    }

    pub(super) fn is_pulling(&self, key: TransferKey) -> bool {
        matches!(self.transfers.get(&key), Some(Transfer { state: State::Pulling(_), .. }))
    }

    pub(super) fn take_transfer(&mut self, key: TransferKey) -> Result<Vec<u8>, LinkError> {
        match self.transfers.remove(&key).map(|transfer| transfer.state) {
            Some(State::Arrived(data)) => Ok(data),
            Some(State::Failed(cause)) => Err(cause),
            _ => Err(LinkError::Closed),
        }
    }

    pub(super) fn drop_transfer(&mut self, source: u32, key: TransferKey) {
        self.decline(source, key, false);
    }

    fn decline(&mut self, source: u32, key: TransferKey, closing: bool) {
        if let Some(Transfer { state: State::Announced, .. }) = self.transfers.remove(&key)
            && let Some(link) = self.numbered_link(source, key.0)
        {
            link.announced -= 1;
            link.tell(Signal::Decline { id: key.1, closing }, &[], None);
        }
    }

    /// For a close: what is claimed is pulled, and the rest is declined and leaves the queue.
    pub(super) fn settle_announcements(&mut self, source: u32, link: u32) {
        let announced = self
            .transfers
            .iter()
            .filter(|(key, transfer)| key.0 == link && matches!(transfer.state, State::Announced));
        for (key, taker) in announced.map(|(&key, transfer)| (key, transfer.taker)).collect::<Vec<_>>() {
            if let Taker::Nobody = taker { self.decline(source, key, true) } else { self.pull(source, key) }
        }
        self.forget_announcements();
    }

    /// A message that was announced and never came is not one that arrived, so it leaves the queue.
    pub(super) fn fail_transfers(&mut self, link: u32, cause: &LinkError) {
        let before = self.transfers.len();
        self.transfers.retain(|key, transfer| {
            if key.0 != link || matches!(transfer.state, State::Arrived(_)) {
                return true;
            }
            transfer.state = State::Failed(cause.clone());
            if let Taker::Receive(id) = transfer.taker {
                self.receives[id.0].wake();
            }
            !matches!(transfer.taker, Taker::Nobody)
        });
        if self.transfers.len() < before {
            self.forget_announcements();
        }
    }

    fn forget_announcements(&mut self) {
        self.unexpected.retain(|_, body| body.transfer().is_none_or(|key| self.transfers.contains_key(&key)));
    }
}
