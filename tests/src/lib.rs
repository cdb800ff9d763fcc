//! What Fairing's tests and benchmarks share.

pub mod harness;
pub mod scenarios;
pub mod sim;
