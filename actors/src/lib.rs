//! Every decision that Fairing makes.
//!
//! Each subject is a plain state machine, which takes events and the time and leaves effects, inside a
//! thin actor. Nothing here opens a socket or a file: the outside world comes in as typed recipients.

pub mod collective;
pub mod endpoint;
pub mod exec;
pub mod extension;
pub mod host;
pub mod job;
pub mod pool;
pub mod schedule;
pub mod share;
pub mod supervise;

pub mod settings;
pub mod store;
pub mod tree;
