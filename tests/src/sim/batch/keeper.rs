//! One life of a keeper: the real custody, and processes that are only entries in the agenda.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fairing_actors::exec::custody::{self, Custody, Effect, Now, PROBE, Role, Unit};
use fairing_messages::host::{Confinement, Enforcer, Tracking};
use fairing_messages::job::{Exit, Usage};
use fairing_messages::keeper::{FromKeeper, Order, Site, ToKeeper};
use fairing_messages::{AttemptId, HostName, JobId, KeeperId, Uptime};

use super::referee::{Referee, own_status};
use super::scenario::{SECOND, SLOTS, Sabotage, Scenario, user};
use super::world::{Agenda, Event};
use crate::sim::agenda::up_to;

pub struct Keeper {
    host: usize,
    life: u32,
    custody: Custody,
    ignores_leases: bool,
    processes: BTreeSet<Unit>,
    suspended: BTreeSet<AttemptId>,
    definitions: BTreeSet<JobId>,
    wake_at: Option<Uptime>,
}

fn now(agenda: &Agenda) -> Now {
    Now { instant: agenda.instant(), uptime: Uptime(agenda.now) }
}

impl Keeper {
    pub fn start(scenario: &Scenario, (host, name): (usize, HostName), life: u32, agenda: &Agenda) -> Self {
        let id = KeeperId(1, if scenario.sabotage == Some(Sabotage::KeepersShareAnId) { 0 } else { life });
        let able = Confinement {
            tracking: Tracking::Cgroup,
            memory: Enforcer::None,
            cpus: Enforcer::None,
            binding: false,
        };
        let mut custody = Custody::new(id, user(), able, Vec::new());
        let (libpmix, gpus, addresses, private) = Default::default();
        let site = Site { name, slots: SLOTS, libpmix, gpus, addresses, private };
        custody.on_message(ToKeeper::Site(site), now(agenda));
        let (processes, suspended, definitions, wake_at) = Default::default();
        let ignores_leases = scenario.sabotage == Some(Sabotage::LeasesNeverRunOut);
        Self { host, life, custody, ignores_leases, processes, suspended, definitions, wake_at }
    }

    pub fn on_message(&mut self, mut message: ToKeeper, agenda: &Agenda) {
        match &mut message {
            ToKeeper::Lease(until) if self.ignores_leases => until.0 += SECOND * 3600,
            ToKeeper::Orders(orders) => {
                let defined =
                    |order: &Order| if let Order::Define(job) = order { Some(job.record.id) } else { None };
                self.definitions.extend(orders.iter().filter_map(defined));
            }
            _ => {}
        }
        self.custody.on_message(message, now(agenda));
    }

    pub fn on_event(&mut self, life: u32, event: custody::Event, referee: &mut Referee, agenda: &mut Agenda) {
        match event {
            _ if life != self.life => return,
            custody::Event::Gone(unit, Ok(Exit::Code(_)))
                if unit.role == Role::Program && self.suspended.contains(&unit.attempt) =>
            {
                return self.within(SECOND, event, agenda);
            }
            custody::Event::Gone(unit, _) if !self.processes.remove(&unit) => return,
            custody::Event::Gone(Unit { attempt, role: Role::Program }, Ok(exit)) => {
                referee.exited(attempt, exit)
            }
            custody::Event::Vacated(attempt, _) => referee.vacated(self.host, attempt),
            _ => {}
        }
        self.custody.on_event(event, now(agenda));
    }

    fn within(&self, most: Duration, event: custody::Event, agenda: &mut Agenda) {
        let delay = up_to(most, &mut agenda.rng);
        agenda.after(delay, Event::Keeper(self.host, self.life, event));
    }

    /// Returns the messages for the agent.
    pub fn settle(
        &mut self,
        prolog_fails: bool,
        referee: &mut Referee,
        agenda: &mut Agenda,
    ) -> Vec<FromKeeper> {
        use custody::Event::{Checked, Furnished, Gone, Vacated};
        let mut told = Vec::new();
        for effect in self.custody.take_effects() {
            match effect {
                Effect::Tell(message) => told.push(message),
                Effect::Check(settings) => self.within(SECOND, Checked(settings, Ok(())), agenda),
                Effect::Furnish(grant) => {
                    referee.furnished(self.host, grant.attempt);
                    self.within(SECOND, Furnished(grant.attempt, Ok(())), agenda);
                }
                Effect::Vacate(attempt) => self.within(SECOND, Vacated(attempt, Usage::default()), agenda),
                Effect::Spawn(grant, work) => {
                    let unit = Unit { attempt: grant.attempt, role: work.role() };
                    self.processes.insert(unit);
                    if unit.role == Role::Program && unit.attempt != PROBE {
                        referee.started(self.host, unit.attempt, &grant.definition.record.spec);
                        let (length, exit) = (
                            (SECOND * 8).mul_f64(agenda.rng.f64()),
                            own_status(unit.attempt, &grant.definition.record.spec),
                        );
                        agenda.after(length, Event::Keeper(self.host, self.life, Gone(unit, Ok(exit))));
                    } else {
                        let exit = Exit::Code((prolog_fails && unit.role == Role::Prolog).into());
                        self.within(SECOND * 2, Gone(unit, Ok(exit)), agenda);
                    }
                }
                Effect::Terminate(unit) => self.within(SECOND * 8, Gone(unit, Ok(Exit::Signal(15))), agenda),
                Effect::Kill(unit) => self.within(SECOND / 2, Gone(unit, Ok(Exit::Signal(9))), agenda),
                Effect::Suspend(attempt, true) => _ = self.suspended.insert(attempt),
                Effect::Suspend(attempt, false) => _ = self.suspended.remove(&attempt),
                Effect::WakeAt(at) => self.wake_at = Some(at),
                Effect::Forget(job) => _ = self.definitions.remove(&job),
                Effect::Configure(_) | Effect::Signal(..) | Effect::Sample => {}
            }
        }
        told
    }

    pub fn deadline(&self, agenda: &Agenda) -> Option<Instant> {
        let lease = self.wake_at.map(|at| agenda.instant() + at.0.saturating_sub(agenda.now));
        self.custody.deadline().into_iter().chain(lease).min()
    }

    pub fn tick(&mut self, agenda: &Agenda) {
        if self.deadline(agenda).is_some_and(|at| at <= agenda.instant()) {
            self.wake_at.take_if(|at| at.0 <= agenda.now);
            self.custody.tick(now(agenda));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.custody.is_empty() && self.processes.is_empty() && self.definitions.is_empty()
    }
}
