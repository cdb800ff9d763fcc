//! `qselect`: the names of queue instances, for scripts that loop over hosts.

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::site;
use super::tables::QSELECT;
use super::values::any_matches;
use crate::commands::connect;

pub fn main(arguments: Vec<OsString>) -> Result<u8> {
    let (parsed, cluster) = (QSELECT.parse(arguments)?, connect()?.cluster()?);
    let (queues, environments, users) = (parsed.list("-q"), parsed.list("-pe"), parsed.list("-U"));
    let states = site::states(&parsed)?;
    // Every queue has every parallel environment.
    let is_known = site::parallel_environments(&cluster).keys().any(|name| any_matches(&environments, name));
    ensure!(environments.is_empty() || is_known, "no such parallel environment");
    let admits = |queue: &str| {
        let list = cluster.queues.iter().find(|view| view.name == queue).and_then(|view| view.users.as_ref());
        users.is_empty() || list.is_none_or(|list| list.iter().any(|user| any_matches(&users, user)))
    };
    let mut instances = site::instances(&cluster);
    instances
        .retain(|instance| instance.is_among(&queues) && instance.is_in(&states) && admits(instance.queue));
    let mut out = io::BufWriter::new(io::stdout().lock());
    instances.iter().try_for_each(|instance| writeln!(out, "{}", instance.name()))?;
    out.flush()?;
    Ok(instances.is_empty().into())
}
