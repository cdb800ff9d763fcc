//! The one exchange on a new TLS connection, before it becomes a link.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::HostName;

pub const MAX_GREETING: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
pub enum Greeting {
    /// A member opens a link. The name counts only if its certificate bears it.
    Member(HostName),
    /// A newcomer asks the manager for a certificate.
    Join(Application),
    /// A member asks the manager for a new certificate for the same key.
    Renew(HostName),
    /// The caller only wants to know that it gets through. The answer is `()`.
    Knock,
}

#[derive(Serialize, Deserialize)]
pub struct Application {
    pub secret: [u8; 16],
    pub name: HostName,
    pub public_key: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub enum Welcome {
    Linked,
    /// The two hosts called each other at once, and the other connection wins.
    Crossed,
    Certified(Grant),
    Refused(JoinRefusal),
}

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub certificate: Vec<u8>,
    /// A span and not a time, since the two clocks may differ.
    pub renew_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum JoinRefusal {
    #[error("the manager does not know this token; make a new one with `fairing token`")]
    UnknownToken,
    #[error("the token has expired; make a new one with `fairing token`")]
    Expired,
    #[error("the token is used up; make a new one with `fairing token --uses N`")]
    UsedUp,
    #[error("the cluster already has a host named {0}; choose another with --name")]
    NameTaken(HostName),
    #[error("this host was removed from the cluster")]
    Removed,
    #[error("the manager does not know this host, and its certificate has expired")]
    Stranger,
}

/// A key that no agent may accept again, and the name that it had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    pub name: HostName,
    pub public_key: Vec<u8>,
}
