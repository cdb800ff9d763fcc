//! Fences: allgathers among the agents of one step.
//!
//! On each host the step server's [`Lobby`] gathers the local ranks' calls into one contribution. The
//! agent's [`Supervisor`] decides what each frame belongs to and when to give up, and runs one
//! [`Context`] for each fence in flight. The lobby holds all that must outlive the agent.

mod actor;
pub mod context;
mod holdup;
pub mod lobby;
mod shape;
pub mod supervisor;
mod tally;
#[cfg(test)]
mod tests;
mod vigil;

pub use actor::{FenceSupervisor, SupervisorMessage};
pub use context::Context;
pub use holdup::{WaitingFence, waiting_fences};
pub use lobby::Lobby;
pub use shape::{Dropped, Shape};
pub use supervisor::Supervisor;
