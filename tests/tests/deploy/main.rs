//! Clusters on machines that are made of namespaces, or emulated.
#![cfg(feature = "root")]

mod doctor;
mod manual;
#[cfg(target_arch = "x86_64")]
mod systemd;
