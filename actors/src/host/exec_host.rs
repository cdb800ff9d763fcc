//! One exec host: what it should be running, and what it says it is.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_messages::host::{Capacity, HostRecord, HostState, HostView, Load};
use fairing_messages::job::{Cause, Loss, Outcome};
use fairing_messages::keeper::{Definition, JobsReport, Launch, Order};
use fairing_messages::report::{FromHost, Part, ReportList, ToHost};
use fairing_messages::{AttemptId, JobId, KeeperId, TaskId};

/// A host may miss all but one of this many reports before it is taken to be silent.
const REPORTS_PER_TIMEOUT: u32 = 6;

/// From the queue. Each is on disk before it gets here.
#[derive(Debug)]
pub enum Assignment {
    Launch { definition: Arc<Definition>, launch: Launch, slots: u32 },
    Stop(AttemptId),
    Stored(AttemptId),
}

/// To the queue.
#[derive(Debug, PartialEq)]
pub enum HostEvent {
    /// With a keeper, the host takes work.
    Changed {
        capacity: Capacity,
        keeper: Option<KeeperId>,
        silent: bool,
    },
    Seated(AttemptId),
    Ended(AttemptId, Outcome),
}

#[derive(Debug)]
pub enum Effect {
    Send(ToHost),
    Event(HostEvent),
    Store(HostRecord),
    /// A report list was accepted, or refused for this reason.
    Report(&'static str),
}

struct Expected {
    definition: Arc<Definition>,
    launch: Launch,
    slots: u32,
    stop: bool,
    ended: bool,
}

pub struct ExecHost {
    record: HostRecord,
    timeout: Duration,
    last_heard: Instant,
    silent: bool,
    /// The newest (incarnation, sequence) accepted.
    newest: (u64, u64),
    /// Known from a complete report on the present link.
    keeper: Option<KeeperId>,
    load: Load,
    expected: BTreeMap<AttemptId, Expected>,
    used_slots: u32,
    /// The jobs whose definition the keeper holds.
    defined: BTreeSet<JobId>,
    orders: Vec<Order>,
    pub effects: Vec<Effect>,
}

impl ExecHost {
    pub fn new(record: HostRecord, timeout: Duration, now: Instant) -> Self {
        Self {
            record,
            timeout,
            last_heard: now,
            silent: false,
            newest: (0, 0),
            keeper: None,
            load: Load::new(),
            expected: BTreeMap::new(),
            used_slots: 0,
            defined: BTreeSet::new(),
            orders: Vec::new(),
            effects: Vec::new(),
        }
    }

    pub fn on_message(&mut self, message: FromHost, now: Instant) {
        match message {
            FromHost::CallIn(profile) => {
                if self.record.profile.replace(profile.clone()) != Some(profile) {
                    self.effects.push(Effect::Store(self.record.clone()));
                }
                self.newest = (self.newest.0 + 1, 0);
                let report_every = self.timeout / REPORTS_PER_TIMEOUT;
                self.effects
                    .push(Effect::Send(ToHost::Admitted { incarnation: self.newest.0, report_every }));
                self.on_link_lost();
            }
            FromHost::Reports(list) => self.on_reports(list, now),
        }
    }

    fn on_reports(&mut self, list: ReportList, now: Instant) {
        if list.parts.is_empty() {
            return self.effects.push(Effect::Report("empty"));
        }
        if list.incarnation != self.newest.0 || list.sequence <= self.newest.1 {
            return self.effects.push(Effect::Report("old"));
        }
        self.effects.push(Effect::Report("accepted"));
        (self.newest.1, self.last_heard) = (list.sequence, now);
        if std::mem::take(&mut self.silent) {
            self.announce();
        }
        for part in list.parts {
            match part {
                Part::FullLoad(load) => self.load = load,
                Part::Jobs(report) => self.on_jobs(report),
            }
        }
        self.send_orders();
    }

    fn on_jobs(&mut self, JobsReport { complete, seated, ended, .. }: JobsReport) {
        for &attempt in &seated {
            match self.expected.contains_key(&attempt) {
                true => self.effects.push(Effect::Event(HostEvent::Seated(attempt))),
                false => self.orders.push(Order::Stop(attempt, None)),
            }
        }
        ended.into_iter().for_each(|(attempt, outcome, _)| self.end(attempt, outcome));
        let Some(keeper) = complete else { return };
        self.keeper = Some(keeper);
        self.defined.clear();
        let seated: HashSet<AttemptId> = seated.into_iter().collect();
        for attempt in self.expected.keys().copied().collect::<Vec<_>>() {
            self.enforce(attempt, seated.contains(&attempt));
        }
        self.announce();
    }

