//! Jobs on the manager, from submission to their last record.
//!
//! [`Reception`] decides who is asking and routes the request. [`Queue`] is the lifecycle, and the
//! [`Jobs`] actor holds its effects back until the changes that caused them are on disk.

mod access;
mod actor;
mod admission;
mod dormant;
mod programs;
mod queue;
mod reception;
pub mod rewind;
mod tally;

pub use access::{Caller, Policy};
pub use actor::{Jobs, JobsMessage};
pub use admission::{MAX_ARRAY_TASKS, MAX_SCRIPT_BYTES, MAX_SLOTS, check_resources};
pub use dormant::Dormant;
pub use queue::{Batch, Effect, Queue, RETRY_WINDOW, Survey};
pub use reception::{Configure, Reception, ReceptionMessage};
pub use tally::Tally;

use fairing_messages::HostName;
use fairing_messages::peer::{PeerMessage, RequestId};
use fairing_messages::request::Answer;

use crate::endpoint::Mail;

/// Where a request's answer goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub host: HostName,
    pub request: RequestId,
}

impl Ticket {
    pub fn answer(self, answer: Answer) -> Mail {
        Mail::new(self.host, PeerMessage::Answer(self.request, answer))
    }
}
