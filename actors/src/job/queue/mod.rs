//! The state of every job that has not ended.

mod alteration;
mod attempts;
mod dependencies;
mod explain;
mod lifecycle;
mod line;
mod namesakes;
mod requests;
mod steps;
mod survey;
mod watchers;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use fairing_messages::job::{Dependency, JobSpec, Standing, TaskRecord};
use fairing_messages::request::{Answer, Obstacle};
use fairing_messages::{AttemptId, HostName, IndexSet, JobId, JobKey, TaskId, Timestamp};

use self::dependencies::Dependents;
use self::line::Line;
use self::namesakes::{Family, Namesakes};
use self::steps::Steps;
pub use self::survey::Survey;
use self::watchers::Watchers;
use super::programs::Programs;
use super::{Dormant, Ticket};
use crate::extension::Event;
use crate::host::{Assignment, HostStatus};
use crate::schedule::{Cluster, Quotas};
use crate::settings::Settings;
use crate::share::{Account, FairShare};
use crate::store::{Change, Recovered};

/// A submission that is repeated within this time makes no second job. Clients give up far sooner.
pub const RETRY_WINDOW: Duration = Duration::from_secs(600);

/// In a longer queue, waiting jobs are packed.
const SHORT_QUEUE: usize = 1000;

#[derive(Debug)]
pub enum Effect {
    Answer(Ticket, Answer),
    Assign(HostName, Assignment),
    Event(Event),
}

/// The effects may take place only once the changes are on disk.
#[derive(Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    pub effects: Vec<Effect>,
}

struct Job {
    definition: Dormant,
    standing: Standing,
    account: Account,
    running: BTreeMap<u32, Running>,
    /// Its group, while it is in line.
    group: Option<usize>,
    /// The dependencies of the whole job that are still open.
    blockers: BTreeSet<Dependency>,
    family: Family,
    /// It is a singleton, and not the first of its family.
    follows_namesake: bool,
    /// With dependencies task by task, the pending tasks that have met them.
    #[expect(clippy::box_collection, reason = "few jobs have it, and there may be millions")]
    ready: Option<Box<BTreeSet<u32>>>,
    /// The tasks that have ended one by one without success.
    failed: BTreeSet<u32>,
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
    steps: Option<Box<Steps>>,
    /// There may be steps whose clients have yet to claim their slots again.
    steps_are_in_doubt: bool,
}

impl Job {
    fn spec(&self) -> &JobSpec {
        &self.definition.record.spec
    }

    fn has_waiting_tasks(&self) -> bool {
        !self.standing.pending.is_empty() || !self.standing.requeued.is_empty()
    }

    /// The first task that may run again.
    fn next_rerun(&self) -> Option<u32> {
        self.standing.requeued.iter().find(|(_, tries)| tries.set_aside_by.is_none()).map(|(&index, _)| index)
    }

    /// What keeps it out of the line, whatever the cluster has free.
    fn own_obstacle(&self, now: Timestamp) -> Option<Obstacle> {
        if self.standing.held {
            return Some(if self.standing.restored { Obstacle::Restored } else { Obstacle::Held });
        }
        if self.standing.pending.is_empty() && self.next_rerun().is_none() {
            return self.standing.requeued.values().next()?.set_aside_by.map(Obstacle::SetAside);
        }
        let spec = self.spec();
        let limit = spec.array.as_ref().and_then(|array| array.limit);
        (self.unmet_dependency().map(Obstacle::Dependency))
            .or(self.follows_namesake.then_some(Obstacle::Namesake))
            .or(spec.begin.filter(|&begin| now < begin).map(Obstacle::Begin))
            .or(limit.filter(|&limit| self.running.len() >= limit as usize).map(Obstacle::ArrayLimit))
    }

    /// Packs a job that nothing will read until its turn, not even a listing.
    fn rest(&mut self) {
        if self.running.is_empty() && (self.group.is_some() || self.standing.held) {
            self.definition.rest();
        }
    }
}

#[derive(Default)]
pub struct Queue {
    /// Boxed, since up to half of the table is empty.
    jobs: foldhash::HashMap<JobId, Box<Job>>,
    last_id: u64,
    /// Ids that a restore has passed over.
    gaps: Vec<Range<u64>>,
    programs: Programs,
    /// Any other job up to `last_id` that is not in `jobs` has succeeded. See [`Standing::failures`].
    unsuccessful: HashMap<JobId, Box<[IndexSet]>>,
    by_key: HashMap<(u32, JobKey), JobId>,
    keys_by_age: VecDeque<(Timestamp, u32, JobKey)>,
    cluster: Cluster,
    silent_hosts: BTreeSet<HostName>,
    shares: FairShare,
    quotas: Quotas,
    line: Line,
    dependents: Dependents,
    namesakes: Namesakes,
    /// The jobs that have a start time, until it has come.
    beginnings: BTreeSet<(Timestamp, JobId)>,
    paused_steps: VecDeque<(Timestamp, AttemptId)>,
    watchers: Watchers,
    /// Jobs whose standing is not yet in `batch`.
    changed: BTreeSet<JobId>,
    batch: Batch,
}

