//! Where jobs fit. The order in which they are tried is the job queue's: first come, first served.

mod cluster;
mod fit;

pub use cluster::Cluster;
pub use fit::{Wish, place_step};
