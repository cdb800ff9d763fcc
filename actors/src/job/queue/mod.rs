//! The state of every job that has not ended.

mod attempts;
mod lifecycle;
mod requests;
#[cfg(test)]
mod tests;
mod watchers;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_messages::job::{JobSpec, Standing, State, TaskRecord};
use fairing_messages::keeper::Definition;
use fairing_messages::request::{Answer, Obstacle, Page};
use fairing_messages::{HostName, JobId, JobKey, Timestamp};

use self::watchers::Watchers;
use super::Ticket;
use super::programs::Programs;
use crate::host::{Assignment, HostStatus};
use crate::schedule::Cluster;
use crate::share::{Account, FairShare, ShareSettings};
use crate::store::{Change, Recovered};

/// A submission that is repeated within this time makes no second job. Clients give up far sooner.
pub const RETRY_WINDOW: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub enum Effect {
    Answer(Ticket, Answer),
    Assign(HostName, Assignment),
    Submitted,
    Started,
    Ended(State),
}

/// The effects may take place only once the changes are on disk.
#[derive(Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    pub effects: Vec<Effect>,
}

struct Job {
    definition: Arc<Definition>,
    standing: Standing,
    account: Account,
    running: BTreeMap<u32, Running>,
    /// The jobs that must succeed before this one starts, and have not yet.
    blockers: BTreeSet<JobId>,
    dependents: Vec<JobId>,
}

struct Running {
    record: TaskRecord,
    /// The hosts that have not yet confirmed their seat.
    unseated: HashSet<HostName>,
    /// The hosts on which something of the task may remain, each with its position among the seats.
    occupied: HashMap<HostName, usize>,
    /// The batch program waits until the other hosts are ready, so that their faults cost it no run.
    is_gated: bool,
    may_have_run: bool,
}

impl Job {
    fn spec(&self) -> &JobSpec {
        &self.definition.record.spec
    }

    fn has_waiting_tasks(&self) -> bool {
        !self.standing.pending.is_empty() || !self.standing.requeued.is_empty()
    }

    fn is_ready(&self) -> bool {
        self.has_waiting_tasks() && self.own_obstacle().is_none()
    }

    /// What keeps it out of the line, whatever the cluster has free.
    fn own_obstacle(&self) -> Option<Obstacle> {
        let limit = self.spec().array.as_ref().and_then(|array| array.limit);
        (self.standing.held.then_some(if self.standing.restored {
            Obstacle::Restored
        } else {
            Obstacle::Held
        }))
        .or(self.blockers.first().copied().map(Obstacle::Dependency))
        .or(limit.filter(|&limit| self.running.len() >= limit as usize).map(Obstacle::ArrayLimit))
    }
}

#[derive(Default)]
pub struct Queue {
    /// Boxed, since up to half of the table is empty.
    jobs: HashMap<JobId, Box<Job>>,
    last_id: u64,
    /// Ids that a restore has passed over.
    gaps: Vec<Range<u64>>,
    programs: Programs,
    /// Any other job up to `last_id` that is not in `jobs` has succeeded.
    unsuccessful: HashSet<JobId>,
    by_key: HashMap<(u32, JobKey), JobId>,
    keys_by_age: VecDeque<(Timestamp, u32, JobKey)>,
    cluster: Cluster,
    silent_hosts: BTreeSet<HostName>,
    /// Has the line: the jobs that wait for nothing but resources.
    shares: FairShare,
    /// Jobs that only a host that is down could take. They let the others pass.
    parked: BTreeSet<JobId>,
    watchers: Watchers,
    /// Jobs whose standing is not yet in `batch`.
    changed: BTreeSet<JobId>,
    batch: Batch,
}

impl Queue {
    /// The first batch tells each host's actor what that host should be running.
    pub fn recover(recovered: &mut Recovered, share_settings: ShareSettings, now: Timestamp) -> Self {
        let running =
            recovered.live.iter().flat_map(|(job, _, tasks)| tasks.iter().map(|task| (&job.record, task)));
        let shares = FairShare::recover(std::mem::take(&mut recovered.shares), share_settings, running, now);
        let mut queue = Self {
            last_id: recovered.last_id,
            shares,
            gaps: std::mem::take(&mut recovered.gaps),
            ..Self::default()
        };
        queue.unsuccessful.extend(recovered.unsuccessful.drain(..));
        queue.by_key.reserve(recovered.recent.len());
        for (submitted, uid, key, id) in std::mem::take(&mut recovered.recent) {
            queue.remember_key(submitted, uid, key, id);
        }
        for host in &recovered.hosts {
            let capacity =
                host.profile.as_ref().map(|profile| profile.hardware.capacity.clone()).unwrap_or_default();
            queue.cluster.set_host(&host.name, HostStatus { capacity, ..HostStatus::default() });
        }
        queue.jobs.reserve(recovered.live.len());
        // A long queue must not be in memory twice.
        recovered.live.reverse();
        while let Some((definition, standing, tasks)) = recovered.live.pop() {
            if recovered.live.len().is_multiple_of(4096) {
                recovered.live.shrink_to_fit();
            }
            let id = definition.record.id;
            queue.insert(definition, standing);
            tasks.into_iter().for_each(|task| queue.occupy(task, false));
            // No host is up yet, so the first pass would only take it out of the line again.
            queue.parked.extend(queue.jobs[&id].is_ready().then_some(id));
        }
        queue
    }

