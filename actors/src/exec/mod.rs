//! Work on one host.
//!
//! In the agent, the [`Desk`] serves clients, the [`Reporter`] stands between the manager and the
//! keeper, and the [`Relay`] carries the traffic of steps. [`custody`] is the keeper's state machine,
//! and [`step`] has those of a step's two ends.

pub mod custody;
mod desk;
mod presence;
mod relay;
mod reporter;
pub mod reporting;
pub mod step;

pub use desk::{Desk, DeskMessage};
pub use relay::{Relay, RelayMessage};
pub use reporter::{CheckUp, Reporter, ReporterMessage, StartStep, StepGone};
