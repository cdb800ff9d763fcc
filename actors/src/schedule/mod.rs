//! Where and when jobs fit. The order in which they are tried is [`crate::share`]'s.
//!
//! [`Cluster`] places a job on what is free now. The first job that does not fit gets a reservation, and
//! later ones may use what it reserves only if they will have ended in time.

mod amount;
mod classes;
mod cluster;
mod fit;
mod occupancy;
mod placement;
mod quotas;
mod reservation;
mod rules;
mod steps;
mod stock;
mod thrift;

pub use cluster::Cluster;
pub use occupancy::{Occupancy, Portions};
pub use placement::Want;
pub use quotas::Quotas;
pub use rules::{DEFAULT_QUEUE, HostRules, Limits, ProjectRules, QueueRules, Quota, Rules, is_open};
pub use steps::place_step;
