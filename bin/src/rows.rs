//! Jobs as users see them: a row for each started task, and one for a job's tasks that have not started.

use std::collections::BTreeSet;

use fairing_messages::job::{Cause, Exit, Outcome, State, TaskRecord, Usage};
use fairing_messages::request::{Listing, Page, Refusal, Target};
use fairing_messages::{HostName, IndexSet, JobId, TaskId, Timestamp};
use fairing_node::client::{Client, ClientError};
use serde::Serialize;

use crate::wording;

const LONG_LIST: usize = 32;

/// Its fields are those of `fairing jobs --json`.
#[derive(Clone, Serialize)]
pub struct Row<'a> {
    pub id: JobId,
    /// The array index, if the row is one task of an array.
    pub task: Option<u32>,
    /// The array indexes, if the row stands for the tasks that never started.
    pub tasks: Option<IndexSet>,
    pub name: &'a str,
    pub user: &'a str,
    pub state: State,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    pub hosts: Vec<&'a HostName>,
    pub attempt: u32,
    pub reason: Option<String>,
    pub queue: &'a str,
    pub project: Option<&'a str>,
    pub ranks: u32,
    pub cpus: u32,
    pub memory: u64,
    pub memory_per_cpu: u64,
    pub gpus: u32,
    pub time_limit: Option<f64>,
    pub exclusive: bool,
    pub priority: i32,
    pub begin: Option<f64>,
    pub after: Vec<JobId>,
    pub submitted: f64,
    pub started: Option<f64>,
    pub ended: Option<f64>,
    pub output: Option<String>,
    pub cpu_time: f64,
    pub peak_memory: u64,
    pub read: u64,
    pub written: u64,
    pub simulated: bool,
    #[serde(skip)]
    pub listing: &'a Listing,
    #[serde(skip)]
    pub record: Option<&'a TaskRecord>,
}

fn seconds(time: Timestamp) -> f64 {
    time.0 as f64 / 1000.0
}

impl<'a> Row<'a> {
    fn of_job(listing: &'a Listing, state: State, reason: Option<String>) -> Self {
        let (record, spec) = (&listing.record, &listing.record.spec);
        Self {
            id: record.id,
            task: None,
            tasks: None,
            name: &spec.name,
            user: &record.owner.name,
            state,
            exit_code: None,
            signal: None,
            hosts: Vec::new(),
            attempt: 0,
            reason: reason
                .or_else(|| spec.resources.is_simulated.then(|| "simulated: nothing is run".into())),
            queue: &spec.queue,
            project: spec.project.as_deref(),
            ranks: spec.resources.ranks,
            cpus: spec.resources.cpus,
            memory: spec.resources.memory,
            memory_per_cpu: spec.resources.memory_per_slot,
            gpus: spec.resources.gpus,
            time_limit: spec.resources.time.map(|limit| limit.as_secs_f64()),
            exclusive: spec.resources.is_exclusive,
            priority: spec.priority,
            begin: spec.begin.map(seconds),
            after: spec.after.iter().map(|dependency| dependency.on.job).collect(),
            submitted: seconds(record.submitted),
            started: None,
            ended: None,
            output: None,
            cpu_time: 0.0,
            peak_memory: 0,
            read: 0,
            written: 0,
            simulated: spec.resources.is_simulated,
            listing,
            record: None,
        }
    }

    fn waiting(listing: &'a Listing) -> Self {
        let state = if listing.standing.held { State::Held } else { State::Pending };
        Self::of_job(
            listing,
            state,
            Some(wording::obstacle(listing.obstacle.as_ref(), &listing.record.spec.resources)),
        )
    }

    fn withdrawn(listing: &'a Listing, cause: &Cause) -> Self {
        let outcome = Outcome::from(cause.clone());
        Self {
            ended: listing.standing.ended.map(seconds),
            ..Self::of_job(listing, outcome.state(), wording::outcome(&outcome, None))
        }
    }

    fn of_task(listing: &'a Listing, record: &'a TaskRecord, silent: &[HostName]) -> Self {
        let hosts: Vec<&HostName> = record.seats.iter().map(|seat| &seat.host).collect();
        let unheard: Vec<&HostName> = hosts.iter().copied().filter(|host| silent.contains(host)).collect();
        let outcome = record.outcome.as_ref().filter(|_| record.ended.is_some());
        let (state, reason) = match outcome {
            Some(outcome) => (outcome.state(), wording::outcome(outcome, hosts.first().copied())),
            None if !unheard.is_empty() => {
                (State::Unknown, Some(format!("no report has come from {}", wording::hosts(unheard))))
            }
            None if record.is_suspended && record.outcome.is_none() => {
                (State::Suspended, Some("suspended until `fairing resume`".into()))
            }
            None => {
                (State::Running, record.outcome.as_ref().map(|_| "ending: its hosts are clearing up".into()))
            }
        };
        let Usage { cpu_micros, peak_memory, read, written } = record.usage();
        let exit = outcome.and_then(|outcome| outcome.exit);
        let output = listing
            .record
            .spec
            .files
            .as_ref()
            .zip(hosts.first())
            .map(|(files, host)| fairing_node::output_path(&files.stdout, record.attempt.task, host).0);
        Self {
            exit_code: exit.map(Exit::status),
            signal: if let Some(Exit::Signal(signal)) = exit { Some(signal) } else { None },
            attempt: record.attempt.number,
            started: record.started.map(seconds),
            ended: record.ended.map(seconds),
            output: output.filter(|_| record.started.is_some()).map(|path| path.to_string_lossy().into()),
            cpu_time: cpu_micros as f64 / 1e6,
            peak_memory,
            read,
            written,
            record: Some(record),
            hosts,
            ..Self::of_job(listing, state, reason).for_index(record.attempt.task.index)
        }
    }

