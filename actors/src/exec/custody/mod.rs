//! What the keeper holds, and when it starts and stops things.
//!
//! A seat is one attempt's place on this host. It exists from its launch until the manager has stored
//! its end, and that is why a launch starts once however often it arrives.

mod cores;
mod effects;
mod health;
mod rules;
mod seat;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use fairing_messages::host::{Confinement, Enforcer, Fault};
use fairing_messages::job::{Cause, LaunchStage, Loss, Outcome, Usage, User};
use fairing_messages::keeper::{Condition, Definition, FromKeeper, JobsReport, Launch, Order, ToKeeper};
use fairing_messages::settings::HostSettings;
use fairing_messages::step::Plan;
use fairing_messages::{AttemptId, HostName, JobId, KeeperId, StepId, Uptime};

pub use self::effects::{Effect, Event, Grant, Now, Role, Unit, Work};
pub use self::health::PROBE;
use self::rules::Rules;
use self::seat::{Commons, Seat};

const REMEMBER_STEPS: usize = 1024;

/// How an attempt ended here, and what it used.
pub type Ending = (AttemptId, Outcome, Usage);

/// A launch that came while the settings were being checked.
struct Waiting {
    launch: Launch,
    definition: Arc<Definition>,
    is_suspended: bool,
}

pub struct Custody {
    id: KeeperId,
    /// The keeper's own.
    user: User,
    host: HostName,
    slots: u32,
    able: Confinement,
    rules: Rules,
    lease: Option<Uptime>,
    definitions: HashMap<JobId, Arc<Definition>>,
    waiting: BTreeMap<AttemptId, Waiting>,
    seats: BTreeMap<AttemptId, Seat>,
    taken_cores: BTreeSet<u32>,
    /// Until the manager has stored them. Some may be from an earlier keeper of the same id.
    ended: BTreeMap<AttemptId, (Outcome, Usage)>,
    /// The latest to end. A new agent would take their fence frames for early ones, and keep them.
    past_steps: VecDeque<StepId>,
    /// The condition that the agent knows. Nothing, if it is owed one.
    told: Option<Condition>,
    is_shutting_down: bool,
    commons: Commons,
}

impl Custody {
    pub fn new(id: KeeperId, user: User, able: Confinement, inherited: Vec<Ending>) -> Self {
        let mut custody = Self {
            id,
            user,
            host: HostName::least(),
            slots: 0,
            able,
            rules: Rules::default(),
            lease: None,
            definitions: HashMap::new(),
            waiting: BTreeMap::new(),
            seats: BTreeMap::new(),
            taken_cores: BTreeSet::new(),
            ended: inherited
                .into_iter()
                .map(|(attempt, outcome, usage)| (attempt, (outcome, usage)))
                .collect(),
            past_steps: VecDeque::new(),
            told: None,
            is_shutting_down: false,
            commons: Commons::default(),
        };
        custody.told = Some(custody.condition());
        custody
    }

    pub fn on_message(&mut self, message: ToKeeper, now: Now) {
        // A renewal that comes late must not save what the manager may have given to another host.
        self.check_lease(now);
        match message {
            ToKeeper::Site(site) => {
                (self.host, self.slots) = (site.name.clone(), site.slots);
                self.commons.effects.push(Effect::Configure(site));
            }
            ToKeeper::Settings(settings) if self.rules.offer(&settings, now.instant) => {
                self.commons.effects.push(Effect::Check(settings))
            }
            ToKeeper::Settings(_) => self.told = None,
            ToKeeper::Orders(orders) => orders.iter().for_each(|order| self.obey(order, now)),
            ToKeeper::Lease(until) => {
                self.lease = Some(until);
                self.commons.effects.push(Effect::WakeAt(until));
                self.check_lease(now);
            }
            ToKeeper::Sample => {
                // The answer shows the agent that its keeper is alive.
                self.told = None;
                self.commons.effects.extend((!self.seats.is_empty()).then_some(Effect::Sample))
            }
            ToKeeper::Census => self.take_census(),
            ToKeeper::StartStep(plan) => self.start_step(plan),
        }
    }

