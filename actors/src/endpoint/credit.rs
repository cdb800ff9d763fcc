//! The receiver's side of flow control. Mailboxes do not push back, so credit does.

use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use fairing_messages::frame::{Lane, WINDOW};

use super::lock;

/// Credit goes back in lumps, so that it costs a frame only now and then.
const LUMP: isize = WINDOW as isize / 4;

/// Per lane, the bytes that have been dealt with and not yet credited to the sender.
#[derive(Default)]
pub(super) struct Owed {
    bytes: [AtomicIsize; 2],
    pub pump: Mutex<Option<Waker>>,
}

impl Owed {
    pub fn add(&self, lane: Lane, bytes: isize) -> isize {
        self.bytes[lane as usize].fetch_add(bytes, Relaxed) + bytes
    }

    #[inline]
    pub fn take_lump(&self, lane: Lane) -> Option<usize> {
        let owed = self.bytes[lane as usize].load(Relaxed);
        (owed >= LUMP).then(|| {
            self.add(lane, -owed);
            owed as usize
        })
    }
}

/// Withholds a message's credit until it is dropped. It travels with the message through mailboxes.
pub struct Receipt {
    owed: Arc<Owed>,
    lane: Lane,
    bytes: isize,
}

impl Receipt {
    pub(super) fn new(owed: &Arc<Owed>, lane: Lane, bytes: usize) -> Self {
        owed.add(lane, -(bytes as isize));
        Self { owed: owed.clone(), lane, bytes: bytes as isize }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.owed.add(self.lane, self.bytes) >= LUMP
            && let Some(pump) = &*lock(&self.owed.pump)
        {
            pump.wake_by_ref();
        }
    }
}
