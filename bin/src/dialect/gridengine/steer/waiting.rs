//! `qhold`, `qrls` and `qalter`, which are for jobs that wait.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use fairing_messages::request::{JobRequest, Target};

use super::{Session, tell};
use crate::dialect::gridengine::arguments::Parsed;
use crate::dialect::gridengine::request::Request;
use crate::dialect::gridengine::tables::{QALTER, QHOLD, QRLS};
use crate::dialect::gridengine::{notes, site, user_at_host};

/// What `qhold` and `qrls` exit with.
const HOLD_UNKNOWN: u8 = 3;
const HOLD_DENIED: u8 = 18;

pub fn qhold(arguments: Vec<OsString>) -> Result<u8> {
    hold(&QHOLD.parse(arguments)?, JobRequest::Hold)
}

pub fn qrls(arguments: Vec<OsString>) -> Result<u8> {
    hold(&QRLS.parse(arguments)?, JobRequest::Release)
}

fn hold(parsed: &Parsed, request: fn(Vec<Target>) -> JobRequest) -> Result<u8> {
    let is_users = parsed.last("-h").is_none_or(|kind| kind.text().eq_ignore_ascii_case("u"));
    ensure!(is_users, "Fairing has one kind of hold, the user's");
    let mut session = Session::open()?;
    session.change(parsed, HOLD_UNKNOWN, request, |session, pick, refusal| match refusal {
        Some(why) => session.refused(pick, why, HOLD_DENIED),
        None => tell(format!("modified hold of job {}", pick.listing.record.id)),
    })?;
    Ok(session.status)
}

pub fn qalter(arguments: Vec<OsString>) -> Result<u8> {
    let (parsed, mut request) = (QALTER.parse(arguments)?, Request::default());
    ensure!(
        parsed.options.iter().any(|given| given.name != "-u"),
        "no option names a change that Fairing makes"
    );
    request.take(&parsed.options)?;
    let subjects = [
        ("-N", "job name"),
        ("-P", "project"),
        ("-a", "start time"),
        ("-l", "hard resource list"),
        ("-pe", "slot range"),
        ("-q", "hard queue list"),
        ("-tc", "task concurrency"),
    ];
    let mut session = Session::open()?;
    if subjects.iter().any(|(option, _)| parsed.has(option)) || parsed.has("-p") {
        if let Some((name, _)) = &request.parallel {
            let (page, ..) = session.find(&parsed)?;
            let mut own = page.jobs.iter().filter_map(|job| notes::get(&job.record.spec, notes::PARALLEL));
            ensure!(
                own.all(|own| own == name),
                "a job can change its slots, but not its parallel environment"
            );
        }
        let alteration = Box::new(request.alteration(&mut site::Site::new(&mut session.client))?);
        let alter = |targets| JobRequest::Alter(targets, alteration.clone());
        session.change(&parsed, 1, alter, |session, pick, refusal| {
            let id = pick.listing.record.id;
            if let Some(why) = refusal {
                return session.refused(pick, why, 1);
            }
            for (_, subject) in subjects.iter().filter(|(option, _)| parsed.has(option)) {
                tell(format!("modified {subject} of job {id}"))?;
            }
            let priority =
                alteration.priority.map(|to| format!("sets scheduling priority of job {id} to {to}"));
            priority.map_or(Ok(()), |deed| tell(format!("{} {deed}", user_at_host())))
        })?;
    }
    match parsed.last("-h").filter(|_| session.status == 0) {
        Some(kind) => hold(&parsed, if kind.text() == "U" { JobRequest::Release } else { JobRequest::Hold }),
        None => Ok(session.status),
    }
}
