//! One function for each command. Each returns the exit status.

mod cluster;
pub mod doctor;
mod fences;
pub mod hosts;
pub mod inspect;
pub mod launch;
mod links;
mod manuals;
pub mod setup;
pub mod shares;
mod steer;
pub mod store;
mod top;
pub mod usage;
pub mod wait;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fairing_messages::request::{Alteration, JobRequest};
use fairing_node::client::Client;
use fairing_node::home::Home;

use crate::cli::{Cli, Command};
use crate::{Extend, dialect, wording};

pub fn main(extend: Extend) -> Result<u8> {
    if let Some(status) = dialect::run() {
        return status;
    }
    match Cli::parse().command {
        Command::Run(options) => launch::run(options),
        Command::Submit(options) => launch::submit(options),
        Command::Jobs(options) => inspect::jobs(&options),
        Command::Logs(ids) => inspect::logs(&ids.targets),
        Command::Why(ids) => inspect::why(&ids.targets),
        Command::Wait(ids) => wait::wait(&mut connect()?, &ids.targets),
        Command::Cancel(ids) => steer::change("cancel", JobRequest::Cancel(ids.targets)),
        Command::Hold(ids) => steer::change("hold", JobRequest::Hold(ids.targets)),
        Command::Release(ids) => steer::change("release", JobRequest::Release(ids.targets)),
        Command::Alter { ids, job, array_limit } => {
            let alteration = Alteration { array_limit, ..job.into_alteration() };
            ensure!(
                alteration != Alteration::default(),
                "name something to change; `fairing alter --help` lists it all"
            );
            steer::change("alter", JobRequest::Alter(ids.targets, alteration.into()))
        }
        Command::Requeue(ids) => steer::change("requeue", JobRequest::Requeue(ids.targets)),
        Command::Suspend(ids) => steer::change("suspend", JobRequest::Suspend(ids.targets)),
        Command::Resume(ids) => steer::change("resume", JobRequest::Resume(ids.targets)),
        Command::Signal { signal, ids } => {
            steer::change("signal", JobRequest::Signal(ids.targets, signal.into()))
        }
        Command::Gather(options) => fences::gather(options),
        Command::Barrier(options) => fences::barrier(&options),
        Command::Perftest(options) => crate::perftest::run(&options),
        Command::Hosts(options) => hosts::hosts(options),
        Command::Top => top::run(),
        Command::Doctor(options) => doctor::run(&options),
        Command::Config(command) => hosts::config(command, extend),
        Command::Shares(options) => shares::run(options),
        Command::Usage(options) => usage::run(&options),
        Command::Links { dir } => links::make(&dir),
        Command::Agent(options) => cluster::agent(options, extend),
        Command::Setup(options) => setup::run(options),
        Command::Manuals { dir } => manuals::write(&dir),
        Command::Token(options) => cluster::token(&options),
        Command::Store(command) => store::run(command),
        Command::Local(options) => cluster::local(&options),
    }
}

pub fn connect() -> Result<Client> {
    let home = Home::for_client().context(
        "no cluster is set up here; start `fairing agent`, set FAIRING_DIR, or use `fairing local`",
    )?;
    Ok(Client::connect(home, wording::notice)?)
}
