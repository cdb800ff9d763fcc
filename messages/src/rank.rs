//! Between the ranks of a step.
//!
//! The heads here are a few numbers with a fixed layout, and do not go through the codec: they are
//! the hottest bytes that Fairing sends.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::frame::HandlerId;
use crate::{HostName, OsText};

/// Handler ids below this are the user's.
pub const USER_HANDLERS: u8 = 128;

/// What a rank tells all the others when it joins.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    pub host: HostName,
    pub socket: OsText,
    pub addresses: Vec<SocketAddr>,
    pub transports: Transports,
    /// Only rank 0 gives these.
    pub secrets: Option<Secrets>,
}

/// Made for one step, and known only to its ranks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secrets {
    pub password: [u8; 16],
    /// The key, its certificate and that certificate's CA, if any link is to use TLS.
    pub tls: Option<[Vec<u8>; 3]>,
}

/// How ranks reach each other. Every rank of a step must choose the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transports {
    pub within_host: WithinHost,
    /// Leave links over the network unencrypted.
    pub plaintext: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WithinHost {
    #[default]
    SharedMemory,
    UnixSocket,
    /// As between hosts.
    Network,
}

/// Opens a connection. Only the lower of two ranks makes their link. The higher one's call is a
/// knock, which asks it to, and so two calls can never cross.
#[derive(Serialize, Deserialize)]
pub struct Caller {
    pub rank: u32,
    pub password: [u8; 16],
}

/// A message of the tagged protocol. The data of `Eager` follows it in the head, and that of `Data`
/// is the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Eager {
        tag: u64,
    },
    /// A message that waits at its sender until it is pulled or declined.
    Announce {
        tag: u64,
        id: u64,
        len: u64,
    },
    Pull {
        id: u64,
    },
    Data {
        id: u64,
    },
    /// A discarded message counts as delivered. One that is declined by closing does not.
    Decline {
        id: u64,
        closing: bool,
    },
    /// The sender may send this many more bytes eagerly.
    Credit {
        bytes: u64,
    },
    /// When `leaving`, the sender will take no further link.
    Close {
        leaving: bool,
    },
    /// Answers `Close`, after all else that the sender had to send.
    Closed,
    /// Answers `Closed`, so that both sides know that nothing was lost.
    Farewell,
    /// Opens a link: the credit that is left beside the messages that wait from earlier links.
    Opening {
        credit: u64,
    },
}

impl Signal {
    /// The handler, the head, and how much of the head is used.
    #[inline(always)]
    pub fn to_wire(self) -> (HandlerId, [[u8; 8]; 3], usize) {
        let (kind, words, used) = match self {
            Self::Eager { tag } => (0, [tag, 0, 0], 1),
            Self::Announce { tag, id, len } => (1, [tag, id, len], 3),
            Self::Pull { id } => (2, [id, 0, 0], 1),
            Self::Data { id } => (3, [id, 0, 0], 1),
            Self::Decline { id, closing } => (4, [id, closing.into(), 0], 2),
            Self::Credit { bytes } => (5, [bytes, 0, 0], 1),
            Self::Close { leaving } => (6, [leaving.into(), 0, 0], 1),
            Self::Closed => (7, [0; 3], 0),
            Self::Farewell => (8, [0; 3], 0),
            Self::Opening { credit } => (9, [credit, 0, 0], 1),
        };
        (HandlerId(USER_HANDLERS + kind), words.map(u64::to_le_bytes), used)
    }

    /// The signal, and what follows it in the head.
    #[inline(always)]
    pub fn parse(handler: HandlerId, mut head: &[u8]) -> Option<(Self, &[u8])> {
        let mut word = || {
            let (word, rest) = head.split_first_chunk()?;
            head = rest;
            Some(u64::from_le_bytes(*word))
        };
        let signal = match handler.0.checked_sub(USER_HANDLERS)? {
            0 => Self::Eager { tag: word()? },
            1 => Self::Announce { tag: word()?, id: word()?, len: word()? },
            2 => Self::Pull { id: word()? },
            3 => Self::Data { id: word()? },
            4 => Self::Decline { id: word()?, closing: word()? != 0 },
            5 => Self::Credit { bytes: word()? },
            6 => Self::Close { leaving: word()? != 0 },
            7 => Self::Closed,
            8 => Self::Farewell,
            9 => Self::Opening { credit: word()? },
            _ => return None,
        };
        Some((signal, head))
    }
}
