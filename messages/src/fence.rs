//! Fences: between the peers of a collective, and between a peer and its step server.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{HostName, IndexSet};

/// The most bytes in one fence's result.
pub const MAX_RESULT: usize = 256 << 20;

/// Who calls a fence. Each protocol counts its own calls, so their data never mixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Pmi,
    Pmix,
    /// `fairing gather`, `fairing barrier` and the rank library.
    Native,
}

/// A collective within a step: its whole set of participants.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Group {
    pub protocol: Protocol,
    pub ranks: IndexSet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    #[default]
    Auto,
    Ring,
    Tree,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FenceOptions {
    pub algorithm: Algorithm,
    /// The most children of a peer in the tree.
    pub width: Option<u32>,
    pub timeout: Option<Duration>,
}

/// How long a caller will wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Patience {
    Within(Duration),
    /// The clock starts again whenever a rank arrives on any host.
    WithoutProgress(Duration),
}

/// Describes a payload of contributions, laid end to end in peer order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub origin: u32,
    pub hop: u32,
    pub sizes: Vec<u32>,
}

/// Who kept a fence from completing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdup {
    /// Ranks that have not arrived, and their hosts.
    pub ranks: IndexSet,
    pub hosts: Vec<HostName>,
    /// Hosts that do not answer, or that a neighbour cannot reach.
    pub unreachable: Vec<HostName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FenceError {
    TimedOut { after: Duration, holdup: Holdup },
    RanksExited { ranks: IndexSet, host: HostName },
    TooLarge,
    NoBuffer { host: HostName },
    OutOfSequence { sender: HostName, got: u32, expected: u32 },
    TooManyCollectives { limit: u32 },
    Panicked { host: HostName },
}

/// The sequences from `first` to `last` have failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reset {
    pub first: u32,
    pub last: u32,
    pub error: FenceError,
}

/// How far one collective has come on one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// The lowest sequence that is neither delivered nor reset.
    pub next: u32,
    pub reset: Option<Reset>,
}

/// One peer's part in one sequence.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attendance {
    pub missing: IndexSet,
    /// The time since a rank last arrived there, if one has.
    pub quiet_for: Option<Duration>,
    /// Neighbours to which its link is down.
    pub unreachable: Vec<HostName>,
}

/// From one peer to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerSignal {
    /// A frame that follows a reset carries it along, so it can never arrive ahead of it.
    Frame {
        sequence: u32,
        frame: Frame,
        follows: Option<Box<Reset>>,
    },
    Reset(Reset),
    /// To the first peer, which asks around so that the others need not.
    Overdue(u32, Patience),
    Ask(u32),
    Tell(u32, Attendance),
    /// A rank arrived somewhere not long ago: wait this much longer.
    Extend(u32, Duration),
}

/// A host's wait for one sequence, from the first arrival of a rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub sequence: u32,
    pub waited: Duration,
    pub patience: Option<Patience>,
    /// When none is missing, the payload is the host's contribution.
    pub missing: IndexSet,
}

/// From a step server to its agent's supervisor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToSupervisor {
    Wait(Wait),
    /// The wait that was announced is not one after all.
    Withdraw,
    GiveUp(u32, FenceError),
    /// The payload is the last result. Send its frames again, to this host or to all neighbours.
    Replay {
        sequence: u32,
        sizes: Vec<u32>,
        to: Option<u32>,
    },
}

/// From a supervisor to its step server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromSupervisor {
    /// The payload holds every peer's contribution.
    Delivered {
        sequence: u32,
        sizes: Vec<u32>,
    },
    Reset(Reset),
    /// The last result may not have reached this host, or any of the neighbours.
    Recall(Option<u32>),
    /// The step cannot go on.
    Fatal(u32, FenceError),
}

/// One host's view of one step, for `fairing why`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepView {
    pub label: u16,
    pub ranks: IndexSet,
    pub collectives: Vec<CollectiveView>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CollectiveView {
    pub group: Group,
    pub next: u32,
    /// How long ranks here have waited for `next`.
    pub waited: Option<Duration>,
    pub attendance: Attendance,
}

/// A rank's call to its step server. The contribution is the payload, and so is the result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NativeCall {
    pub rank: u32,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NativeAnswer {
    pub sequence: u32,
    pub error: Option<FenceError>,
}

impl crate::frame::Routed for NativeCall {}
impl crate::frame::Routed for NativeAnswer {}
