//! Fairing's outside world: links, the store, processes and MPI libraries, and the assembly of an agent.

pub mod checkup;
pub mod client;
pub mod config;
pub mod home;
pub mod local;
pub mod rank;
pub mod service;
pub mod sys;
pub mod token;

mod agent;
mod extensions;
mod gpus;
mod hardware;
mod identity;
mod job_environment;
mod keeper;
mod link;
mod metrics;
mod step_server;
mod store;

use std::process::ExitCode;

pub use agent::Node;
pub use job_environment::{
    DIALECT_VARIABLES, current_program, current_step_program, current_task, output_path,
};
pub use keeper::greeting::{Facts, Greeting, Wording};
pub use store::backup;

/// An agent starts its helper processes by running its own binary under another name. So every
/// binary that runs a [`Node`] calls this first, and exits with the status if there is one.
pub fn run_helper(wording: Wording) -> Option<ExitCode> {
    let name = std::env::args_os().next()?.into_string().ok()?;
    let main: &dyn Fn() -> anyhow::Result<()> = match name.as_str() {
        gpus::nvml::NAME => &gpus::nvml::main,
        keeper::NAME => &|| keeper::main(wording),
        keeper::guard::NAME => &keeper::guard::main,
        keeper::notice::NAME => &keeper::notice::main,
        step_server::NAME => &step_server::main,
        step_server::TRIAL => &step_server::try_libpmix,
        step_server::stand_in::NAME => &step_server::stand_in::main,
        step_server::topology::NAME => &step_server::topology::main,
        _ => return None,
    };
    sys::set_process_name(&name);
    Some(main().map_or_else(
        |error| {
            eprintln!("{name}: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel has a random number generator");
    bytes
}
