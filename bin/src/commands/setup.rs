//! `setup`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use fairing_messages::HostName;
use fairing_node::service::{self, Choices};

use crate::wording;

#[derive(Args)]
#[command(group = ArgGroup::new("role").args(["listen", "join"]).required(true).multiple(true))]
pub struct Options {
    /// Where other agents reach this one. Without --join, this host founds a cluster
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Join the cluster of the token in this file
    #[arg(long, value_name = "FILE")]
    join: Option<PathBuf>,
    /// Where /metrics is served [default: 127.0.0.1:9460]
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
    /// This host's name in the cluster [default: the machine's]
    #[arg(long)]
    name: Option<HostName>,
    /// Slots to offer; 0 makes a login host [default: one per processor]
    #[arg(long, value_name = "N")]
    slots: Option<u32>,
    /// On the manager: also run Debian's Prometheus with Fairing's configuration, instead of its own
    #[arg(long, conflicts_with = "join")]
    prometheus: bool,
}

pub fn run(Options { listen, join, metrics, name, slots, prometheus }: Options) -> Result<u8> {
    let name = service::set_up(&Choices { name, slots, listen, metrics }, join)?;
    if prometheus {
        service::start("fairing-prometheus")?;
    }
    wording::say(format!("{name} is in the cluster; `fairing doctor` checks it"));
    Ok(0)
}
