//! Other schedulers' commands, chosen by the name that the program was started under.

pub mod gridengine;
pub mod options;
pub mod people;
pub mod slurm;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use fairing_node::{Facts, Greeting};

/// Its name, and what takes the arguments after that and returns the exit status.
type Command = (&'static str, fn(Vec<OsString>) -> Result<u8>);

fn commands() -> impl Iterator<Item = &'static Command> {
    gridengine::COMMANDS.iter().chain(slurm::COMMANDS)
}

pub fn names() -> Vec<&'static str> {
    commands().map(|&(name, _)| name).collect()
}

pub fn greet(facts: &Facts<'_>) -> Greeting {
    match facts.record.spec.dialect.as_ref().map(|dialect| dialect.name.as_str()) {
        Some(gridengine::NAME) => gridengine::greet(facts),
        Some(slurm::NAME) => slurm::greet(facts),
        _ => Greeting::default(),
    }
}

/// Nothing, if the program's name is not that of such a command.
pub fn run() -> Option<Result<u8>> {
    let mut arguments = std::env::args_os();
    let program = arguments.next()?;
    let (_, main) = commands().find(|(name, _)| Path::new(&program).file_name() == Some(name.as_ref()))?;
    Some(main(arguments.collect()))
}
