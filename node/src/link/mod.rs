//! The byte streams that endpoints run over.

pub mod greeting;
mod listener;
mod loopback;
mod read_ahead;
mod ring;
pub mod shared_memory;
mod socket;
pub mod tls;
mod wire;

pub use listener::{accepted, descriptor_share, listen_on, reachable_at};
pub use loopback::Loopback;
pub use socket::Socket;
pub use wire::{AgentLink, Wire};
