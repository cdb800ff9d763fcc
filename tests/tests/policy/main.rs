//! Scheduling among real users, whom only root can act as.
#![cfg(feature = "root")]

mod fair_share;

use fairing_tests::harness::User;

/// Both are on every Debian machine, so no account needs to be made.
fn two_users() -> [User; 2] {
    assert!(nix::unistd::geteuid().is_root(), "this group needs root; `tests/run --root` uses sudo");
    ["nobody", "daemon"].map(|name| User::from_name(name).unwrap().unwrap())
}
