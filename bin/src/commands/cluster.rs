//! `agent`, `token` and `local`.

use std::io::{ErrorKind, Write};
use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use fairing_messages::request::{Reply, Request};
use fairing_node::Node;
use fairing_node::client::ClientError;
use fairing_node::config::Config;
use fairing_node::home::Home;
use fairing_node::local::{LocalCluster, allocated_node};

use super::connect;
use crate::cli::{Agent, Local, Token};
use crate::{Extend, logs, wording};

pub fn agent(options: Agent, extend: Extend) -> Result<u8> {
    logs::start(options.log_format);
    let (node, _folder) = match options.allocated {
        true => allocated_node().map(|(node, folder)| (node, Some(folder)))?,
        false => (node(options)?, None),
    };
    extend(node).aliases(crate::dialect::names()).run()?;
    Ok(0)
}

fn node(Agent { dir, name, slots, listen, metrics, config, join, private, .. }: Agent) -> Result<Node> {
    let file = config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    let (name, slots) = (name.or(file.name.clone()), slots.or(file.slots));
    let config =
        Config { name, slots, listen: listen.or(file.listen), metrics: metrics.or(file.metrics), ..file };
    let node = Node::new(dir.map_or_else(Home::for_agent, Home::new), config);
    Ok(node.join(join).private(private).explaining(crate::wording::sidelined))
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

pub fn local(Local { hosts, slots, allocation, config, command }: &Local) -> Result<u8> {
    let mut cluster = match allocation {
        true => LocalCluster::in_allocation(config.as_deref()),
        false => LocalCluster::start(*hosts, *slots, config.as_deref()),
    }?;
    Ok(match cluster.run(&command[0], &command[1..]) {
        Ok((status, died_of_ctrl_c)) => {
            if cluster.is_abandoned() {
                wording::say("Slurm has ended the agents before the command was done");
            }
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
