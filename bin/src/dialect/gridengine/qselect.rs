//! `qselect`: the names of queue instances, for scripts that loop over hosts.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use fairing_actors::schedule::is_open;

use super::site;
use super::tables::QSELECT;
use super::values::any_matches;
use crate::commands::connect;
use crate::commands::shares::Manager;

pub fn main(arguments: Vec<OsString>) -> Result<u8> {
    let (parsed, cluster) = (QSELECT.parse(arguments)?, connect()?.cluster()?);
    let (queues, environments, users) = (parsed.list("-q"), parsed.list("-pe"), parsed.list("-U"));
    let states = site::states(&parsed)?;
    // Every queue has every parallel environment.
    let is_known = site::parallel_environments(&cluster).keys().any(|name| any_matches(&environments, name));
    ensure!(environments.is_empty() || is_known, "no such parallel environment");
    let mut projects = BTreeSet::new();
    for user in &users {
        projects.extend(Manager::connect()?.open_to(Some(user))?);
    }
    let admits = |queue: &str| {
        let Some(view) = cluster.queues.iter().find(|view| view.name == queue) else { return false };
        let (is_user, is_project) =
            (|user: &str| any_matches(&users, user), |name: &str| projects.contains(name));
        users.is_empty() || is_open(&view.users, is_user, &view.projects, is_project)
    };
    let mut instances = site::instances(&cluster);
    instances
        .retain(|instance| instance.is_among(&queues) && instance.is_in(&states) && admits(instance.queue));
    let mut out = io::BufWriter::new(io::stdout().lock());
    instances.iter().try_for_each(|instance| writeln!(out, "{}", instance.name()))?;
    out.flush()?;
    Ok(instances.is_empty().into())
}
