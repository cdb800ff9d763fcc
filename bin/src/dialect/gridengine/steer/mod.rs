//! The commands that change jobs. As in Grid Engine, what they say of each job goes to stdout.

mod qdel;
mod qmod;
mod waiting;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use fairing_messages::IndexSet;
use fairing_messages::request::{JobRequest, Listing, Page, Refusal, Target};
use fairing_node::client::Client;

pub use self::qdel::qdel;
pub use self::qmod::qmod;
pub use self::waiting::{qalter, qhold, qrls};
use super::arguments::{Given, Parsed, items};
use super::selection::{self, Mention};
use super::values::{is_pattern, parse_tasks, task_list};
use super::{jobs, user};
use crate::commands::connect;
use crate::wording;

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
        let is_stray = |given: &Given| given.name == "-t" && given.place == 0;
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
        report: impl FnMut(&mut Self, &Pick<'_>, Option<&Refusal>) -> Result<()>,
    ) -> Result<()> {
        let (page, mentions, owners) = self.find(parsed)?;
        let picks = self.pick(&page, &mentions, &owners, unknown_status)?;
        self.apply(&picks, request, report)
    }

    fn apply(
        &mut self,
        picks: &[Pick<'_>],
        request: impl Fn(Vec<Target>) -> JobRequest,
        mut report: impl FnMut(&mut Self, &Pick<'_>, Option<&Refusal>) -> Result<()>,
    ) -> Result<()> {
        let refused = self.client.change(picks.iter().flat_map(Pick::targets), request)?;
        let refusals: BTreeMap<_, _> = refused.into_iter().map(|(target, why)| (target.job, why)).collect();
        for pick in picks {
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
