//! Requests that are answered later, and the clients that foreground jobs depend on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use fairing_messages::job::Cause;
use fairing_messages::request::{Allocation, Answer, Refusal, Reply, Target};
use fairing_messages::{AttemptId, HostName, IndexSet, JobId, StepId, TaskId, Timestamp};

use super::{Effect, Job, Queue};
use crate::endpoint::LinkEvent;
use crate::job::{Caller, Ticket};

/// How long a foreground job waits for its client once the client's agent can be reached.
const ATTEND_WITHIN: Duration = Duration::from_secs(60);

pub(super) enum Watch {
    End(BTreeSet<Target>),
    Allocation(TaskId),
    Attend(JobId),
    /// It holds this step's slots, or else waits for some.
    Step(AttemptId, Option<StepId>),
}

#[derive(Default)]
pub(super) struct Watchers {
    open: HashMap<Ticket, Watch>,
    ends: BTreeMap<Target, HashSet<Ticket>>,
    allocations: HashMap<TaskId, HashSet<Ticket>>,
    attendants: HashMap<JobId, Ticket>,
    /// Foreground jobs without a client: where it should be, and when to give up on it.
    unattended: HashMap<JobId, (HostName, Option<Instant>)>,
}

impl Watchers {
    pub fn expect_attendant(&mut self, id: JobId, origin: HostName) {
        self.unattended.insert(id, (origin, None));
    }

    pub fn start_clock(&mut self, id: JobId, now: Instant) {
        self.unattended.entry(id).and_modify(|(_, by)| *by = Some(now + ATTEND_WITHIN));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.unattended.values().filter_map(|&(_, by)| by).min()
    }

    pub fn open(&mut self, ticket: Ticket, watch: Watch) {
        self.open.insert(ticket, watch);
    }

    fn close(&mut self, ticket: &Ticket) -> Option<Watch> {
        let watch = self.open.remove(ticket)?;
        match &watch {
            Watch::End(targets) => {
                targets.iter().for_each(|target| _ = self.ends.get_mut(target).map(|all| all.remove(ticket)))
            }
            Watch::Allocation(task) => _ = self.allocations.get_mut(task).map(|all| all.remove(ticket)),
            Watch::Attend(id) => _ = self.attendants.remove(id)?,
            Watch::Step(..) => {}
        }
        Some(watch)
    }
}

impl Queue {
    pub fn on_hang_up(&mut self, ticket: &Ticket, now: Timestamp) {
        match self.watchers.close(ticket) {
            Some(Watch::Attend(id)) => self.call_off(id, None, Cause::Abandoned, now),
            Some(Watch::Step(attempt, held)) => self.step_left(ticket, attempt, held, false),
            _ => {}
        }
    }

    /// Clients ask again after their agent or its link has been away, so that is not a hang-up.
    pub fn on_link(&mut self, event: LinkEvent, now: Instant) {
        let (host, give_up) = match event {
            LinkEvent::Up(host) => (host, Some(now + ATTEND_WITHIN)),
            LinkEvent::Lost(host) => (host, None),
        };
        let lost = self.watchers.open.keys().filter(|ticket| give_up.is_none() && ticket.host == host);
        for ticket in lost.cloned().collect::<Vec<_>>() {
            match self.watchers.close(&ticket) {
                Some(Watch::Attend(id)) => self.watchers.expect_attendant(id, host.clone()),
                Some(Watch::Step(attempt, held)) => self.step_left(&ticket, attempt, held, true),
                _ => {}
            }
        }
        self.watchers
            .unattended
            .values_mut()
            .filter(|(origin, _)| *origin == host)
            .for_each(|(_, by)| *by = give_up);
    }

    pub fn tick(&mut self, now: Timestamp, clock: Instant) {
        let overdue = self.watchers.unattended.extract_if(|_, (_, by)| by.is_some_and(|by| by <= clock));
        for id in overdue.map(|(id, _)| id).collect::<Vec<_>>() {
            self.call_off(id, None, Cause::Abandoned, now);
        }
    }

    pub(super) fn wait(&mut self, ticket: Ticket, targets: Vec<Target>) {
        let mut open = BTreeSet::new();
        for target in targets {
            match self.live(target) {
                Ok(job) => open.extend(
                    job.filter(|job| target.index.is_none_or(|index| job.has_live_task(index)))
                        .map(|_| target),
                ),
                Err(refusal) => return self.answer(ticket, Err(refusal)),
            }
        }
        if open.is_empty() {
            return self.answer(ticket, Ok(Reply::Done(Vec::new())));
        }
        open.iter()
            .for_each(|&target| _ = self.watchers.ends.entry(target).or_default().insert(ticket.clone()));
        self.watchers.open.insert(ticket, Watch::End(open));
    }

