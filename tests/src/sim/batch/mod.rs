//! A deterministic simulator for batch jobs.
//!
//! It runs the product's own queue, exec hosts, reporting and custody in virtual time, over a disk that
//! commits later. A [`Scenario`] says what users ask and what goes wrong. Once that is over, every job must
//! end and every state machine must be empty. [`run`] returns a [`Report`] or the first [`Violation`].

mod disk;
mod keeper;
mod manager;
mod referee;
mod scenario;
mod world;

pub use referee::{Report, Violation};
pub use scenario::{Sabotage, Scenario};

pub fn run(scenario: &Scenario) -> Result<Report, Violation> {
    // Hosts draw the jitter of their reports from it.
    fastrand::seed(scenario.seed.into());
    world::World::new(scenario).run()
}
