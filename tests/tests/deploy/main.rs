//! Clusters on machines that are made of namespaces.
#![cfg(feature = "root")]

mod doctor;
mod manual;
