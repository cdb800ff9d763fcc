//! The jobs that a command's ids and filters name.

use std::time::Duration;

use anyhow::Result;
use fairing_messages::request::{Filter, Page, Period, Scope, Target};
use fairing_messages::{HostList, Timestamp};
use fairing_node::client::Client;
use nix::unistd::{Uid, User};

use super::arguments::{Given, invalid};
use super::job::{self, Job, Status};
use super::times;
use crate::dialect::people;
use crate::rows;

/// How long `squeue` and `scontrol` show a job that has ended. Some clients take its absence for its end.
pub const MIN_JOB_AGE: Duration = Duration::from_secs(300);

const STATES: [Status; 10] = [
    job::PENDING,
    job::RUNNING,
    job::SUSPENDED,
    job::COMPLETING,
    job::COMPLETED,
    job::FAILED,
    job::CANCELLED,
    job::TIMEOUT,
    job::OUT_OF_MEMORY,
    job::NODE_FAIL,
];
/// Clients ask for these too, and no job is ever in one.
const OTHER_STATES: &str = "BF BOOT_FAIL CF CONFIGURING DL DEADLINE PR PREEMPTED RD RESV_DEL_HOLD RF REQUEUE_FED \
    RH REQUEUE_HOLD RQ REQUEUED RS RESIZING RV REVOKED SE SPECIAL_EXIT SI SIGNALING SO STAGE_OUT ST STOPPED";

/// Since when a job that has ended is still shown.
pub fn recently() -> Timestamp {
    Timestamp(times::now().0.saturating_sub(MIN_JOB_AGE.as_millis() as u64))
}

/// A list that is empty holds for all.
#[derive(Default)]
pub struct Selection {
    pub targets: Vec<Target>,
    pub users: Vec<String>,
    pub states: Option<Vec<Status>>,
    names: Vec<String>,
    partitions: Vec<String>,
    accounts: Vec<String>,
    qualities: Vec<String>,
    nodes: Option<HostList>,
    /// Each waiting task has a row of its own.
    is_task_by_task: bool,
}

impl Selection {
    pub fn of(targets: Vec<Target>) -> Self {
        Self { targets, ..Self::default() }
    }

    pub fn read(given: &Given, targets: Vec<Target>) -> Result<Self> {
        let user = |text: String| {
            let numbered = text.parse().ok().and_then(|uid| User::from_uid(Uid::from_raw(uid)).ok()?);
            numbered.map_or(text, |user| user.name)
        };
        // A script's variable that was never set must not widen what `scancel` acts on.
        let list = |name| match given.list(name) {
            list if list.is_empty() && given.has(name) => Err(invalid(name, "it is empty")),
            list => Ok(list),
        };
        Ok(Self {
            targets,
            users: list("user")?.into_iter().map(user).chain(given.has("me").then(people::user)).collect(),
            states: given.has("states").then(|| states(&given.list("states"))).transpose()?,
            names: list("name")?,
            partitions: list("partition")?,
            accounts: list("account")?,
            qualities: list("qos")?,
            nodes: given.read("nodelist", str::parse)?,
            is_task_by_task: given.has("array"),
        })
    }

    pub fn has_filters(&self) -> bool {
        let lists = [&self.users, &self.names, &self.partitions, &self.accounts, &self.qualities];
        lists.iter().any(|list| !list.is_empty()) || self.states.is_some() || self.nodes.is_some()
    }

    /// Gives the jobs a page at a time, and the rows of one job together. Without a period, ended jobs
    /// may be left out. Says whether any of the targets is on record.
    pub fn visit(
        &self,
        client: &mut Client,
        period: Option<Period>,
        mut take: impl FnMut(&[Job<'_>]),
    ) -> Result<bool> {
        let mut has_found = false;
        let mut take = |page: Page| {
            has_found |= !page.jobs.is_empty();
            take(&self.jobs(&page))
        };
        let mut filter = Filter { period: period.unwrap_or_default(), ..Filter::default() };
        match &self.targets[..] {
            [] => {
                (filter.users, filter.names) = (self.users.clone(), self.names.clone());
                client.each_page(period.map_or(Scope::Queue, |_| Scope::All), filter, false, take)?
            }
            targets if targets.iter().any(|target| target.index.is_some()) => {
                take(client.list_targets(targets, false)?)
            }
            targets => client.each_page(
                Scope::Jobs(targets.iter().map(|target| target.job).collect()),
                filter,
                false,
                take,
            )?,
        }
        Ok(has_found)
    }

    fn jobs<'a>(&self, page: &'a Page) -> Vec<Job<'a>> {
        let mut jobs = Vec::with_capacity(page.jobs.len());
        for job in rows::each(page, &self.targets, true).map(Job).filter(|job| self.admits(job)) {
            match job
                .tasks
                .as_ref()
                .filter(|tasks| self.is_task_by_task || tasks.len() == 1 && job.has_ended())
            {
                Some(tasks) => {
                    let alike = rows::Row { tasks: None, ..job.0.clone() };
                    jobs.extend(
                        tasks.iter().map(|index| Job(rows::Row { task: Some(index), ..alike.clone() })),
                    )
                }
                None => jobs.push(job),
            }
        }
        jobs
    }

    fn admits(&self, job: &Job<'_>) -> bool {
        let has = |list: &[String], own: &str| list.is_empty() || list.iter().any(|item| item == own);
        let is_in = |states: &Vec<Status>| {
            states.contains(&job.status())
                || job.status() == job::COMPLETING && states.contains(&job::RUNNING)
        };
        has(&self.users, job.user)
            && has(&self.names, job.name)
            && has(&self.partitions, job.queue)
            && has(&self.accounts, job.project.unwrap_or_default())
            && (self.qualities.is_empty() || self.qualities.contains(&job.qos()))
            && self.states.as_ref().is_none_or(is_in)
            && self.nodes.as_ref().is_none_or(|list| job.hosts.iter().any(|host| list.contains(host)))
    }
}

fn states(words: &[String]) -> Result<Vec<Status>> {
    let mut states = Vec::new();
    for word in words.iter().map(|word| word.to_ascii_uppercase()) {
        match STATES.iter().find(|&&(name, code)| word == name || word == code) {
            Some(&state) => states.push(state),
            None if word == "ALL" => states.extend(STATES),
            None if OTHER_STATES.split(' ').any(|other| other == word) => {}
            None => return Err(invalid("states", format!("there is no job state {word}"))),
        }
    }
    Ok(states)
}
