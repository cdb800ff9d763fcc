//! The two ends of a parallel step: the [`Conductor`] in `fairing run`, and a [`Server`] on each host.

pub mod conductor;
mod flow;
pub mod gpus;
mod lines;
mod pmi;
pub mod route;
pub mod server;
#[cfg(test)]
mod tests;

pub use conductor::Conductor;
pub use lines::Merger;
pub use server::Server;
