//! Between agents.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::checkup::{Answers, Questions};
use crate::fence::{Group, PeerSignal, StepView};
use crate::frame::{Account, Lane, Routed};
use crate::greeting::Revocation;
use crate::job::User;
use crate::report::{FromHost, ToHost};
use crate::request::{Answer, Request};
use crate::step::{Envelope, Plan};
use crate::{HostName, StepId, TaskId};

/// One connection to an agent's Unix socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SessionId(pub u64);

/// A client's request, among all of its agent's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RequestId {
    pub session: SessionId,
    pub number: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerMessage {
    /// The agent vouches for the user.
    Request(RequestId, User, Request),
    /// The client left before its answer came.
    HangUp(RequestId),
    Answer(RequestId, Answer),
    FromHost(FromHost),
    ToHost(ToHost),
    /// Host names need not resolve, so agents ask the manager.
    Locate(HostName),
    Located(HostName, Option<SocketAddr>),
    Questions(Questions),
    Answers(Answers),
    Step(StepMessage),
    /// From the manager: all of them on a new link, and then each as it is made.
    Revoked(Vec<Revocation>),
    /// From the extension of this name to the same on another host.
    Twin(String, Vec<u8>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StepMessage {
    Launch(Arc<Plan>),
    Envelope(Envelope),
    Fence(StepId, Group, PeerSignal),
    Inspect(SessionId, TaskId),
    Inspected(SessionId, Vec<StepView>),
}

impl Routed for PeerMessage {
    fn lane(&self) -> Lane {
        if matches!(self, Self::Step(_) | Self::Twin(..)) { Lane::Bulk } else { Lane::Control }
    }

    fn account(&self) -> Account {
        match self {
            Self::Step(StepMessage::Fence(step, ..)) => Account::of(*step),
            _ => Account::COMMON,
        }
    }
}
