//! Checks that several groups of tests make, each on its own kind of cluster.

pub mod leftovers;
pub mod limits;
pub mod mpi;
