//! What the keeper holds, and when it starts and stops things.
//!
//! A seat is one attempt's place on this host. It exists from its launch until the manager has stored
//! its end, and that is why a launch starts once however often it arrives.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_messages::host::Tracking;
use fairing_messages::job::{Cause, Exit, LaunchError, Outcome, Usage};
use fairing_messages::keeper::{Definition, FromKeeper, JobsReport, Launch, Order, Site, ToKeeper};
use fairing_messages::step::Plan;
use fairing_messages::{AttemptId, JobId, KeeperId, StepId};

/// Between TERM and KILL.
pub const GRACE: Duration = Duration::from_secs(5);

/// A tree of processes: a seat's batch program, or one of its step servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Unit {
    pub attempt: AttemptId,
    pub step: Option<StepId>,
}

#[derive(Debug)]
pub enum Effect {
    Configure(Site),
    /// Starts the step server of `plan`, or else the job's program.
    Spawn {
        unit: Unit,
        definition: Arc<Definition>,
        gpus: Vec<u32>,
        plan: Option<Arc<Plan>>,
    },
    Terminate(Unit),
    Kill(Unit),
    /// No more units of this job will start for now, so what was prepared for them can go.
    Forget(JobId),
    Tell(FromKeeper),
}

struct Seat {
    definition: Arc<Definition>,
    gpus: Vec<u32>,
    units: BTreeSet<Option<StepId>>,
    steps_seen: HashSet<StepId>,
    /// Present once the seat has begun to end. It has ended when it also has no units.
    outcome: Option<Outcome>,
    /// The time limit, or the end of the grace period.
    timer: Option<Instant>,
}

pub struct Custody {
    identity: (KeeperId, Tracking),
    definitions: HashMap<JobId, Arc<Definition>>,
    seats: BTreeMap<AttemptId, Seat>,
    /// Seats that ended under an earlier keeper of the same id.
    inherited: BTreeMap<AttemptId, Outcome>,
    news: JobsReport,
    effects: Vec<Effect>,
}

impl Custody {
    pub fn new(id: KeeperId, tracking: Tracking, inherited: Vec<(AttemptId, Outcome)>) -> Self {
        let (definitions, seats) = (HashMap::new(), BTreeMap::new());
        Self {
            identity: (id, tracking),
            definitions,
            seats,
            inherited: inherited.into_iter().collect(),
            news: JobsReport::default(),
            effects: Vec::new(),
        }
    }

    pub fn on_message(&mut self, message: ToKeeper, now: Instant) {
        match message {
            ToKeeper::Orders(orders) => orders.iter().for_each(|order| self.obey(order, now)),
            ToKeeper::Site(site) => self.effects.push(Effect::Configure(site)),
            ToKeeper::Census => self.take_census(),
            ToKeeper::Settings(settings) => {
                use fairing_messages::host::{Confinement, Enforcer::None as Not};
                let confinement =
                    Confinement { tracking: self.identity.1, memory: Not, cpus: Not, binding: false };
                let condition = fairing_messages::keeper::Condition {
                    version: settings.version,
                    confinement,
                    fault: None,
                };
                self.effects.push(Effect::Tell(FromKeeper::Condition(condition)));
            }
            ToKeeper::Lease(_) | ToKeeper::Sample => {}
            ToKeeper::StartStep(plan) => self.start_step(plan),
        }
    }

    fn obey(&mut self, order: &Order, now: Instant) {
        match order {
            Order::Define(definition) => {
                _ = self.definitions.insert(definition.record.id, definition.clone())
            }
            Order::Forget(job) => {
                self.effects.extend(self.definitions.remove(job).map(|_| Effect::Forget(*job)))
            }
            Order::Launch(launch) => self.launch(launch, now),
            Order::Suspend(..) | Order::Signal(..) => {}
            Order::Stop(attempt, _) if self.seats.contains_key(attempt) => self.stop(*attempt, None, now),
            // Unless it was inherited, its launch never arrived.
            Order::Stop(attempt, _) => self.news.ended.push((
                *attempt,
                self.inherited.get(attempt).cloned().unwrap_or_default(),
                Usage::default(),
            )),
            Order::Stored(attempt) => {
                self.inherited.remove(attempt);
                if self.seats.get(attempt).is_some_and(Seat::has_ended) {
                    self.seats.remove(attempt);
                }
            }
        }
    }

    fn launch(&mut self, launch: &Launch, now: Instant) {
        let &Launch { attempt, keeper, first, ref gpus, .. } = launch;
        let is_new = keeper == self.identity.0
            && !self.seats.contains_key(&attempt)
            && !self.inherited.contains_key(&attempt);
        let Some(definition) = self.definitions.get(&attempt.task.job).filter(|_| is_new) else { return };
        let timer =
            definition.record.spec.resources.time.filter(|_| first).and_then(|limit| now.checked_add(limit));
        let (definition, gpus) = (definition.clone(), gpus.clone());
        let mut seat = Seat {
            definition,
            gpus,
            units: BTreeSet::new(),
            steps_seen: HashSet::new(),
            outcome: None,
            timer,
        };
        if first && seat.definition.program.is_some() {
            self.effects.push(seat.spawn(attempt, None));
        }
        self.seats.insert(attempt, seat);
        self.news.seated.push(attempt);
    }