    pub(super) fn attend(&mut self, ticket: Ticket, caller: &Caller, id: JobId) {
        let Some(job) = self.jobs.get(&id).filter(|job| job.definition.program.is_none()) else {
            return self.wait(ticket, vec![id.into()]);
        };
        if let Err(refusal) = caller.may_change(&job.definition.record) {
            return self.answer(ticket, Err(refusal));
        }
        self.watchers.unattended.remove(&id);
        if let Some(earlier) = self.watchers.attendants.insert(id, ticket.clone()) {
            self.watchers.open.remove(&earlier);
        }
        self.watchers.open.insert(ticket, Watch::Attend(id));
    }

    pub(super) fn await_allocation(&mut self, ticket: Ticket, caller: &Caller, task: TaskId) {
        let allowed = self.live(task.job.into()).and_then(|job| {
            let is_real = |job: &&Job| job.has_live_task(task.index) && !job.spec().resources.is_simulated;
            let job = job.filter(is_real).ok_or(Refusal::NotRunning)?;
            self.may_start_steps(caller, job, task.index)
        });
        if let Err(refusal) = allowed {
            return self.answer(ticket, Err(refusal));
        }
        self.watchers.allocations.entry(task).or_default().insert(ticket.clone());
        self.watchers.open.insert(ticket, Watch::Allocation(task));
        self.offer_allocation(task);
    }

    pub(super) fn may_start_steps(&self, caller: &Caller, job: &Job, index: u32) -> Result<(), Refusal> {
        caller.must_own(&job.definition.record)?;
        let on_its_host =
            job.running.get(&index).is_some_and(|running| running.occupied.contains_key(&caller.host));
        if on_its_host { Ok(()) } else { caller.must_be_trusted() }
    }

    /// Steps are launched from host to host, so none may start before every host expects it.
    pub(super) fn offer_allocation(&mut self, task: TaskId) {
        let Some(job) = self.jobs.get(&task.job).filter(|_| self.watchers.allocations.contains_key(&task))
        else {
            return;
        };
        let Some(running) = job.running.get(&task.index) else { return };
        if running.unseated.is_empty() && running.record.outcome.is_none() {
            let allocation = Allocation {
                attempt: running.record.attempt,
                key: job.definition.key,
                resources: job.spec().resources,
                hosts: running.record.seats.iter().map(|seat| (seat.host.clone(), seat.ranks)).collect(),
            };
            self.answer_allocation(task, Ok(Reply::Allocation(allocation)));
        }
    }

    pub(super) fn refuse_allocation(&mut self, task: TaskId) {
        self.answer_allocation(task, Err(Refusal::NotRunning));
    }

    fn answer_allocation(&mut self, task: TaskId, answer: Answer) {
        for ticket in self.watchers.allocations.remove(&task).unwrap_or_default() {
            self.answer(ticket, answer.clone());
        }
    }

    pub(super) fn task_ended(&mut self, task: TaskId) {
        self.refuse_allocation(task);
        self.reached(Target { job: task.job, index: Some(task.index) });
    }

    pub(super) fn tasks_withdrawn(&mut self, job: JobId, tasks: &IndexSet) {
        let watched = self
            .watchers
            .ends
            .range(Target::from(job)..)
            .map(|(target, _)| target)
            .take_while(|target| target.job == job);
        let awaited = self.watchers.allocations.keys().filter(|task| task.job == job).map(|task| task.index);
        let indexes: Vec<u32> = watched
            .filter_map(|target| target.index)
            .chain(awaited)
            .filter(|&index| tasks.contains(index))
            .collect();
        indexes.into_iter().for_each(|index| self.task_ended(TaskId { job, index }));
    }

    pub(super) fn job_ended(&mut self, id: JobId) {
        self.watchers.unattended.remove(&id);
        if let Some(ticket) = self.watchers.attendants.remove(&id) {
            self.answer(ticket, Ok(Reply::Done(Vec::new())));
        }
        self.reached(id.into());
    }

    fn reached(&mut self, target: Target) {
        for ticket in self.watchers.ends.remove(&target).unwrap_or_default() {
            if let Some(Watch::End(left)) = self.watchers.open.get_mut(&ticket)
                && left.remove(&target)
                && left.is_empty()
            {
                self.answer(ticket, Ok(Reply::Done(Vec::new())));
            }
        }
    }

    pub(super) fn answer(&mut self, ticket: Ticket, answer: Answer) {
        self.watchers.open.remove(&ticket);
        self.batch.effects.push(Effect::Answer(ticket, answer));
    }
}