impl Queue {
    /// The first batch tells each host's actor what that host should be running.
    pub fn recover(recovered: &mut Recovered, settings: &Settings, now: Timestamp) -> Self {
        let running =
            recovered.live.iter().flat_map(|(job, _, tasks)| tasks.iter().map(|task| (&job.record, task)));
        let shares = FairShare::recover(std::mem::take(&mut recovered.shares), settings.shares, running, now);
        let mut queue = Self {
            last_id: recovered.last_id,
            shares,
            gaps: std::mem::take(&mut recovered.gaps),
            ..Self::default()
        };
        queue.cluster.configure(settings.rules.clone());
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
        let (is_long, mut dependent) = (recovered.live.len() > SHORT_QUEUE, Vec::new());
        // A long queue must not be in memory twice.
        recovered.live.reverse();
        while let Some((definition, standing, tasks)) = recovered.live.pop() {
            if recovered.live.len().is_multiple_of(4096) {
                recovered.live.shrink_to_fit();
            }
            let (id, is_dependent) = (definition.record.id, !definition.record.spec.after.is_empty());
            queue.insert(definition, standing, now);
            tasks.into_iter().for_each(|task| queue.occupy(task, true));
            if is_dependent {
                dependent.push(id)
            } else {
                queue.line_up(id, now)
            }
            queue.jobs.get_mut(&id).filter(|_| is_long).into_iter().for_each(|job| job.rest());
        }
        for TaskId { job, index } in recovered.failed_tasks.drain(..) {
            queue.jobs.entry(job).and_modify(|job| _ = job.failed.insert(index));
        }
        for id in dependent {
            queue.register_dependencies(id, now);
            queue.line_up(id, now);
        }
        queue
    }

    /// Runs one scheduling pass for all the events since the last, and takes what has come of them.
    pub fn take_batch(&mut self, now: Timestamp) -> Batch {
        self.follow_endings(now);
        self.resume_steps(now);
        self.schedule(now);
        let is_long = self.jobs.len() > SHORT_QUEUE;
        for id in std::mem::take(&mut self.changed) {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            self.batch.changes.push(Change::Standing(id, job.standing.clone()));
            if is_long {
                job.rest();
            }
        }
        self.batch.changes.extend(self.shares.take_change().map(Change::Shares));
        std::mem::take(&mut self.batch)
    }

    /// Whether this submission has been accepted before.
    pub fn has_accepted(&self, uid: u32, key: JobKey) -> bool {
        self.by_key.contains_key(&(uid, key))
    }

    pub fn configure(&mut self, settings: &Settings, now: Timestamp) {
        self.shares.configure(settings.shares, now);
        self.cluster.configure(settings.rules.clone());
        self.quotas.forget_claims();
        self.line.call_all_back(&mut self.shares);
    }

    pub fn live_jobs(&self) -> usize {
        self.jobs.len()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.watchers.deadline()
    }

    /// When there must be another batch, even if nothing happens until then.
    pub fn next_batch(&self) -> Option<Timestamp> {
        let (begin, steps) =
            (self.beginnings.first().map(|&(at, _)| at), self.paused_steps.front().map(|&(at, _)| at));
        [begin, steps, self.line.deep_pass_at, self.cluster.next_replanning()].into_iter().flatten().min()
    }

    fn insert(&mut self, definition: Dormant, standing: Standing, now: Timestamp) {
        let record = &definition.record;
        self.quotas.count_job(record, true);
        self.beginnings.extend(record.spec.begin.map(|at| (at, record.id)));
        if definition.program.is_none() {
            self.watchers.expect_attendant(record.id, record.origin.clone());
        }
        definition.program.iter().for_each(|program| self.programs.add(program));
        let account = self.shares.account(&record.owner.name, record.spec.project.as_deref());
        let (running, group, blockers, follows_namesake, ready, failed) = Default::default();
        let (id, family) = (record.id, self.namesakes.family(record));
        self.jobs.insert(
            id,
            Job {
                definition,
                standing,
                account,
                running,
                group,
                blockers,
                family,
                follows_namesake,
                ready,
                failed,
            }
            .into(),
        );
        self.join_family(id, now);
    }

    fn remember_key(&mut self, now: Timestamp, uid: u32, key: JobKey, id: JobId) {
        while let Some((_, uid, key)) = self.keys_by_age.pop_front_if(|(at, ..)| at.after(RETRY_WINDOW) < now)
        {
            self.by_key.remove(&(uid, key));
        }
        self.by_key.insert((uid, key), id);
        self.keys_by_age.push_back((now, uid, key));
    }
}