    fn start_step(&mut self, plan: Arc<Plan>) {
        let (attempt, step) = (plan.outline.attempt, plan.outline.id);
        match self.seats.get_mut(&attempt).filter(|seat| seat.definition.key == plan.key) {
            Some(seat) if seat.units.contains(&Some(step)) => {}
            Some(seat) if seat.outcome.is_none() && !seat.steps_seen.contains(&step) => {
                seat.steps_seen.insert(step);
                self.effects.push(seat.spawn(attempt, Some(plan)));
            }
            _ => self.effects.push(Effect::Tell(FromKeeper::StepGone(step, None))),
        }
    }

    fn take_census(&mut self) {
        self.forget_definitions();
        self.news = JobsReport { complete: Some(self.identity.0), ..JobsReport::default() };
        self.news.ended.extend(
            self.inherited.iter().map(|(&attempt, outcome)| (attempt, outcome.clone(), Usage::default())),
        );
        for (&attempt, seat) in &self.seats {
            match &seat.outcome {
                Some(outcome) if seat.has_ended() => {
                    self.news.ended.push((attempt, outcome.clone(), Usage::default()))
                }
                _ => self.news.seated.push(attempt),
            }
        }
    }

    pub fn forget_definitions(&mut self) {
        self.effects.extend(self.definitions.drain().map(|(job, _)| Effect::Forget(job)));
    }

    /// No process of the unit is left.
    pub fn on_gone(&mut self, Unit { attempt, step }: Unit, result: Result<Exit, LaunchError>, now: Instant) {
        let Some(seat) = self.seats.get_mut(&attempt) else { return };
        match step {
            Some(step) => self.effects.push(Effect::Tell(FromKeeper::StepGone(step, result.err()))),
            None => {
                let outcome = seat.outcome.get_or_insert_default();
                outcome.exit = Some(result.as_ref().map_or_else(LaunchError::exit, |exit| *exit));
                outcome.cause = outcome.cause.take().or(result.err().map(Cause::NotStarted));
                seat.timer = (seat.units.len() > 1).then_some(now);
            }
        }
        seat.units.remove(&step);
        self.report_if_ended(attempt);
    }

    /// Ends every seat, without a grace period.
    pub fn shut_down(&mut self, now: Instant) {
        for attempt in self.seats.keys().copied().collect::<Vec<_>>() {
            self.stop(attempt, Some(Cause::Shutdown), now);
        }
        self.tick(now + GRACE);
    }

    fn stop(&mut self, attempt: AttemptId, cause: Option<Cause>, now: Instant) {
        let Some(seat) = self.seats.get_mut(&attempt).filter(|seat| seat.outcome.is_none()) else { return };
        (seat.outcome, seat.timer) = (Some(Outcome { exit: None, cause }), Some(now + GRACE));
        self.effects.extend(seat.units.iter().map(|&step| Effect::Terminate(Unit { attempt, step })));
        self.report_if_ended(attempt);
    }

    fn report_if_ended(&mut self, attempt: AttemptId) {
        if let Some(seat) = self.seats.get_mut(&attempt).filter(|seat| seat.has_ended()) {
            seat.timer = None;
            self.news.ended.extend(seat.outcome.clone().map(|outcome| (attempt, outcome, Usage::default())));
        }
    }

    pub fn tick(&mut self, now: Instant) {
        let mut timed_out = Vec::new();
        for (&attempt, seat) in &mut self.seats {
            match (seat.timer.take_if(|timer| *timer <= now), &seat.outcome) {
                (None, _) => {}
                (Some(_), None) => timed_out.push((attempt, seat.definition.record.spec.resources.time)),
                (Some(_), Some(_)) => {
                    self.effects.extend(seat.units.iter().map(|&step| Effect::Kill(Unit { attempt, step })))
                }
            }
        }
        for (attempt, limit) in timed_out {
            self.stop(attempt, limit.map(|limit| Cause::Timeout { limit }), now);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.seats.values().filter_map(|seat| seat.timer).min()
    }

    pub fn is_empty(&self) -> bool {
        self.seats.is_empty() && self.inherited.is_empty()
    }

    /// What a successor of the same id must inherit. After [`Self::shut_down`], every seat is in it.
    pub fn outcomes(&self) -> Vec<(AttemptId, Outcome)> {
        let own = self.seats.iter().filter_map(|(&attempt, seat)| Some((attempt, seat.outcome.clone()?)));
        own.chain(self.inherited.clone()).collect()
    }

    /// All the news since the last call go in one report.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        if self.news != JobsReport::default() {
            self.effects.push(Effect::Tell(FromKeeper::Jobs(std::mem::take(&mut self.news))));
        }
        std::mem::take(&mut self.effects)
    }
}

impl Seat {
    fn has_ended(&self) -> bool {
        self.outcome.is_some() && self.units.is_empty()
    }

    fn spawn(&mut self, attempt: AttemptId, plan: Option<Arc<Plan>>) -> Effect {
        let unit = Unit { attempt, step: plan.as_ref().map(|plan| plan.outline.id) };
        self.units.insert(unit.step);
        Effect::Spawn { unit, definition: self.definition.clone(), gpus: self.gpus.clone(), plan }
    }
}
