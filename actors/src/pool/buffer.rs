use std::ops::{Deref, DerefMut};

use actix::Recipient;
use bytes::Bytes;
use fairing_messages::frame::Account;

use super::PoolMessage;

/// Room for one payload. A pooled buffer goes home when it is dropped, on any thread and any path.
#[derive(Default)]
pub struct Buffer {
    memory: Vec<u8>,
    len: usize,
    home: Option<(Account, Recipient<PoolMessage>)>,
}

impl Buffer {
    pub(super) fn on_loan(memory: Vec<u8>, account: Account, pool: Recipient<PoolMessage>) -> Self {
        Self { len: memory.len(), memory, home: Some((account, pool)) }
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Hands back memory that was not the pool's, at its full size.
    pub fn into_vec(mut self) -> Vec<u8> {
        if self.home.is_some() { self.to_vec() } else { std::mem::take(&mut self.memory) }
    }

    /// Shares the buffer without a copy. It goes home when the last slice of it is dropped.
    pub fn freeze(self) -> Bytes {
        if self.len == 0 { Bytes::new() } else { Bytes::from_owner(self) }
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(memory: Vec<u8>) -> Self {
        Self { len: memory.len(), memory, home: None }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some((account, pool)) = self.home.take() {
            pool.do_send(PoolMessage::Return(account, std::mem::take(&mut self.memory)));
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[..self.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
