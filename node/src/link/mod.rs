//! The byte streams that endpoints run over.

pub mod greeting;
mod socket;
pub mod tls;
mod wire;

pub use socket::Socket;
pub use wire::{AgentLink, Wire};
