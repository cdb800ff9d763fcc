//! The promises, held against what really ran and what is on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fairing_actors::store::Change;
use fairing_messages::job::{Cause, Exit, JobSpec, Loss, Outcome, State, TaskRecord};
use fairing_messages::request::{Answer, JobRequest, Reply, Target};
use fairing_messages::{AttemptId, JobId, TaskId};

use super::disk::Disk;
use super::scenario::{EXIT_REQUESTS, Scenario};

#[derive(Debug, PartialEq)]
pub enum Violation {
    IdNotOnDisk(JobId),
    IdReused(JobId),
    /// A submission that was repeated made this second job.
    Doubled(JobId),
    RanTwice(AttemptId),
    Overlap(AttemptId),
    PlacedAfterCancel(AttemptId),
    /// Before its dependency was met or it was released, or beyond its array's limit.
    PlacedTooSoon(AttemptId),
    /// More slots than the host has.
    Crowded(AttemptId),
    EndedTwice(TaskId),
    WrongStatus(AttemptId, Box<Outcome>),
    /// Not each of its tasks is counted once.
    Miscounted(JobId),
    /// What has not ended or emptied, long after the last fault.
    Left(String),
    /// What went wrong again, although nothing had failed.
    Relapse(String),
}

/// Two runs of one seed have the same.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// How each task ended, and in which attempt.
    pub endings: Vec<(AttemptId, Outcome)>,
    /// The attempts that asked to be set aside, and were.
    pub set_aside: u32,
    pub length: Duration,
}

/// What an attempt exits with if it is left alone. In a job that can, the first two ask for another.
pub fn own_status(
    AttemptId { task: TaskId { job, index }, number: attempt }: AttemptId,
    spec: &JobSpec,
) -> Exit {
    let number = job.0 as u8 * 7 + index as u8;
    let requests = [spec.exit_requests.rerun, spec.exit_requests.set_aside];
    let request = requests.get(attempt as usize - 1).copied().flatten();
    Exit::Code(request.unwrap_or(if number.is_multiple_of(3) { number % 98 } else { 0 }))
}

fn is_request(exit: Option<Exit>, spec: &JobSpec) -> bool {
    let requests = [spec.exit_requests.rerun, spec.exit_requests.set_aside];
    requests.into_iter().flatten().any(|status| exit == Some(Exit::Code(status)))
}

fn covers(target: &Target, task: TaskId) -> bool {
    target.job == task.job && target.index.is_none_or(|index| index == task.index)
}

#[derive(Default)]
pub struct Referee {
    is_mild: bool,
    has_lost_timeout: bool,
    /// By the number of their submission.
    ids: BTreeMap<usize, JobId>,
    cancelled: Vec<Target>,
    requeued: Vec<Target>,
    /// The tasks that have asked to wait for a release.
    set_aside: BTreeSet<TaskId>,
    has_released: bool,
    /// The attempts whose program has started, and how it has exited.
    runs: BTreeMap<AttemptId, Option<Exit>>,
    /// Where something of an attempt can be running.
    seats: BTreeSet<(usize, AttemptId)>,
    pub report: Report,
    pub violation: Option<Violation>,
}

