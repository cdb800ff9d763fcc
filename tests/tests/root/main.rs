//! What only root can set up: other users, network namespaces and cgroups.
#![cfg(feature = "root")]

mod confinement;
mod gridengine;
mod namespaces;
mod slurm;
mod tracking;
mod users;

use fairing_tests::harness::User;

/// `nobody` and `daemon` are on every Debian machine, so no account needs to be made.
fn user(name: &str) -> User {
    assert!(nix::unistd::geteuid().is_root(), "this group needs root; `tests/run --root` uses sudo");
    User::from_name(name).unwrap().unwrap()
}