    /// Runs one scheduling pass for all the events since the last, and takes what has come of them.
    pub fn take_batch(&mut self, now: Timestamp) -> Batch {
        self.schedule(now);
        for id in std::mem::take(&mut self.changed) {
            self.batch
                .changes
                .extend(self.jobs.get(&id).map(|job| Change::Standing(id, job.standing.clone())));
        }
        self.batch.changes.extend(self.shares.take_change().map(Change::Shares));
        std::mem::take(&mut self.batch)
    }

    /// Adds what the store cannot know to a page of its rows.
    pub fn explain(&self, page: &mut Page) {
        page.silent = self.silent_hosts.iter().cloned().collect();
        let first = self.shares.first();
        for listing in &mut page.jobs {
            let id = listing.record.id;
            let Some(job) = self.jobs.get(&id) else { continue };
            for task in listing.tasks.iter_mut().filter(|task| task.ended.is_none()) {
                // Usage is stored only at the end.
                let running = job.running.get(&task.attempt.task.index).map(|running| &running.record);
                running
                    .filter(|now| now.attempt == task.attempt)
                    .inspect(|now| task.seats.clone_from(&now.seats));
            }
            if !job.has_waiting_tasks() {
                continue;
            }
            listing.obstacle = job.own_obstacle().or(Some(match first {
                _ if self.parked.contains(&id) => Obstacle::HostsDown,
                Some(first) if first != id => Obstacle::Behind(first),
                _ => Obstacle::Resources,
            }));
        }
    }

    /// Whether this submission has been accepted before.
    pub fn has_accepted(&self, uid: u32, key: JobKey) -> bool {
        self.by_key.contains_key(&(uid, key))
    }

    pub fn configure_shares(&mut self, settings: ShareSettings, now: Timestamp) {
        self.shares.configure(settings, now);
    }

    pub fn live_jobs(&self) -> usize {
        self.jobs.len()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.watchers.deadline()
    }

    fn insert(&mut self, definition: Arc<Definition>, standing: Standing) {
        let record = &definition.record;
        let mut blockers = BTreeSet::new();
        for blocker in &record.spec.after {
            if let Some(job) = self.jobs.get_mut(blocker) {
                job.dependents.push(record.id);
                blockers.insert(*blocker);
            }
        }
        if definition.program.is_none() {
            self.watchers.expect_attendant(record.id, record.origin.clone());
        }
        definition.program.iter().for_each(|program| self.programs.add(program));
        let account = self.shares.account(&record.owner.name, record.spec.project.as_deref());
        self.jobs.insert(
            record.id,
            Box::new(Job {
                definition,
                standing,
                account,
                running: BTreeMap::new(),
                blockers,
                dependents: Vec::new(),
            }),
        );
    }

    fn remember_key(&mut self, now: Timestamp, uid: u32, key: JobKey, id: JobId) {
        while let Some((_, uid, key)) = self.keys_by_age.pop_front_if(|(at, ..)| at.after(RETRY_WINDOW) < now)
        {
            self.by_key.remove(&(uid, key));
        }
        self.by_key.insert((uid, key), id);
        self.keys_by_age.push_back((now, uid, key));
    }

    /// Puts the job in the line or takes it out, as its state now demands.
    fn requeue(&mut self, id: JobId) {
        self.parked.remove(&id);
        if let Some(job) = self.jobs.get(&id) {
            self.shares.set_ready(id, job.account, 0, job.is_ready());
        }
    }

    /// No job passes one that could run once the cluster has room, so wide jobs do not starve.
    fn schedule(&mut self, now: Timestamp) {
        while let Some(id) = self.shares.offer(now) {
            let record = &self.jobs[&id].definition.record;
            if let Some(seats) = self.cluster.place(id, &record.spec.resources, record.owner.uid) {
                self.start(id, seats, now);
            } else if self.cluster.could_meet(&record.spec.resources, record.owner.uid) {
                break;
            } else {
                self.shares.set_ready(id, self.jobs[&id].account, 0, false);
                self.parked.insert(id);
            }
        }
        self.shares.end_pass();
    }
}
