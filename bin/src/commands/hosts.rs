//! `hosts` and `config`.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use clap::{Args, Subcommand};
use fairing_messages::host::{Enforcer, HostState, HostTraits, HostView, Load, Tracking};
use fairing_messages::request::{HostChange, Reply, Request};
use fairing_messages::{HostList, HostName};
use fairing_node::Node;
use fairing_node::client::ClientError;
use fairing_node::config::Config;
use fairing_node::home::Home;
use serde::Serialize;

use super::connect;
use crate::cli::Format;
use crate::{Extend, table, wording};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Hosts {
    #[command(flatten)]
    format: Format,
    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(Args)]
struct Names {
    /// Hosts, such as n1 or 'n[2-8]'
    #[arg(required = true, value_name = "NAME")]
    names: Vec<HostList>,
}

#[derive(Subcommand)]
enum Change {
    /// Start no more jobs on these hosts, and let the running ones finish
    #[command(after_help = "Example: fairing hosts drain n3 --reason 'new disk'")]
    Drain {
        #[command(flatten)]
        hosts: Names,
        /// Shown by `fairing hosts`
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Undo a drain
    #[command(after_help = "Example: fairing hosts resume n3")]
    Resume(Names),
    /// Take hosts out of the cluster for good, and revoke their certificates
    #[command(after_help = "Example: fairing hosts remove n3")]
    Remove(Names),
    /// Add hosts that do not exist, for jobs that are submitted with --simulate
    #[command(after_help = "Example: fairing hosts simulate 'sim[1-100]' --like n1 --slots 64")]
    Simulate {
        #[command(flatten)]
        hosts: Names,
        /// The real host whose size and load they copy
        #[arg(long, value_name = "NAME")]
        like: HostName,
        /// Slots on each [default: as on the real host]
        #[arg(long, value_name = "N")]
        slots: Option<u32>,
    },
}

impl Names {
    fn each(self) -> impl Iterator<Item = HostName> {
        self.names.into_iter().flat_map(HostList::into_names)
    }
}

pub fn hosts(Hosts { format, change }: Hosts) -> Result<u8> {
    let (hosts, verb, change) = match change {
        None => return list(&format),
        Some(Change::Drain { hosts, reason }) => (hosts, "drain", HostChange::Drain(reason)),
        Some(Change::Resume(hosts)) => (hosts, "resume", HostChange::Resume),
        Some(Change::Remove(hosts)) => (hosts, "remove", HostChange::Remove),
        Some(Change::Simulate { hosts, like, slots }) => {
            connect()?.ask(Request::Simulate { names: hosts.each().collect(), like, slots })?;
            return Ok(0);
        }
    };
    let (mut client, mut status) = (connect()?, 0);
    for name in hosts.each() {
        match client.ask(Request::Host(name.clone(), change.clone())) {
            Err(ClientError::Refused(why)) => {
                wording::say(format!("cannot {verb} {name}: {}", wording::refusal(&why)));
                status = 1;
            }
            other => _ = other?,
        }
    }
    Ok(status)
}

/// Its fields are those of `fairing hosts --json`.
#[derive(Serialize)]
struct Row {
    name: HostName,
    state: HostState,
    reason: Option<String>,
    simulated: bool,
    slots: u32,
    used: u32,
    memory: u64,
    gpus: u32,
    processors: Option<u32>,
    #[serde(flatten)]
    traits: HostTraits,
    load: Arc<Load>,
    tracking: Option<Tracking>,
    memory_limits: Option<Enforcer>,
    cpu_limits: Option<Enforcer>,
    binding: Option<bool>,
    config_version: Option<String>,
    address: Option<SocketAddr>,
    metrics: Option<SocketAddr>,
}

impl From<(HostView, HostTraits)> for Row {
    fn from((host, traits): (HostView, HostTraits)) -> Self {
        let (profile, confinement) = (host.profile.as_ref(), host.confinement);
        let real = profile.filter(|_| host.simulates.is_none());
        let capacity = profile.map(|profile| profile.hardware.capacity.clone()).unwrap_or_default();
        Self {
            reason: wording::host_note(&host),
            simulated: host.simulates.is_some(),
            slots: capacity.slots,
            used: host.used_slots,
            memory: capacity.memory,
            gpus: capacity.gpus,
            processors: profile.map(|profile| profile.hardware.processors),
            tracking: confinement.map(|confinement| confinement.tracking),
            memory_limits: confinement.map(|confinement| confinement.memory),
            cpu_limits: confinement.map(|confinement| confinement.cpus),
            binding: confinement.map(|confinement| confinement.binding),
            config_version: host.version.map(|version| version.to_string()),
            address: real.map(|profile| profile.address),
            metrics: real.map(|profile| profile.metrics),
            name: host.name,
            state: host.state,
            load: host.load,
            traits,
        }
    }
}

fn list(format: &Format) -> Result<u8> {
    let rows: Vec<Row> = connect()?.cluster()?.hosts.into_iter().map(Row::from).collect();
    let enforcer = |by: Option<Enforcer>| by.map(|by| format!("{by:?}").to_lowercase()).unwrap_or_default();
    let cells = |row: &Row| {
        [
            row.name.to_string(),
            row.state.name().into(),
            row.slots.to_string(),
            row.used.to_string(),
            wording::size(row.memory),
            row.gpus.to_string(),
            row.load.get("load_1").map(|load| format!("{load:.2}")).unwrap_or_default(),
            enforcer(row.memory_limits),
            enforcer(row.cpu_limits),
            row.reason.clone().unwrap_or_default(),
        ]
    };
    match format.json {
        true => table::print_json(&rows)?,
        false => table::print(
            ["NAME", "STATE", "SLOTS", "USED", "MEMORY", "GPUS", "LOAD", "MEM-LIMIT", "CPU-LIMIT", "NOTE"],
            rows.iter().map(cells),
        )?,
    }
    Ok(0)
}

#[derive(Subcommand)]
pub enum Configure {
    /// Find the mistakes in a file, without applying it
    #[command(after_help = "Example: fairing config check /etc/fairing/fairing.toml")]
    Check {
        /// [default: the manager's file]
        file: Option<PathBuf>,
    },
    /// Print the manager's settings that are in force
    #[command(after_help = "Example: fairing config show")]
    Show,
    /// Make the manager read its file again, and pass the settings on to every host
    #[command(after_help = "Example: fairing config reload")]
    Reload,
}

pub fn config(command: Configure, extend: Extend) -> Result<u8> {
    let check = |file: &Path| extend(Node::new(Home::for_agent(), Config::read(file)?)).check();
    if let Configure::Check { file: Some(file) } = &command {
        return check(file).map(|()| 0);
    }
    let reload = matches!(command, Configure::Reload);
    let Reply::Configuration(found) = connect()?.ask(Request::Configuration { reload })? else {
        return Err(ClientError::Unexpected.into());
    };
    match (command, &found.file) {
        (Configure::Check { .. }, Some(file)) => check(file.as_path())?,
        (Configure::Check { .. }, None) => {
            anyhow::bail!("the manager was started without --config; name a file")
        }
        (Configure::Show, _) => write!(io::stdout(), "# version {}\n{}", found.version, found.text)?,
        (Configure::Reload, _) if found.postponed.is_empty() => {}
        (Configure::Reload, _) => {
            wording::say(format!(
                "reloaded, but {} will change only at a restart",
                found.postponed.join(", ")
            ));
        }
    }
    Ok(0)
}
