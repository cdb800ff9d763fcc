//! `qmod`, for running jobs and for queues.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use fairing_messages::request::{self, HostChange, JobRequest, Refusal};
use fairing_node::client::ClientError;

use super::{Session, tell};
use crate::dialect::gridengine::arguments::{Parsed, items};
use crate::dialect::gridengine::tables::QMOD;
use crate::dialect::gridengine::{jobs, site, user, user_at_host};

pub fn qmod(arguments: Vec<OsString>) -> Result<u8> {
    let parsed = QMOD.parse(arguments)?;
    let first = parsed.options.first().context("qmod needs an option; `qmod -help` lists them")?;
    ensure!(first.place == 0, "an option comes before its jobs or queues");
    let mut session = Session::open()?;
    for (at, given) in parsed.options.iter().enumerate() {
        let end = parsed.options.get(at + 1).map_or(parsed.operands.len(), |next| next.place);
        let own = Parsed { options: Vec::new(), operands: parsed.operands[given.place..end].into() };
        let (request, deed): (fn(_) -> _, _) = match given.name {
            "-sj" => (JobRequest::Suspend, "suspended"),
            "-usj" => (JobRequest::Resume, "unsuspended"),
            "-rj" => (JobRequest::Requeue, "rescheduled"),
            "-cj" => {
                clear_errors(&mut session, &own)?;
                continue;
            }
            _ => {
                switch_queues(&mut session, &own.operands, given.name == "-d")?;
                continue;
            }
        };
        session.change(&own, 1, request, |session, pick, refusal| match refusal {
            Some(why) => session.refused(pick, why, 1),
            None => pick
                .running()
                .try_for_each(|index| tell(format!("{} - {deed} {}", user(), pick.title(index)))),
        })?;
    }
    Ok(session.status)
}

fn clear_errors(session: &mut Session, parsed: &Parsed) -> Result<()> {
    let (page, mentions, owners) = session.find(parsed)?;
    let picks = session.pick(&page, &mentions, &owners, 1)?.into_iter();
    let (sound, in_error): (Vec<_>, Vec<_>) =
        picks.partition(|pick| jobs::requeued(pick.listing, true).is_empty());
    sound
        .iter()
        .try_for_each(|pick| tell(format!("Job {} is not in error state", pick.listing.record.id)))?;
    session.apply(&in_error, JobRequest::Release, |session, pick, refusal| match refusal {
        Some(why) => session.refused(pick, why, 1),
        None => tell(format!("{} cleared error state of job {}", user_at_host(), pick.listing.record.id)),
    })
}

/// It is the host that is drained, with all its queues.
fn switch_queues(session: &mut Session, operands: &[OsString], disable: bool) -> Result<()> {
    let patterns: Vec<String> =
        operands.iter().flat_map(|operand| items(&operand.to_string_lossy())).collect();
    if patterns.is_empty() {
        bail!("no queue was named");
    }
    let cluster = session.client.cluster()?;
    let instances = site::instances(&cluster);
    let (state, change) = match disable {
        true => ("disabled", HostChange::Drain("qmod -d".into())),
        false => ("enabled", HostChange::Resume),
    };
    for pattern in
        patterns.iter().filter(|pattern| !instances.iter().any(|instance| instance.is_named(pattern)))
    {
        session.fail(1, format!("invalid queue \"{pattern}\""))?;
    }
    for instance in
        instances.iter().filter(|instance| patterns.iter().any(|pattern| instance.is_named(pattern)))
    {
        let name = instance.name();
        if instance.is_disabled() == disable && (disable || !instance.states().contains('E')) {
            tell(format!("Queue instance \"{name}\" is already in the specified state: {state}"))?;
            continue;
        }
        match session.client.ask(request::Request::Host(instance.host.name.clone(), change.clone())) {
            Err(ClientError::Refused(Refusal::NotAdministrator)) => {
                session.fail(1, format!("{} - you have no permission to modify queue \"{name}\"", user()))?
            }
            answer => answer
                .map_err(Into::into)
                .and_then(|_| tell(format!("{} changed state of \"{name}\" ({state})", user_at_host())))?,
        }
    }
    Ok(())
}