    pub fn on_assignments(&mut self, assignments: Vec<Assignment>) {
        let mut done_with = BTreeSet::new();
        let mut to_enforce = BTreeSet::new();
        for assignment in assignments {
            match assignment {
                Assignment::Launch { definition, launch, slots } => {
                    self.used_slots += slots;
                    to_enforce.insert(launch.attempt);
                    self.expected.insert(
                        launch.attempt,
                        Expected { definition, launch, slots, stop: false, ended: false },
                    );
                }
                Assignment::Stop(attempt) => {
                    self.expected.entry(attempt).and_modify(|expected| expected.stop = true);
                    to_enforce.insert(attempt);
                }
                Assignment::Stored(attempt) => {
                    self.expected.remove(&attempt);
                    self.orders.push(Order::Stored(attempt));
                    done_with.insert(attempt.task.job);
                }
            }
        }
        to_enforce.into_iter().for_each(|attempt| self.enforce(attempt, false));
        for job in done_with {
            let mut later = self.expected.range(AttemptId { task: TaskId { job, index: 0 }, number: 0 }..);
            if later.next().is_none_or(|(attempt, _)| attempt.task.job != job) {
                self.forget(job);
            }
        }
        self.send_orders();
    }

    /// Brings the keeper in line with what is expected of one attempt.
    fn enforce(&mut self, attempt: AttemptId, seated: bool) {
        let (Some(keeper), Some(expected)) = (self.keeper, self.expected.get(&attempt)) else { return };
        if expected.ended {
        } else if expected.launch.keeper != keeper {
            self.end(attempt, Cause::Lost { host: self.record.name.clone(), how: Loss::Restart }.into());
        } else if expected.stop {
            self.orders.push(Order::Stop(attempt, None));
        } else if !seated {
            let job = attempt.task.job;
            self.orders.extend(self.defined.insert(job).then(|| Order::Define(expected.definition.clone())));
            self.orders.push(Order::Launch(expected.launch.clone()));
            if expected.definition.record.spec.array.is_none() {
                self.forget(job);
            }
        }
    }

    fn end(&mut self, attempt: AttemptId, outcome: Outcome) {
        match self.expected.get_mut(&attempt) {
            Some(Expected { ended: true, .. }) => {}
            Some(expected) => {
                expected.ended = true;
                self.used_slots -= expected.slots;
                self.effects.push(Effect::Event(HostEvent::Ended(attempt, outcome)));
            }
            None => self.orders.push(Order::Stored(attempt)),
        }
    }

    fn forget(&mut self, job: JobId) {
        self.orders.extend(self.defined.remove(&job).then_some(Order::Forget(job)));
    }

    /// Orders for a host that is away are dropped: its next complete report shows what it missed.
    fn send_orders(&mut self) {
        let orders = std::mem::take(&mut self.orders);
        if self.keeper.is_some() && !orders.is_empty() {
            self.effects.push(Effect::Send(ToHost::Orders(orders.into())));
        }
    }

    pub fn on_link_lost(&mut self) {
        self.keeper = None;
        self.announce();
    }

    pub fn tick(&mut self, now: Instant) {
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.silent = true;
            self.load.clear();
            self.announce();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.last_heard.checked_add(self.timeout).filter(|_| !self.silent)
    }

    fn working_keeper(&self) -> Option<KeeperId> {
        self.keeper.filter(|_| !self.silent)
    }

    fn announce(&mut self) {
        let capacity =
            self.record.profile.as_ref().map(|profile| profile.capacity.clone()).unwrap_or_default();
        self.effects.push(Effect::Event(HostEvent::Changed {
            capacity,
            keeper: self.working_keeper(),
            silent: self.silent,
        }));
    }

    pub fn view(&self) -> HostView {
        HostView {
            name: self.record.name.clone(),
            state: if self.working_keeper().is_some() { HostState::Up } else { HostState::Unknown },
            profile: self.record.profile.clone(),
            confinement: None,
            used_slots: self.used_slots,
            load: self.load.clone(),
        }
    }
}
