//! What Fairing's tests and benchmarks share.

pub mod farm;
pub mod harness;
pub mod scenarios;
pub mod sim;
