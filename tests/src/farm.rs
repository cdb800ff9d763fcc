//! The real queue and scheduler in virtual time, on hosts that do exactly as they are told.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_actors::host::{Assignment, HostEvent, HostStatus};
use fairing_actors::job::{Caller, Effect, Queue, Ticket};
use fairing_actors::schedule::Rules;
use fairing_actors::settings::Settings;
use fairing_actors::store::{Change, Recovered};
use fairing_messages::host::Capacity;
use fairing_messages::job::{Exit, JobSpec, Outcome, OutputFiles, Program, Standing, TaskRecord, User};
use fairing_messages::peer::{RequestId, SessionId};
use fairing_messages::request::{Answer, JobRequest, Refusal, Reply, Submission};
use fairing_messages::{AttemptId, HostName, JobId, JobKey, KeeperId, TaskId, Timestamp};

/// How long a task runs, and whether it succeeds.
pub type Script = Box<dyn FnMut(TaskId) -> (Duration, bool)>;

pub struct Farm {
    pub now: Timestamp,
    /// The latest record of each task that has started or was cancelled alone.
    pub tasks: BTreeMap<TaskId, TaskRecord>,
    pub standings: HashMap<JobId, Standing>,
    /// How long each scheduling pass took.
    pub passes: Vec<Duration>,
    queue: Queue,
    script: Script,
    program: Arc<Program>,
    ends: BinaryHeap<Reverse<(Timestamp, AttemptId, HostName, bool)>>,
    requests: u64,
    answer: Option<Answer>,
}

impl Farm {
    /// The hosts are `n1` and so on.
    pub fn new(hosts: impl IntoIterator<Item = Capacity>, rules: Rules, script: Script) -> Self {
        let (now, settings) = (Timestamp(0), Settings { rules: rules.into(), ..Settings::default() });
        let mut queue = Queue::recover(&mut Recovered::default(), &settings, now);
        for (number, capacity) in (1..).zip(hosts) {
            let status = HostStatus { capacity, keeper: Some(KeeperId(1, 1)), ..HostStatus::default() };
            queue.on_host(&format!("n{number}").parse().unwrap(), HostEvent::Changed(status), now);
        }
        let program =
            Program { arguments: vec!["job".into()], directory: "/".into(), ..Program::default() }.into();
        let (tasks, standings, passes, ends, requests, answer) = Default::default();
        Self { now, tasks, standings, passes, queue, script, program, ends, requests, answer }
    }

    /// The host is above a load threshold, or no longer.
    pub fn set_cooling(&mut self, host: &str, capacity: Capacity, is_cooling: bool) {
        let keeper = (!is_cooling).then_some(KeeperId(1, 1));
        let status = HostStatus { capacity, keeper, is_cooling, ..HostStatus::default() };
        self.queue.on_host(&host.parse().unwrap(), HostEvent::Changed(status), self.now);
        self.settle();
    }

    /// As user `uN`. A scheduling pass follows.
    pub fn ask(&mut self, uid: u32, request: JobRequest) -> Answer {
        self.requests += 1;
        let (host, user): (HostName, _) =
            ("n1".parse().unwrap(), User { uid, gid: uid, name: format!("u{uid}") });
        let ticket = Ticket {
            host: host.clone(),
            request: RequestId { session: SessionId(self.requests), number: 0 },
        };
        let caller = Caller { user, host, is_on_admin_host: true, is_admin: false };
        self.queue.on_request(ticket, &caller, request, self.now, Instant::now());
        self.settle();
        self.answer.take().expect("the request should be answered at once")
    }

    pub fn submit(&mut self, uid: u32, spec: JobSpec) -> Result<JobId, Refusal> {
        let files = Some(OutputFiles { stdout: "/".into(), ..OutputFiles::default() });
        let (spec, program) = (JobSpec { name: "job".into(), files, ..spec }, Some(self.program.clone()));
        let submission =
            Submission { key: JobKey(u128::from(self.requests).to_le_bytes()), spec, program, held: false };
        match self.ask(uid, JobRequest::Submit(submission.into()))? {
            Reply::Submitted(id) => Ok(id),
            other => panic!("{other:?}"),
        }
    }

    pub fn run_until(&mut self, until: Timestamp) {
        loop {
            let next_end = self.ends.peek().map(|Reverse((at, ..))| *at);
            let next = next_end.into_iter().chain(self.queue.next_batch()).min().filter(|&at| at <= until);
            self.now = self.now.max(next.unwrap_or(until));
            if next.is_none() {
                return;
            }
            while self.ends.peek().is_some_and(|Reverse((at, ..))| *at <= self.now) {
                let Reverse((_, attempt, host, succeeds)) = self.ends.pop().unwrap();
                let outcome = Outcome { exit: Some(Exit::Code(u8::from(!succeeds))), cause: None };
                self.queue.on_host(&host, HostEvent::Ended(attempt, outcome, None), self.now);
            }
            self.settle();
        }
    }

    /// In seconds, when the job's first task last started.
    pub fn start_of(&self, job: JobId) -> Option<u64> {
        let (_, task) =
            self.tasks.range(TaskId { job, index: 0 }..=TaskId { job, index: u32::MAX }).next()?;
        Some(task.started?.0 / 1000)
    }

    fn settle(&mut self) {
        let mut has_news = true;
        while std::mem::take(&mut has_news) {
            let began = Instant::now();
            let batch = self.queue.take_batch(self.now);
            self.passes.push(began.elapsed());
            for change in batch.changes {
                match change {
                    Change::Task(task) => _ = self.tasks.insert(task.attempt.task, task),
                    Change::Standing(job, standing) => _ = self.standings.insert(job, standing),
                    _ => {}
                }
            }
            for effect in batch.effects {
                match effect {
                    Effect::Answer(_, answer) => self.answer = Some(answer),
                    Effect::Assign(host, assignment) => has_news |= self.obey(host, assignment),
                    _ => {}
                }
            }
        }
    }

    /// Says whether the queue has heard something that needs another batch.
    fn obey(&mut self, host: HostName, assignment: Assignment) -> bool {
        let event = match assignment {
            Assignment::Launch { launch, .. } if launch.first => {
                let (length, succeeds) = (self.script)(launch.attempt.task);
                self.ends.push(Reverse((self.now.after(length), launch.attempt, host, succeeds)));
                return false;
            }
            Assignment::Launch { launch, .. } => HostEvent::Seated(launch.attempt),
            Assignment::Stop { attempt, .. } => HostEvent::Ended(attempt, Outcome::default(), None),
            _ => return false,
        };
        self.queue.on_host(&host, event, self.now);
        true
    }
}
