//! Reliable, ordered messages over any byte stream.
//!
//! [`Outbox`] and [`Decoder`] are the two halves of the protocol, and do no I/O of their own. A
//! [`Pump`] moves bytes between them and a [`Transport`], and an [`Endpoint`] is the actor around a pump.
//! The [`Switchboard`] keeps one endpoint for each peer of an agent.

mod actor;
mod allowance;
mod completion;
mod credit;
mod decoder;
pub mod interface;
pub mod matching;
mod outbox;
mod pump;
mod queue;
mod routes;
mod switchboard;
#[cfg(test)]
mod tests;
mod typed;

pub use actor::{Crank, Endpoint, Owner, Stocks, Turn};
pub use allowance::Allowance;
pub use completion::Completion;
pub use credit::Receipt;
pub use decoder::{Arrival, Decoder, Inbox, Room};
pub use outbox::{Outbox, Outgoing, Sent};
pub use pump::{Pump, Transport};
pub use routes::{Link, LinkId};
pub use switchboard::{Dial, LinkEvent, Mail, Switchboard, SwitchboardEvent};
pub use typed::{Delivery, Recipients, TypedInbox};

use fairing_messages::frame::FrameError;

/// Why a link ended, and with it every operation that was still open.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("the other side has gone")]
    PeerGone,
    #[error("the other side has closed the link")]
    Closed,
    #[error("the endpoint was destroyed")]
    Cancelled,
    #[error("the other side has stopped reading")]
    Overflow,
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Io(std::io::ErrorKind),
}

impl From<std::io::Error> for LinkError {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => Self::PeerGone,
            other => Self::Io(other),
        }
    }
}

/// No code here leaves shared state half changed, so a panic elsewhere need not spread.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
