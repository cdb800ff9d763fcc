//! `cancel`, `hold`, `alter` and the other commands that change jobs.

use std::collections::BTreeSet;

use anyhow::Result;
use fairing_messages::request::{JobRequest, Refusal, Reply, Request, Target};
use fairing_node::client::{Client, ClientError};

use super::connect;
use crate::{rows, wording};

pub fn change(verb: &str, request: JobRequest) -> Result<u8> {
    let mut client = connect()?;
    let mut tasks: BTreeSet<Target> = match &request {
        JobRequest::Cancel(targets) => {
            targets.iter().copied().filter(|target| target.index.is_some()).collect()
        }
        _ => BTreeSet::new(),
    };
    let Reply::Done(mut refused) = client.ask(Request::Job(request))? else {
        return Err(ClientError::Unexpected.into());
    };
    refused.iter().for_each(|(target, _)| _ = tasks.remove(target));
    refused.extend(unknown_tasks(&mut client, &tasks)?);
    for (target, why) in &refused {
        wording::say(format!("cannot {verb} {}: {}", wording::target(*target), wording::refusal(why)));
    }
    Ok(u8::from(!refused.is_empty()))
}

/// The queue forgets which tasks a job had once it has ended, so only its record can tell.
fn unknown_tasks(client: &mut Client, tasks: &BTreeSet<Target>) -> Result<Vec<(Target, Refusal)>> {
    if tasks.is_empty() {
        return Ok(Vec::new());
    }
    let page = client.list_jobs(tasks.iter().map(|target| target.job), true)?;
    let refusals = tasks.iter().filter_map(|&target| Some((target, rows::find(&page, target).err()?)));
    Ok(refusals.filter(|(_, refusal)| matches!(refusal, Refusal::UnknownTask(_))).collect())
}