impl Referee {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            is_mild: scenario.is_mild,
            has_lost_timeout: scenario.settings.timeouts.lost.is_some(),
            ..Self::default()
        }
    }

    pub fn insist(&mut self, holds: bool, violation: Violation) {
        if !holds {
            self.violation.get_or_insert(violation);
        }
    }

    pub fn asked(&mut self, request: &JobRequest) {
        match request {
            JobRequest::Requeue(targets) => self.requeued.extend(targets),
            JobRequest::Release(_) => self.has_released = true,
            _ => {}
        }
    }

    pub fn answered(&mut self, number: usize, request: &JobRequest, answer: &Answer, disk: &Disk) {
        match (request, answer) {
            (_, &Ok(Reply::Submitted(id))) => {
                self.insist(disk.jobs.contains_key(&id), Violation::IdNotOnDisk(id));
                let is_own = self.ids.iter().all(|(&other, &given)| (other == number) == (given == id));
                self.insist(is_own, Violation::IdReused(id));
                self.ids.insert(number, id);
            }
            (JobRequest::Cancel(targets), Ok(Reply::Done(refused))) if refused.is_empty() => {
                self.cancelled.extend(targets)
            }
            _ => {}
        }
    }

    pub fn furnished(&mut self, host: usize, attempt: AttemptId) {
        self.seats.insert((host, attempt));
    }

    pub fn started(&mut self, host: usize, attempt: AttemptId, spec: &JobSpec) {
        let task = attempt.task;
        let earlier =
            self.runs.iter().filter(|&(run, &exit)| run.task == task && !is_request(exit, spec)).count();
        let requeues = self.requeued.iter().filter(|target| covers(target, task)).count();
        let may_run = earlier <= requeues || spec.rerun && !self.is_mild;
        self.insist(may_run && !self.runs.contains_key(&attempt), Violation::RanTwice(attempt));
        let is_rival = |other: &AttemptId| other.task == task && self.runs.contains_key(other);
        self.insist(!self.seats.iter().any(|(_, other)| is_rival(other)), Violation::Overlap(attempt));
        self.runs.insert(attempt, None);
        self.furnished(host, attempt);
    }

    pub fn exited(&mut self, attempt: AttemptId, exit: Exit) {
        self.runs.entry(attempt).and_modify(|known| *known = Some(exit));
    }

    pub fn vacated(&mut self, host: usize, attempt: AttemptId) {
        self.seats.remove(&(host, attempt));
    }

    pub fn wiped(&mut self, host: usize) {
        self.seats.retain(|&(other, _)| other != host);
    }

    /// Sees each change just before the disk does.
    pub fn stored(&mut self, change: &Change, disk: &Disk) {
        match change {
            Change::Submitted(job) => {
                let id = job.record.id;
                self.insist(!disk.jobs.contains_key(&id), Violation::IdReused(id));
                self.insist(
                    disk.jobs.values().all(|(other, _)| other.key != job.key),
                    Violation::Doubled(id),
                );
            }
            Change::Task(record) => {
                let (task, before) = (record.attempt.task, disk.tasks.get(&record.attempt.task));
                self.insist(before.is_none_or(|before| before.ended.is_none()), Violation::EndedTwice(task));
                if record.ended.is_some() {
                    self.ended(record, disk);
                } else if before.is_none() {
                    self.placed(record, disk);
                }
            }
            Change::Requeued(TaskRecord {
                attempt, outcome: Some(Outcome { exit, cause: None }), ..
            }) if *exit == EXIT_REQUESTS.set_aside.map(Exit::Code) => {
                self.set_aside.insert(attempt.task);
                self.report.set_aside += 1;
            }
            Change::Standing(id, standing) if standing.ended.is_some() => {
                let tasks = disk.jobs[id].0.record.spec.array.as_ref().map_or(1, |array| array.indexes.len());
                self.insist(standing.succeeded + standing.unsuccessful == tasks, Violation::Miscounted(*id));
            }
            _ => {}
        }
    }

    fn placed(&mut self, record: &TaskRecord, disk: &Disk) {
        let (attempt, task) = (record.attempt, record.attempt.task);
        let is_cancelled = self.cancelled.iter().any(|target| covers(target, task));
        self.insist(!is_cancelled, Violation::PlacedAfterCancel(attempt));

        let spec = &disk.jobs[&task.job].0.record.spec;
        let mut awaited = spec.after.iter().map(|dependency| &disk.jobs[&dependency.on.job].1);
        let siblings = disk.tasks_of(task.job).filter(|other| other.ended.is_none()).count() as u32;
        let is_free = (self.has_released || !self.set_aside.contains(&task))
            && awaited.all(|standing| standing.ended.is_some() && standing.unsuccessful == 0)
            && spec.array.iter().flat_map(|array| array.limit).all(|limit| siblings < limit);
        self.insist(is_free, Violation::PlacedTooSoon(attempt));

        for seat in &record.seats {
            // An attempt that is ending may have given up some of its seats.
            let others =
                disk.tasks.values().filter(|other| other.outcome.is_none()).flat_map(|other| &other.seats);
            let used: u32 = others.filter(|other| other.host == seat.host).map(|other| other.slots).sum();
            self.insist(used + seat.slots <= super::scenario::SLOTS, Violation::Crowded(attempt));
        }
    }

    fn ended(&mut self, record: &TaskRecord, disk: &Disk) {
        let (attempt, outcome) = (record.attempt, record.outcome.clone().unwrap_or_default());
        let (spec, exit) =
            (&disk.jobs[&attempt.task.job].0.record.spec, self.runs.get(&attempt).copied().flatten());
        let is_true = match &outcome.cause {
            None => {
                outcome.exit == Some(own_status(attempt, spec))
                    && outcome.exit == exit
                    && !is_request(exit, spec)
            }
            Some(Cause::Timeout { .. }) => spec.resources.time.is_some(),
            Some(Cause::Cancelled { .. } | Cause::Unmet(_)) => true,
            Some(Cause::NotStarted(_)) => !self.is_mild,
            Some(Cause::Lost { how, host }) if !self.is_mild => match how {
                Loss::Lease => spec.rerun,
                Loss::Silence => self.has_lost_timeout && !spec.rerun,
                Loss::Removal => !disk.is_member(host),
                Loss::Restart => true,
                Loss::Restore => false,
            },
            Some(_) => false,
        };
        let has_tried_enough = !spec.rerun || outcome.state() != State::Lost || attempt.number >= 5;
        self.insist(is_true && has_tried_enough, Violation::WrongStatus(attempt, outcome.clone().into()));
        self.report.endings.push((attempt, outcome));
    }
}
