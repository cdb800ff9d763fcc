//! The jobs that a command's ids and filters name.

use std::time::Duration;

use anyhow::Result;
use fairing_messages::request::{Filter, Page, Period, Scope, Target};
use fairing_messages::{HostList, Timestamp};
use fairing_node::client::Client;
use nix::unistd::{Uid, User, getuid};

use super::arguments::{Given, invalid};
use super::job::{self, Job, Status};
use super::times;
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

fn name_of(uid: Uid) -> String {
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

pub fn me() -> String {
    name_of(getuid())
}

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
}

impl Selection {
    pub fn of(targets: Vec<Target>) -> Self {
        Self { targets, ..Self::default() }
    }

    pub fn read(given: &Given, targets: Vec<Target>) -> Result<Self> {
        let user = |text: String| text.parse().map_or(text, |uid| name_of(Uid::from_raw(uid)));
        Ok(Self {
            targets,
            users: given.list("user").into_iter().map(user).chain(given.has("me").then(me)).collect(),
            states: given.has("states").then(|| states(&given.list("states"))).transpose()?,
            names: given.list("name"),
            partitions: given.list("partition"),
            accounts: given.list("account"),
            qualities: given.list("qos"),
            nodes: given.read("nodelist", str::parse)?,
        })
    }

    pub fn has_filters(&self) -> bool {
        let lists = [&self.users, &self.names, &self.partitions, &self.accounts, &self.qualities];
        lists.iter().any(|list| !list.is_empty()) || self.states.is_some() || self.nodes.is_some()
    }

    /// Without a period, only what has not ended.
    pub fn fetch(&self, client: &mut Client, period: Option<Period>) -> Result<Page> {
        if self.targets.iter().any(|target| target.index.is_some()) {
            return Ok(client.list_targets(&self.targets, false)?);
        }
        let scope = match (&self.targets[..], period) {
            ([], None) => Scope::Queue,
            ([], Some(_)) => Scope::All,
            (targets, _) => Scope::Jobs(targets.iter().map(|target| target.job).collect()),
        };
        let (users, names, period) = (self.users.clone(), self.names.clone(), period.unwrap_or_default());
        Ok(client.search(scope, Filter { users, names, period, ..Filter::default() }, false)?)
    }

    /// With `task_by_task`, each waiting task has a row of its own.
    pub fn jobs<'a>(&self, page: &'a Page, task_by_task: bool) -> Vec<Job<'a>> {
        let mut jobs = Vec::with_capacity(page.jobs.len());
        for job in rows::of(page, &self.targets, true).into_iter().map(Job).filter(|job| self.admits(job)) {
            match job.tasks.as_ref().filter(|tasks| task_by_task || tasks.len() == 1 && job.has_ended()) {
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
