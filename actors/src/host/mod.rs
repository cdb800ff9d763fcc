//! Hosts as the manager sees them: who belongs to the cluster, and one actor for each.

mod actor;
mod admission;
mod authority;
mod checkup;
mod directory;
mod exec_host;
mod membership;
mod roster;
mod simulation;

pub use actor::{HostActor, HostContext, HostEvents, HostMessage};
pub use admission::Refused;
pub use authority::Speaker;
pub use checkup::{CheckupMessage, Checkups, MAX_CHECKUPS};
pub use directory::Directory;
pub use exec_host::{Assignment, Effect, ExecHost, HostEvent, HostStatus};
pub use membership::Membership;
pub use roster::{Roster, RosterMessage, TokenMint};
pub use simulation::Simulation;
