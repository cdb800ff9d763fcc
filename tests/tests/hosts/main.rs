//! Trouble with a host's disk, names and address, which only root can set up.
#![cfg(feature = "root")]

mod full_disk;
mod names;
