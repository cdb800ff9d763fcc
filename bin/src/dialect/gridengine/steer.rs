//! `qdel`, `qhold`, `qrls`, `qalter` and `qmod`. As in Grid Engine, what they say of each job goes to stdout.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use fairing_messages::IndexSet;
use fairing_messages::request::{self, HostChange, JobRequest, Listing, Page, Refusal, Target};
use fairing_node::client::{Client, ClientError};

use super::arguments::{Parsed, items};
use super::request::Request;
use super::selection::{self, Mention};
use super::tables::{QALTER, QDEL, QHOLD, QMOD, QRLS};
use super::values::{is_pattern, parse_tasks, task_list};
use super::{jobs, notes, site, user, user_at_host};
use crate::commands::connect;
use crate::wording;

/// What `qhold` and `qrls` exit with.
const HOLD_UNKNOWN: u8 = 3;
const HOLD_DENIED: u8 = 18;

/// A job that was meant, as it was before the change.
struct Pick<'a> {
    listing: &'a Listing,
    /// Those of the named tasks that have not ended.
    tasks: Option<IndexSet>,
    /// It was swept up by a pattern, so it is no mistake if the change does not apply to it.
    is_incidental: bool,
}

struct Session {
    client: Client,
    status: u8,
}

impl Session {
    fn open() -> Result<Self> {
        Ok(Self { client: connect()?, status: 0 })
    }

    fn fail(&mut self, status: u8, message: impl Display) -> Result<()> {
        self.status = self.status.max(status);
        tell(message)
    }

    /// Reads the jobs of the operands and of `-u`.
    fn find(&mut self, parsed: &Parsed) -> Result<(Page, Vec<Mention>, Vec<String>)> {
        let (mut mentions, mut owners) = (Vec::new(), parsed.list("-u"));
        for (place, operand) in parsed.operands.iter().enumerate() {
            let mut own = Mention::parse_all(&items(&operand.to_string_lossy()))?;
            for given in parsed.options.iter().filter(|given| given.name == "-t" && given.place == place + 1)
            {
                own.iter_mut().try_for_each(|mention| {
                    parse_tasks(&given.text()).map(|tasks| mention.tasks = Some(tasks))
                })?;
            }
            mentions.extend(own);
        }
        let is_stray = |given: &super::arguments::Given| given.name == "-t" && given.place == 0;
        ensure!(!parsed.options.iter().any(is_stray), "-t belongs after the job whose tasks it names");
        mentions
            .iter_mut()
            .filter(|mention| mention.job == "all")
            .for_each(|mention| mention.job = "*".into());
        if mentions.is_empty() {
            ensure!(!owners.is_empty(), "no job was named");
            mentions.push(Mention::parse("*")?);
        }
        if owners.is_empty() {
            owners.push(user());
        }
        Ok((selection::live(&mut self.client, &mentions, &owners)?, mentions, owners))
    }

    /// Asks for the change, and has `report` tell of each job how it went.
    fn change(
        &mut self,
        parsed: &Parsed,
        unknown_status: u8,
        request: impl Fn(Vec<Target>) -> JobRequest,
        mut report: impl FnMut(&mut Self, &Pick<'_>, Option<&Refusal>) -> Result<()>,
    ) -> Result<()> {
        let (page, mentions, owners) = self.find(parsed)?;
        let picks = self.pick(&page, &mentions, &owners, unknown_status)?;
        let refused = self.client.change(picks.iter().flat_map(Pick::targets), request)?;
        let refusals: BTreeMap<_, _> = refused.into_iter().map(|(target, why)| (target.job, why)).collect();
        for pick in &picks {
            match refusals.get(&pick.listing.record.id) {
                Some(Refusal::NotWaiting | Refusal::NothingRunning) if pick.is_incidental => {}
                refusal => report(self, pick, refusal)?,
            }
        }
        Ok(())
    }

    fn pick<'a>(
        &mut self,
        page: &'a Page,
        mentions: &[Mention],
        owners: &[String],
        unknown_status: u8,
    ) -> Result<Vec<Pick<'a>>> {
        let mut picks = Vec::new();
        for mention in mentions {
            let listings = selection::meant(page, mention, owners);
            match listings[..] {
                [] if mention.job == "*" => self.fail(
                    1,
                    format!("There is no job registered for the following user: {}", owners.join(", ")),
                )?,
                [] => self.fail(unknown_status, format!("denied: job \"{}\" does not exist", mention.job))?,
                _ => {}
            }
            for listing in listings {
                // A job that is no array has the one task 1.
                let is_whole = |tasks: &IndexSet| listing.record.spec.array.is_none() && tasks.contains(1);
                let named = mention.tasks.as_ref().filter(|tasks| !is_whole(tasks));
                match named.map(|named| (named, live_among(listing, named))) {
                    Some((named, live)) if live.is_empty() => {
                        let (id, tasks) = (listing.record.id, task_list(named));
                        self.fail(
                            unknown_status,
                            format!("denied: job-array task \"{id}.{tasks}\" does not exist"),
                        )?
                    }
                    tasks => {
                        let (tasks, is_incidental) = (tasks.map(|(_, live)| live), is_pattern(&mention.job));
                        picks.push(Pick { listing, tasks, is_incidental })
                    }
                }
            }
        }
        Ok(picks)
    }

    fn refused(&mut self, pick: &Pick<'_>, why: &Refusal, denied_status: u8) -> Result<()> {
        let id = pick.listing.record.id;
        match why {
            Refusal::NotOwner { .. } => self.fail(
                denied_status,
                format!("denied: \"{}\" must be at least owner of job {id} to change job attributes", user()),
            ),
            _ => self.fail(1, format!("denied: job {id}: {}", wording::refusal(why))),
        }
    }
}

