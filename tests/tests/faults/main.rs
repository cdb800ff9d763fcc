//! The promises, under kills, stops and partitions of real processes.
#![cfg(feature = "root")]

mod admission;
mod campaign;
mod field;
mod kills;