    fn obey(&mut self, order: &Order, now: Now) {
        let instant = now.instant;
        match *order {
            Order::Define(ref definition) => {
                _ = self.definitions.insert(definition.record.id, definition.clone())
            }
            Order::Forget(job) => {
                self.commons.effects.extend(self.definitions.remove(&job).map(|_| Effect::Forget(job)))
            }
            Order::Launch(ref launch) => self.launch(launch, now),
            Order::Stop(attempt, ref cause) if self.seats.contains_key(&attempt) => {
                self.with_seat(attempt, instant, |seat, commons| seat.stop(cause.clone(), commons, instant))
            }
            // Unless it has ended or was waiting, its launch never arrived.
            Order::Stop(attempt, ref cause) => {
                self.waiting.remove(&attempt);
                let unstarted = (Outcome { exit: None, cause: cause.clone() }, Usage::default());
                let (outcome, usage) = self.ended.get(&attempt).cloned().unwrap_or(unstarted);
                self.end(attempt, outcome, usage);
            }
            Order::Suspend(attempt, is_suspended) => self.suspend(attempt, is_suspended, instant),
            Order::Signal(attempt, signal) => {
                self.with_seat(attempt, instant, |seat, commons| seat.signal(signal, commons))
            }
            Order::Stored(attempt) => _ = self.ended.remove(&attempt),
        }
    }

    fn launch(&mut self, launch: &Launch, now: Now) {
        let attempt = launch.attempt;
        let is_new = launch.keeper == self.id
            && !self.waiting.contains_key(&attempt)
            && !self.seats.contains_key(&attempt)
            && !self.ended.contains_key(&attempt);
        if let Some(definition) = self.definitions.get(&attempt.task.job).filter(|_| is_new) {
            self.admit(
                Waiting { launch: launch.clone(), definition: definition.clone(), is_suspended: false },
                now,
            );
        }
    }

    fn admit(&mut self, waiting: Waiting, now: Now) {
        let attempt = waiting.launch.attempt;
        if waiting.definition.is_leased() && self.lease.is_none_or(|until| until <= now.uptime) {
            return self.end(attempt, self.lease_lost().into(), Usage::default());
        }
        match self.rules.for_launch() {
            None => {
                self.waiting.insert(attempt, waiting);
                self.commons.news.preparing.push(attempt);
            }
            Some(Err(error)) => {
                let outcome = Outcome { exit: Some(error.exit()), cause: Some(Cause::NotStarted(error)) };
                self.end(attempt, outcome, Usage::default());
            }
            Some(Ok(settings)) => self.seat(waiting, settings, now.instant),
        }
    }

    fn seat(&mut self, waiting: Waiting, settings: Arc<HostSettings>, now: Instant) {
        let Waiting {
            launch: Launch { attempt, first, is_rerun, slots, memory, gpus, seats, .. },
            definition,
            is_suspended,
        } = waiting;
        let bindable = if self.confinement().binding { self.slots } else { 0 };
        let cores = cores::for_seat(bindable, &self.taken_cores, slots);
        self.taken_cores.extend(&cores);
        let grant = Grant { attempt, definition, settings, is_rerun, slots, memory, cores, gpus, seats };
        self.seats.insert(attempt, Seat::new(grant, first));
        self.with_seat(attempt, now, |seat, commons| {
            if is_suspended {
                seat.suspend(commons, now);
            }
        });
        if self.seats.get(&attempt).is_some_and(Seat::is_in_prolog) {
            self.commons.news.preparing.push(attempt);
        }
    }

    fn admit_waiting(&mut self, now: Now) {
        self.commons.news.preparing.retain(|attempt| !self.waiting.contains_key(attempt));
        std::mem::take(&mut self.waiting).into_values().for_each(|waiting| self.admit(waiting, now));
    }

    /// Every change to a seat goes through here, so that what follows from it is never forgotten.
    fn with_seat(&mut self, attempt: AttemptId, now: Instant, change: impl FnOnce(&mut Seat, &mut Commons)) {
        let Some(seat) = self.seats.get_mut(&attempt) else { return };
        change(seat, &mut self.commons);
        seat.advance(&mut self.commons, now);
        let Some(seat) = seat.has_ended().then(|| self.seats.remove(&attempt)).flatten() else { return };
        seat.grant.cores.iter().for_each(|core| _ = self.taken_cores.remove(core));
        if attempt == PROBE {
            self.commons.health.on_probed(seat.fault, now);
            self.commons.effects.push(Effect::Forget(PROBE.task.job));
        } else {
            self.end(attempt, seat.outcome.unwrap_or_default(), seat.usage);
        }
    }

    fn end(&mut self, attempt: AttemptId, outcome: Outcome, usage: Usage) {
        self.commons.news.preparing.retain(|&other| other != attempt);
        self.commons.news.ended.push((attempt, outcome.clone(), usage));
        self.ended.insert(attempt, (outcome, usage));
    }