impl Pick<'_> {
    fn targets(&self) -> impl Iterator<Item = Target> {
        let indexes = self.tasks.iter().flat_map(IndexSet::iter).map(Some);
        indexes
            .chain(self.tasks.is_none().then_some(None))
            .map(|index| Target { job: self.listing.record.id, index })
    }

    fn running(&self) -> impl Iterator<Item = u32> {
        jobs::running(self.listing)
            .map(|task| task.attempt.task.index)
            .filter(|&index| self.tasks.iter().all(|tasks| tasks.contains(index)))
    }

    /// As in `job 3`, or `job-array task 3.1`.
    fn title(&self, index: u32) -> String {
        let record = &self.listing.record;
        match record.spec.array {
            Some(_) => format!("job-array task {}.{index}", record.id),
            None => format!("job {}", record.id),
        }
    }
}

fn live_among(listing: &Listing, named: &IndexSet) -> IndexSet {
    let Some(array) = &listing.record.spec.array else { return IndexSet::default() };
    let started = jobs::running(listing)
        .map(|task| task.attempt.task.index)
        .chain(listing.standing.requeued.keys().copied());
    let (few, many) = if named.len() < array.indexes.len() {
        (named, &listing.standing.pending)
    } else {
        (&listing.standing.pending, named)
    };
    few.iter()
        .filter(|&index| many.contains(index))
        .chain(started.filter(|&index| named.contains(index)))
        .collect()
}

fn tell(message: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", wording::printable(&message.to_string()))?)
}

pub fn qdel(arguments: Vec<OsString>) -> Result<u8> {
    let (parsed, me) = (QDEL.parse(arguments)?, user());
    let mut session = Session::open()?;
    session.change(&parsed, 1, JobRequest::Cancel, |session, pick, refusal| {
        let (id, standing) = (pick.listing.record.id, &pick.listing.standing);
        match refusal {
            Some(Refusal::NotOwner { .. }) => {
                let text =
                    format!("{me} - you do not have the necessary privileges to delete the job \"{id}\"");
                return session.fail(1, text);
            }
            Some(why) => return session.refused(pick, why, 1),
            None => {}
        }
        let running: IndexSet = pick.running().collect();
        running.iter().try_for_each(|index| {
            tell(format!("{me} has registered the {} for deletion", pick.title(index)))
        })?;
        let waiting =
            |tasks: &IndexSet| tasks.iter().filter(|&index| !running.contains(index)).collect::<IndexSet>();
        match pick.tasks.as_ref().map(waiting) {
            None if standing.pending.is_empty() && standing.requeued.is_empty() => Ok(()),
            None => tell(format!("{me} has deleted job {id}")),
            Some(tasks) => match (tasks.len(), task_list(&tasks)) {
                (0, _) => Ok(()),
                (1, index) => tell(format!("{me} has deleted job-array task {id}.{index}")),
                (_, list) => tell(format!("{me} has deleted job-array tasks {list} of job {id}")),
            },
        }
    })?;
    Ok(session.status)
}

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
                // A job that cannot start has failed, so none is ever in that state.
                let (page, mentions, owners) = session.find(&own)?;
                for pick in session.pick(&page, &mentions, &owners, 1)? {
                    tell(format!("Job {} is not in error state", pick.listing.record.id))?;
                }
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
