//! The state machine with a clock, a queue and a disk of the test's own.

use std::collections::BTreeMap;

use fairing_actors::share::{Account, FairShare, Holding, ShareSettings};
use fairing_messages::job::{JobRecord, JobSpec, Resources, Seat, TaskRecord, User};
use fairing_messages::share::{Amounts, Edit, Fact, Node, Row, StoredShares};
use fairing_messages::{AttemptId, JobId, KeeperId, TaskId, Timestamp};

pub struct Rig {
    pub shares: FairShare,
    pub now: Timestamp,
    pub disk: Vec<Fact>,
    pub settings: ShareSettings,
    pub jobs: BTreeMap<JobId, Job>,
    last_id: u64,
}

pub struct Job {
    pub record: JobRecord,
    pub account: Account,
    pub priority: i32,
    pub task: Option<TaskRecord>,
}

pub fn cpu_only() -> ShareSettings {
    let weights = Amounts { cpu: 1.0, ..Amounts::default() };
    ShareSettings { halftime: Default::default(), weights, ..ShareSettings::default() }
}

/// From words such as `lab=2 .alice=1`, with a dot for each level down and `+` before a project.
pub fn tree(words: &str) -> Edit {
    let node = |word: &str| {
        let (path, shares) = word.split_once('=').unwrap();
        let name = path.trim_start_matches('.');
        let (depth, shares) = ((path.len() - name.len() + 1) as u32, shares.parse().unwrap());
        Node {
            depth,
            name: name.trim_start_matches('+').into(),
            shares,
            marked_project: name.starts_with('+'),
        }
    };
    let root = Node { depth: 0, ..node("Root=1") };
    Edit::SetTree {
        nodes: [root].into_iter().chain(words.split_whitespace().map(node)).collect(),
        add_projects: true,
    }
}

pub fn attempt(job: JobId) -> AttemptId {
    AttemptId { task: TaskId { job, index: 0 }, number: 1 }
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-6 * expected.abs().max(1.0), "{found} is not {expected}");
}

impl Rig {
    pub fn new(settings: ShareSettings) -> Self {
        let now = Timestamp(1_700_000_000_000);
        let shares = FairShare::recover(StoredShares::default(), settings, [], now);
        Self { shares, now, disk: Vec::new(), settings, jobs: BTreeMap::new(), last_id: 0 }
    }

    pub fn with_tree(settings: ShareSettings, words: &str) -> Self {
        let mut rig = Self::new(settings);
        rig.edit(tree(words));
        rig
    }

    #[track_caller]
    pub fn edit(&mut self, edit: Edit) {
        self.shares.edit(edit, self.now).unwrap();
    }

    pub fn pass_seconds(&mut self, seconds: u64) {
        self.now.0 += seconds * 1000;
    }

    /// `owner` is `user` or `user@project`.
    pub fn submit(&mut self, owner: &str) -> JobId {
        self.submit_with(owner, 0, Resources::default())
    }

    pub fn submit_with(&mut self, owner: &str, priority: i32, resources: Resources) -> JobId {
        let (user, project) = owner.split_once('@').map_or((owner, None), |(user, to)| (user, Some(to)));
        self.last_id += 1;
        let (id, account) = (JobId(self.last_id), self.shares.account(user, project));
        let spec = JobSpec { project: project.map(Into::into), resources, ..JobSpec::default() };
        let (owner, origin) = (User { uid: 1, gid: 1, name: user.into() }, "n1".parse().unwrap());
        let record = JobRecord { id, owner, origin, submitted: self.now, spec };
        self.jobs.insert(id, Job { record, account, priority, task: None });
        self.shares.set_ready(id, account, priority, true);
        id
    }

    pub fn start(&mut self, id: JobId) -> JobId {
        let job = self.jobs.get_mut(&id).unwrap();
        let wanted = job.record.spec.resources;
        let seat = Seat {
            host: job.record.origin.clone(),
            keeper: KeeperId(0, 0),
            ranks: 1,
            slots: wanted.ranks * wanted.cpus,
            memory: wanted.memory,
            gpus: (0..wanted.gpus).collect(),
            usage: Default::default(),
        };
        let holding = Holding::of(std::slice::from_ref(&seat));
        let (attempt, started) = (attempt(id), Some(self.now));
        job.task = Some(TaskRecord {
            attempt,
            seats: vec![seat],
            earlier_runs: 0,
            started,
            is_suspended: false,
            outcome: None,
            ended: None,
        });
        self.shares.started(attempt, job.account, holding, self.now);
        self.shares.set_ready(id, job.account, job.priority, false);
        id
    }

    pub fn run(&mut self, owner: &str) -> JobId {
        let id = self.submit(owner);
        self.start(id)
    }

    pub fn start_next(&mut self) -> Option<JobId> {
        let started = self.shares.offer(self.now).map(|id| self.start(id));
        self.shares.end_pass();
        started
    }

    /// Whether it runs or waits.
    pub fn end(&mut self, id: JobId) {
        let job = self.jobs.remove(&id).unwrap();
        self.shares.set_ready(id, job.account, job.priority, false);
        self.shares.ended(attempt(id), self.now);
    }

    pub fn owner(&self, id: JobId) -> &str {
        &self.jobs[&id].record.owner.name
    }

    /// What a pass is offered if it skips everything.
    pub fn line(&mut self) -> Vec<JobId> {
        let line =
            std::iter::from_fn(|| self.shares.offer(self.now).inspect(|_| self.shares.skip())).collect();
        self.shares.end_pass();
        line
    }

    /// Returns how many facts it wrote.
    pub fn commit(&mut self) -> usize {
        let Some(change) = self.shares.take_change() else { return 0 };
        if change.is_whole {
            self.disk.clear();
        }
        self.disk.extend_from_slice(&change.facts);
        change.facts.len()
    }

    /// Commits, as the queue does with every start and end, and forgets all that is not on the disk.
    pub fn restart(&mut self) {
        self.commit();
        let facts = serde_json::from_str(&serde_json::to_string(&self.disk).unwrap()).unwrap();
        let running = self.jobs.values().filter_map(|job| Some((&job.record, job.task.as_ref()?)));
        self.shares = FairShare::recover(StoredShares { facts }, self.settings, running, self.now);
        for (&id, job) in &mut self.jobs {
            job.account = self.shares.account(&job.record.owner.name, job.record.spec.project.as_deref());
            self.shares.set_ready(id, job.account, job.priority, job.task.is_none());
        }
    }

    pub fn rows(&self) -> Vec<Row> {
        self.shares.report(self.now).unwrap().rows
    }

    #[track_caller]
    pub fn row(&self, path: &str) -> Row {
        self.rows().into_iter().find(|row| row.path == path).expect("there is no such row")
    }
}