    fn suspend(&mut self, attempt: AttemptId, is_suspended: bool, now: Instant) {
        self.waiting.entry(attempt).and_modify(|waiting| waiting.is_suspended = is_suspended);
        let mut deferred = Vec::new();
        self.with_seat(attempt, now, |seat, commons| match is_suspended {
            true => seat.suspend(commons, now),
            false => deferred = seat.resume(commons, now),
        });
        deferred.into_iter().for_each(|plan| self.start_step(plan));
    }

    fn start_step(&mut self, plan: Arc<Plan>) {
        let (attempt, step) = (plan.outline.attempt, plan.outline.id);
        let seat = self
            .seats
            .get_mut(&attempt)
            .filter(|seat| attempt != PROBE && seat.grant.definition.key == plan.key);
        if !seat.is_some_and(|seat| seat.start_step(plan, &self.host, &mut self.commons)) {
            self.commons.effects.push(Effect::Tell(FromKeeper::StepGone(step, None)));
        }
    }

    fn take_census(&mut self) {
        self.forget_definitions();
        let gone = self.past_steps.iter().map(|&step| FromKeeper::StepGone(step, None));
        self.commons.effects.extend(gone.map(Effect::Tell));
        let seats = |seated| self.seats.iter().filter(move |(_, seat)| seat.was_seated() == seated);
        self.commons.news = JobsReport {
            complete: Some(self.id),
            seated: seats(true).map(|(&attempt, _)| attempt).collect(),
            preparing: seats(false).map(|(attempt, _)| attempt).chain(self.waiting.keys()).copied().collect(),
            usage: seats(true).map(|(&attempt, seat)| (attempt, seat.usage)).collect(),
            ended: self
                .ended
                .iter()
                .map(|(&attempt, (outcome, usage))| (attempt, outcome.clone(), *usage))
                .collect(),
        };
        self.told = None;
    }

    pub fn forget_definitions(&mut self) {
        self.commons.effects.extend(self.definitions.drain().map(|(job, _)| Effect::Forget(job)));
    }

    pub fn on_event(&mut self, event: Event, now: Now) {
        let instant = now.instant;
        match event {
            Event::Able(able) => self.able = able,
            Event::Checked(settings, result) => {
                self.rules.on_checked(settings, result);
                self.commons.health.probe_now(instant);
                self.told = None;
                self.admit_waiting(now);
            }
            Event::Furnished(attempt, result) => {
                self.with_seat(attempt, instant, |seat, commons| seat.on_furnished(result, commons, instant))
            }
            Event::Gone(Unit { attempt, role }, result) => {
                if let Role::Step(step) = role {
                    self.past_steps.push_front(step);
                    self.past_steps.truncate(REMEMBER_STEPS);
                }
                self.with_seat(attempt, instant, |seat, commons| seat.on_gone(role, result, commons, instant))
            }
            Event::Used(attempt, usage) => self.with_seat(attempt, instant, |seat, commons| {
                if seat.on_used(usage) {
                    commons.news.usage.push((attempt, seat.usage));
                }
            }),
            Event::Holding(attempt, bytes) => {
                let limit = self.seats.get(&attempt).and_then(|seat| seat.grant.memory_limit());
                if limit.is_some_and(|limit| bytes > limit) {
                    self.starve(attempt, bytes, instant);
                }
            }
            Event::Starved(attempt, peak) => self.starve(attempt, peak, instant),
            Event::Vacated(attempt, usage) => {
                self.with_seat(attempt, instant, |seat, _| seat.on_vacated(usage))
            }
        }
    }

    fn starve(&mut self, attempt: AttemptId, peak: u64, now: Instant) {
        let host = self.host.clone();
        self.with_seat(attempt, now, |seat, commons| {
            let Some(limit) = seat.grant.memory_limit() else { return };
            seat.on_used(Usage { peak_memory: peak, ..Usage::default() });
            seat.kill(Some(Cause::OutOfMemory { host, limit, peak }), commons, now);
        });
    }

    fn lease_lost(&self) -> Cause {
        Cause::Lost { host: self.host.clone(), how: Loss::Lease }
    }

    pub fn has_lease(&self) -> bool {
        self.lease.is_some()
    }

    pub fn check_lease(&mut self, now: Now) {
        if self.lease.take_if(|until| *until <= now.uptime).is_some() {
            self.kill_all(Definition::is_leased, self.lease_lost(), now.instant);
        }
    }

    /// Ends every seat, without a grace period.
    pub fn shut_down(&mut self, now: Instant) {
        self.is_shutting_down = true;
        self.kill_all(|_| true, Cause::Shutdown, now);
    }

