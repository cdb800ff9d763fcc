//! `qhold`, `qrls` and `qalter`, which are for jobs that wait.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use fairing_messages::request::{JobRequest, Target};

use super::{Pick, Session, tell};
use crate::dialect::gridengine::arguments::Parsed;
use crate::dialect::gridengine::request::Request;
use crate::dialect::gridengine::site::Site;
use crate::dialect::gridengine::tables::{QALTER, QHOLD, QRLS};
use crate::dialect::gridengine::values::is_infinity;
use crate::dialect::gridengine::{limits, notes, user_at_host};

/// What `qhold` and `qrls` exit with.
const HOLD_UNKNOWN: u8 = 3;
const HOLD_DENIED: u8 = 18;
/// What `qalter` says that it has modified.
const SUBJECTS: [(&str, &str); 7] = [
    ("-N", "job name"),
    ("-P", "project"),
    ("-a", "start time"),
    ("-l", "hard resource list"),
    ("-pe", "slot range"),
    ("-q", "hard queue list"),
    ("-tc", "task concurrency"),
];

pub fn qhold(arguments: Vec<OsString>) -> Result<u8> {
    hold(&QHOLD.parse(arguments)?, JobRequest::Hold)
}

pub fn qrls(arguments: Vec<OsString>) -> Result<u8> {
    hold(&QRLS.parse(arguments)?, JobRequest::Release)
}

fn check_kind_of_hold(parsed: &Parsed) -> Result<()> {
    let is_users = parsed.last("-h").is_none_or(|kind| kind.text().eq_ignore_ascii_case("u"));
    ensure!(is_users, "Fairing has one kind of hold, the user's");
    Ok(())
}

fn hold(parsed: &Parsed, request: fn(Vec<Target>) -> JobRequest) -> Result<u8> {
    check_kind_of_hold(parsed)?;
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
    check_kind_of_hold(&parsed)?;
    for (name, value) in &request.resources {
        ensure!(!limits::is_limit(name), "a job keeps the {name} that it was submitted with");
        ensure!(!is_infinity(value), "a job can change its {name}, but not lift it");
    }
    let mut session = Session::open()?;
    if SUBJECTS.iter().any(|(option, _)| parsed.has(option)) || parsed.has("-p") {
        alter(&mut session, &parsed, &request)?;
    }
    match parsed.last("-h").filter(|_| session.status == 0) {
        Some(kind) => hold(&parsed, if kind.text() == "U" { JobRequest::Release } else { JobRequest::Hold }),
        None => Ok(session.status),
    }
}

fn alter(session: &mut Session, parsed: &Parsed, request: &Request) -> Result<()> {
    let (page, mentions, owners) = session.find(parsed)?;
    let picks = session.pick(&page, &mentions, &owners, 1)?;
    if let Some((name, _)) = &request.parallel {
        let mut own = picks.iter().filter_map(|pick| notes::get(&pick.listing.record.spec, notes::PARALLEL));
        ensure!(own.all(|own| own == name), "a job can change its slots, but not its parallel environment");
    }
    // One resource bears on another, so a change of them depends on what the job has.
    let is_relative = parsed.has("-l") || parsed.has("-pe");
    let are_alike = |a: &Pick<'_>, b: &Pick<'_>| {
        let [a, b] = [a, b].map(|pick| &pick.listing.record.spec);
        !is_relative || (a.resources, &a.needs, a.warning) == (b.resources, &b.needs, b.warning)
    };
    for alike in picks.chunk_by(are_alike) {
        let whole = is_relative.then(|| request.on_top_of(&alike[0].listing.record.spec));
        let alteration = whole.as_ref().unwrap_or(request).alteration(&mut Site::new(&mut session.client))?;
        let alter = |targets| JobRequest::Alter(targets, alteration.clone().into());
        session.apply(alike, alter, |session, pick, refusal| {
            let id = pick.listing.record.id;
            if let Some(why) = refusal {
                return session.refused(pick, why, 1);
            }
            for (_, subject) in SUBJECTS.iter().filter(|(option, _)| parsed.has(option)) {
                tell(format!("modified {subject} of job {id}"))?;
            }
            let priority =
                alteration.priority.map(|to| format!("sets scheduling priority of job {id} to {to}"));
            priority.map_or(Ok(()), |deed| tell(format!("{} {deed}", user_at_host())))
        })?;
    }
    Ok(())
}