    fn for_index(self, index: u32) -> Self {
        Self { task: self.listing.record.spec.array.as_ref().map(|_| index), ..self }
    }

    fn for_indexes(self, indexes: &IndexSet) -> Self {
        Self { tasks: self.listing.record.spec.array.as_ref().map(|_| indexes.clone()), ..self }
    }

    /// As in `1:02:03`. Empty until it has started.
    pub fn elapsed(&self, now: Timestamp) -> String {
        let all = self.started.map(|started| (self.ended.unwrap_or(seconds(now)) - started) as u64);
        all.map(|all| format!("{}:{:02}:{:02}", all / 3600, all / 60 % 60, all % 60)).unwrap_or_default()
    }

    /// As in `12`, `12.3` or `12.[4-9]`. A long list loses its middle.
    pub fn label(&self) -> String {
        match &self.tasks {
            Some(tasks) => {
                let text = tasks.to_string();
                match text.split(',').collect::<Vec<_>>()[..] {
                    [first, second, _, _, .., last] if text.len() > LONG_LIST => {
                        format!("{}.[{first},{second},...,{last}]", self.id)
                    }
                    _ => format!("{}.[{text}]", self.id),
                }
            }
            None => wording::target(Target { job: self.id, index: self.task }),
        }
    }
}

/// The rows of the page. With targets, only the rows that they name.
pub fn of<'a>(page: &'a Page, targets: &[Target], with_ended: bool) -> Vec<Row<'a>> {
    each(page, targets, with_ended).collect()
}

/// Likewise, without holding them all.
pub fn each<'a>(page: &'a Page, targets: &[Target], with_ended: bool) -> impl Iterator<Item = Row<'a>> {
    let targets: BTreeSet<Target> = targets.iter().copied().collect();
    page.jobs.iter().flat_map(move |listing| {
        let mut rows = Vec::with_capacity(1);
        let (job, standing) = (listing.record.id, &listing.standing);
        let whole = targets.is_empty() || targets.contains(&job.into());
        let named = targets
            .range(Target::from(job)..=Target { job, index: Some(u32::MAX) })
            .filter_map(|target| target.index);
        let is_wanted = |index: u32| whole || targets.contains(&Target { job, index: Some(index) });

        let started = listing.tasks.iter().filter(|task| is_wanted(task.attempt.task.index));
        rows.extend(started.map(|task| Row::of_task(listing, task, &page.silent)));
        let requeued = standing.requeued.iter().filter(|&(&index, _)| is_wanted(index));
        rows.extend(requeued.map(|(&index, tries)| Row {
            attempt: tries.attempts,
            ..Row::waiting(listing).for_index(index)
        }));
        let withdrawn =
            standing.withdrawn.iter().filter(|_| with_ended).map(|(indexes, cause)| (indexes, Some(cause)));
        for (indexes, cause) in
            withdrawn.chain([(&standing.pending, None)]).filter(|(indexes, _)| !indexes.is_empty())
        {
            let row = || cause.map_or_else(|| Row::waiting(listing), |cause| Row::withdrawn(listing, cause));
            match whole {
                true => rows.push(row().for_indexes(indexes)),
                false => rows.extend(
                    named
                        .clone()
                        .filter(|&index| indexes.contains(index))
                        .map(|index| row().for_index(index)),
                ),
            }
        }
        rows
    })
}

/// Reads the targets' jobs, and insists that every target exists.
pub fn fetch(client: &mut Client, targets: &[Target], summary: bool) -> Result<Page, ClientError> {
    let page = client.list_targets(targets, summary)?;
    targets.iter().try_for_each(|&target| find(&page, target).map(drop)).map_err(ClientError::Refused)?;
    Ok(page)
}

/// The target's job, provided that it has the target's task.
pub fn find(page: &Page, Target { job, index }: Target) -> Result<&Listing, Refusal> {
    let at = page.jobs.binary_search_by_key(&job, |listing| listing.record.id);
    let listing = &page.jobs[at.map_err(|_| Refusal::UnknownJob(job))?];
    let has = |index| listing.record.spec.array.as_ref().is_some_and(|array| array.indexes.contains(index));
    match index {
        Some(index) if !has(index) => Err(Refusal::UnknownTask(TaskId { job, index })),
        _ => Ok(listing),
    }
}