    fn kill_all(&mut self, which: impl Fn(&Definition) -> bool, cause: Cause, now: Instant) {
        let waiting: Vec<_> = self.waiting.extract_if(.., |_, waiting| which(&waiting.definition)).collect();
        waiting
            .into_iter()
            .for_each(|(attempt, _)| self.end(attempt, cause.clone().into(), Usage::default()));
        for attempt in self.seats_where(|seat| which(&seat.grant.definition)) {
            self.with_seat(attempt, now, |seat, commons| seat.kill(Some(cause.clone()), commons, now));
        }
    }

    fn seats_where(&self, holds: impl Fn(&Seat) -> bool) -> Vec<AttemptId> {
        self.seats.iter().filter(|(_, seat)| holds(seat)).map(|(&attempt, _)| attempt).collect()
    }

    pub fn tick(&mut self, now: Now) {
        let instant = now.instant;
        self.check_lease(now);
        if self.rules.tick(instant) {
            self.admit_waiting(now);
        }
        for attempt in self.seats_where(|seat| seat.deadline().is_some_and(|at| at <= instant)) {
            self.with_seat(attempt, instant, |seat, commons| seat.tick(commons, instant));
        }
        if self.commons.health.take_due_probe(instant) && !self.is_shutting_down {
            self.probe(instant);
        }
    }

    /// The site's scripts run for a probe only if they are what has failed.
    fn probe(&mut self, now: Instant) {
        let fault = self.commons.health.fault().cloned();
        let Some(Ok(mut settings)) = self.rules.for_launch() else {
            return self.commons.health.on_probed(fault, now);
        };
        if !fault.is_some_and(|fault| matches!(fault.stage, LaunchStage::Hook(_))) {
            settings = Arc::new(HostSettings { prolog: None, epilog: None, ..(*settings).clone() });
        }
        let launch = Launch {
            attempt: PROBE,
            keeper: self.id,
            first: true,
            is_rerun: false,
            memory: 0,
            seats: Vec::new(),
            slots: 1,
            gpus: Vec::new(),
        };
        let definition = health::probe_job(self.user.clone(), self.host.clone());
        self.seat(Waiting { launch, definition, is_suspended: false }, settings, now);
    }

    pub fn deadline(&self) -> Option<Instant> {
        let seats = self.seats.values().filter_map(Seat::deadline);
        seats.chain(self.rules.deadline()).chain(self.commons.health.deadline()).min()
    }

    /// Nothing of any job is on the host.
    pub fn is_idle(&self) -> bool {
        self.seats.is_empty() && self.waiting.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.is_idle() && self.ended.is_empty()
    }

    /// What a successor of the same id must inherit. After [`Self::shut_down`], every seat is in it.
    pub fn endings(&self) -> Vec<Ending> {
        let ending = self.seats.iter().filter(|(attempt, _)| **attempt != PROBE);
        let ending = ending.filter_map(|(&attempt, seat)| Some((attempt, seat.outcome.clone()?, seat.usage)));
        ending
            .chain(self.ended.iter().map(|(&attempt, (outcome, usage))| (attempt, outcome.clone(), *usage)))
            .collect()
    }

    fn confinement(&self) -> Confinement {
        let binding = self.able.binding && self.rules.bind();
        let cpus =
            if self.able.cpus == Enforcer::None && binding { Enforcer::Affinity } else { self.able.cpus };
        Confinement { binding, cpus, ..self.able }
    }

    fn condition(&self) -> Condition {
        let launches = || self.commons.health.fault().cloned().map(Fault::Launches);
        let fault = self.rules.fault().cloned().map(Fault::Settings).or_else(launches);
        Condition { version: self.rules.version(), confinement: self.confinement(), fault }
    }

    /// All the news since the last call go in one report. The condition goes first, so that the manager
    /// never gives a task back to the host whose fault has just ended it.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        let condition = self.condition();
        if self.told.as_ref() != Some(&condition) {
            self.told = Some(condition.clone());
            self.commons.effects.push(Effect::Tell(FromKeeper::Condition(condition)));
        }
        let mut news = std::mem::take(&mut self.commons.news);
        news.seated.retain(|&attempt| attempt != PROBE);
        news.preparing.retain(|&attempt| attempt != PROBE);
        news.usage.retain(|&(attempt, _)| attempt != PROBE);
        if news != JobsReport::default() {
            self.commons.effects.push(Effect::Tell(FromKeeper::Jobs(news)));
        }
        std::mem::take(&mut self.commons.effects)
    }
}
