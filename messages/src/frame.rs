//! The bytes on a link.
//!
//! Each side first sends the [`preamble`]. Then come frames: a [`FrameHeader`], and for a chunk its
//! bytes. A lane's chunks form a stream of messages, each a [`MessageHeader`], a head and a payload.
//! Numbers are little-endian.

/// The version of everything on the wire.
pub const VERSION: u32 = 2;

const MAGIC: [u8; 4] = *b"FAIR";
pub const PREAMBLE_LEN: usize = 8;

/// The most that one frame carries. A control message waits behind at most one such chunk.
pub const MAX_CHUNK: usize = 1 << 20;
/// The largest encoded message.
pub const MAX_HEAD: usize = 32 << 20;
/// The largest payload beside a message.
pub const MAX_PAYLOAD: usize = 1 << 30;
/// The bytes that a lane may have sent before the receiver has returned credit for them.
pub const WINDOW: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("the other side does not speak Fairing's protocol")]
    Foreign,
    #[error("the other side speaks protocol version {0}, and this side version {VERSION}")]
    Version(u32),
    #[error("a frame of unknown kind {0}")]
    Kind(u8),
    #[error("{what} of {size} bytes, where the limit is {limit}")]
    TooLarge { what: &'static str, size: usize, limit: usize },
    #[error("the other side broke the credit rules")]
    Credit,
}

pub fn preamble() -> [u8; PREAMBLE_LEN] {
    (u64::from(VERSION) << 32 | u64::from(u32::from_le_bytes(MAGIC))).to_le_bytes()
}

pub fn check_preamble(bytes: [u8; PREAMBLE_LEN]) -> Result<(), FrameError> {
    match (u64::from_le_bytes(bytes) >> 32) as u32 {
        _ if bytes[..4] != MAGIC => Err(FrameError::Foreign),
        VERSION => Ok(()),
        theirs => Err(FrameError::Version(theirs)),
    }
}

/// Order holds within a lane. Control overtakes bulk, so that step traffic cannot starve reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Control = 0,
    Bulk = 1,
}

/// Whose share of the buffer pool a payload takes at its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Account(u32);

impl Account {
    /// Everything but fences.
    pub const COMMON: Self = Self(0);

    pub fn of(step: crate::StepId) -> Self {
        Self((step.0 as u32).max(1))
    }
}

/// Names the code that takes a message on arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandlerId(pub u8);

impl HandlerId {
    /// The head is one of this crate's messages, as [`crate::codec`] writes it.
    pub const TYPED: Self = Self(0);
}

/// How a message travels.
pub trait Routed {
    fn lane(&self) -> Lane {
        Lane::Control
    }

    fn account(&self) -> Account {
        Account::COMMON
    }
}

/// One byte of kind and three of length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameHeader {
    /// This many bytes of the lane's stream follow.
    Chunk(Lane, usize),
    /// The lane may send this many more bytes.
    Credit(Lane, usize),
}

impl FrameHeader {
    pub const LEN: usize = 4;

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let (kind, size) = match self {
            Self::Chunk(lane, size) => (lane as u32, size),
            Self::Credit(lane, size) => (2 + lane as u32, size),
        };
        ((size as u32) << 8 | kind).to_le_bytes()
    }

    pub fn parse(bytes: [u8; Self::LEN]) -> Result<Self, FrameError> {
        let size = (u32::from_le_bytes(bytes) >> 8) as usize;
        let lane = if bytes[0] & 1 == 0 { Lane::Control } else { Lane::Bulk };
        match bytes[0] {
            0 | 1 => Ok(Self::Chunk(lane, within("a chunk", size, MAX_CHUNK)?)),
            2 | 3 => Ok(Self::Credit(lane, size)),
            kind => Err(FrameError::Kind(kind)),
        }
    }
}

/// Three 32-bit numbers and a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageHeader {
    pub head: usize,
    pub payload: usize,
    pub account: Account,
    pub handler: HandlerId,
}

impl MessageHeader {
    pub const LEN: usize = 13;

    #[inline]
    pub fn checked(self) -> Result<Self, FrameError> {
        within("a message", self.head, MAX_HEAD)?;
        within("a payload", self.payload, MAX_PAYLOAD)?;
        Ok(self)
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [self.handler.0; Self::LEN];
        bytes[0..4].copy_from_slice(&(self.head as u32).to_le_bytes());
        bytes[4..8].copy_from_slice(&(self.payload as u32).to_le_bytes());
        bytes[8..12].copy_from_slice(&self.account.0.to_le_bytes());
        bytes
    }

    #[inline]
    pub fn parse(bytes: &[u8; Self::LEN]) -> Result<Self, FrameError> {
        let word = |at: usize| u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        let (head, payload) = (word(0) as usize, word(4) as usize);
        Self { head, payload, account: Account(word(8)), handler: HandlerId(bytes[12]) }.checked()
    }
}

#[inline]
fn within(what: &'static str, size: usize, limit: usize) -> Result<usize, FrameError> {
    if size <= limit { Ok(size) } else { Err(FrameError::TooLarge { what, size, limit }) }
}
