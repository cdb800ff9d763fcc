//! `agent`, `token`, `local` and `hosts`.

use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use fairing_messages::HostName;
use fairing_messages::host::{HostState, HostView, Load, Tracking};
use fairing_messages::request::{Reply, Request};
use fairing_node::Node;
use fairing_node::client::ClientError;
use fairing_node::config::Config;
use fairing_node::home::Home;
use fairing_node::local::LocalCluster;
use serde::Serialize;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use super::connect;
use crate::cli::{Agent, Format, Local, Token};
use crate::{table, wording};

pub fn agent(Agent { dir, name, slots, listen, metrics, config, join, private }: Agent) -> Result<u8> {
    let file = config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    let (name, slots) = (name.or(file.name.clone()), slots.or(file.slots));
    let config =
        Config { name, slots, listen: listen.or(file.listen), metrics: metrics.or(file.metrics), ..file };
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
    Node::new(dir.map_or_else(Home::for_agent, Home::new), config).join(join).private(private).run()?;
    Ok(0)
}

pub fn token(options: &Token) -> Result<u8> {
    let Reply::Token(token) =
        connect()?.ask(Request::Token { uses: options.uses, lifetime: options.expires })?
    else {
        return Err(ClientError::Unexpected.into());
    };
    writeln!(std::io::stdout(), "{}", fairing_node::token::to_text(&token))?;
    Ok(0)
}

pub fn local(Local { hosts, slots, config, command }: &Local) -> Result<u8> {
    let cluster = LocalCluster::start(*hosts, *slots, config.as_deref())?;
    Ok(match cluster.run(&command[0], &command[1..]) {
        Ok((status, died_of_ctrl_c)) => {
            drop(cluster);
            if died_of_ctrl_c {
                fairing_node::sys::die_of_interrupt();
            }
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
        }
        Err(error) => {
            wording::say(format!("cannot run {}: {error}", command[0].display()));
            if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
        }
    })
}

/// Its fields are those of `fairing hosts --json`.
#[derive(Serialize)]
struct HostRow {
    name: HostName,
    state: HostState,
    slots: u32,
    used: u32,
    memory: u64,
    gpus: u32,
    processors: Option<u32>,
    load: Load,
    tracking: Option<Tracking>,
    address: Option<SocketAddr>,
    metrics: Option<SocketAddr>,
}

impl From<HostView> for HostRow {
    fn from(HostView { name, state, profile, confinement, used_slots, load }: HostView) -> Self {
        let (profile, used) = (profile.as_ref(), used_slots);
        let capacity = profile.map(|profile| profile.capacity.clone()).unwrap_or_default();
        Self {
            name,
            state,
            slots: capacity.slots,
            used,
            memory: capacity.memory,
            gpus: capacity.gpus,
            processors: profile.map(|profile| profile.processors),
            load,
            tracking: confinement.map(|confinement| confinement.tracking),
            address: profile.map(|profile| profile.address),
            metrics: profile.map(|profile| profile.metrics),
        }
    }
}

pub fn hosts(format: &Format) -> Result<u8> {
    let rows: Vec<HostRow> = connect()?.hosts()?.into_iter().map(HostRow::from).collect();
    let cells = |row: &HostRow| {
        let load = row.load.get("load_1").map(|load| format!("{load:.2}")).unwrap_or_default();
        let tracking =
            row.tracking.map(|tracking| format!("{tracking:?}").to_lowercase()).unwrap_or_default();
        let (name, state) = (row.name.to_string(), format!("{:?}", row.state).to_lowercase());
        [
            name,
            state,
            row.slots.to_string(),
            row.used.to_string(),
            wording::size(row.memory),
            row.gpus.to_string(),
            load,
            tracking,
        ]
    };
    match format.json {
        true => table::print_json(&rows)?,
        false => table::print(
            ["NAME", "STATE", "SLOTS", "USED", "MEMORY", "GPUS", "LOAD", "TRACKING"],
            rows.iter().map(cells),
        )?,
    }
    Ok(0)
}
