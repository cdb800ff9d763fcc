//! A bound on the memory that a group of links can tie up in messages that they have not finished.

use std::cell::Cell;
use std::rc::Rc;

use fairing_messages::frame::{Account, FrameError, MAX_HEAD, MessageHeader};

const LIMIT: usize = 2 * MAX_HEAD;
/// These pass even when the allowance is used up.
const SMALL: usize = 8 << 10;

/// Clones share it.
#[derive(Clone, Default)]
pub struct Allowance(Rc<Cell<usize>>);

/// Dropping it gives the bytes back.
pub(super) struct Claim(Allowance, usize);

impl Allowance {
    pub(super) fn claim(&self, header: MessageHeader) -> Result<Claim, FrameError> {
        // The pool gives each step's fences a quota of their own.
        let size = header.head + if header.account == Account::COMMON { header.payload } else { 0 };
        let limit = LIMIT.saturating_sub(self.0.get()).max(SMALL);
        if size > limit {
            return Err(FrameError::TooLarge { what: "an unfinished message", size, limit });
        }
        self.0.update(|claimed| claimed + size);
        Ok(Claim(self.clone(), size))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.0.update(|claimed| claimed - self.1);
    }
}
