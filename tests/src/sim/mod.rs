//! A deterministic simulator for collectives. [`batch`] has the one for batch jobs.
//!
//! It runs the product's own lobbies, supervisors and contexts in virtual time, wired as the actors wire
//! them. Each mailbox and link keeps its order, and a seed decides everything else. A [`Scenario`] says
//! what the ranks do and what goes wrong, and [`run`] returns a [`Report`] or the first [`Violation`].

pub mod batch;

mod agenda;
mod agent;
mod loans;
mod network;
mod referee;
mod scenario;
mod world;

use fairing_messages::IndexSet;
use fairing_messages::fence::FenceOptions;

pub use referee::{Answer, Counts, Report, Violation};
pub use scenario::{Fault, Fence, Sabotage, Scenario, host_name};

pub fn run(scenario: &Scenario) -> Result<Report, Violation> {
    world::World::new(scenario).run()
}

/// One fence without faults or jitter, among `peers` hosts whose one rank each contributes `bytes`.
pub fn one_fence(peers: u32, options: FenceOptions, bytes: usize) -> Result<Report, Violation> {
    let mut scenario = Scenario::calm(peers, options);
    scenario.fences.push(Fence { bytes: bytes..=bytes, ..Fence::among(scenario.everyone()) });
    run(&scenario)
}

/// Calls `check` with the first `count` seeds, and prints the one that fails.
///
/// `FAIRING_SEED=17` pins a seed, and `FAIRING_SEED=0-99999` searches further.
pub fn for_each_seed(count: u32, mut check: impl FnMut(u32)) {
    struct Trying(u32);

    impl Drop for Trying {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("to see this again, set FAIRING_SEED={}", self.0);
            }
        }
    }

    let seeds: IndexSet = match std::env::var("FAIRING_SEED") {
        Ok(seeds) => seeds.parse().expect("FAIRING_SEED is a number or a range"),
        Err(_) => (0..count).into(),
    };
    seeds.iter().map(Trying).for_each(|trying| check(trying.0));
}
