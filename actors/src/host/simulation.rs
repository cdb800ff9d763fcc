//! A host that does not exist. It reports as a real agent does, and runs a job by waiting out its time.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fairing_messages::host::{CLUSTER_WIDE, Confinement, Enforcer, Load, Profile, Tracking};
use fairing_messages::job::{Exit, Outcome, Usage};
use fairing_messages::keeper::{Condition, FromKeeper, JobsReport, Order, ToKeeper};
use fairing_messages::report::{FromHost, ToHost};
use fairing_messages::{AttemptId, HostName, JobId, KeeperId, Uptime};

use crate::exec::reporting::{Effect, Reporting};

/// Always the same, so that after a restart of the manager its jobs start over and are not lost.
const KEEPER: KeeperId = KeeperId(0, 1);
const CONFINEMENT: Confinement =
    Confinement { tracking: Tracking::None, memory: Enforcer::None, cpus: Enforcer::None, binding: false };

pub struct Simulation {
    /// The real host whose load it copies.
    pub model: HostName,
    profile: Profile,
    reporting: Reporting,
    lengths: HashMap<JobId, Duration>,
    /// When each attempt ends.
    running: BTreeMap<AttemptId, Instant>,
    news: JobsReport,
}

impl Simulation {
    pub fn new(name: HostName, model: HostName, profile: Profile, now: Instant) -> Self {
        let mut reporting = Reporting::new(name, profile.clone(), || Uptime(Duration::ZERO), now);
        reporting.on_manager_link(true);
        let (lengths, running, news) = Default::default();
        Self { model, profile, reporting, lengths, running, news }
    }

    pub fn on_message(&mut self, message: ToHost, now: Instant) {
        self.reporting.on_manager(message, now);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.running.values().copied().chain(self.reporting.deadline()).min()
    }

    /// Returns what the host has to say by now. `load` reads the model's.
    pub fn advance(&mut self, load: impl Fn(&HostName) -> Load, now: Instant) -> Vec<FromHost> {
        let success = Outcome { exit: Some(Exit::SUCCESS), cause: None };
        let over = self.running.extract_if(.., |_, ends| *ends <= now);
        self.news.ended.extend(over.map(|(attempt, _)| (attempt, success.clone(), Usage::default())));
        self.reporting.tick(now);
        let mut said = Vec::new();
        loop {
            if self.news != JobsReport::default() {
                self.reporting.on_keeper(FromKeeper::Jobs(std::mem::take(&mut self.news)));
            }
            let effects = self.reporting.take_effects();
            if effects.is_empty() {
                return said;
            }
            for effect in effects {
                match effect {
                    Effect::TellManager(message) => said.push(message),
                    Effect::TellKeeper(message) => self.keep(message, now),
                    Effect::Sense => {
                        let mut load = load(&self.model);
                        load.retain(|name, _| !name.starts_with(CLUSTER_WIDE));
                        self.reporting.on_reading(load, self.profile.hardware.clone());
                    }
                    Effect::StepGone(..) => {}
                }
            }
        }
    }

    fn keep(&mut self, message: ToKeeper, now: Instant) {
        match message {
            ToKeeper::Settings(settings) => {
                self.reporting.on_verdict(None);
                let condition =
                    Condition { version: settings.version, confinement: CONFINEMENT, fault: None };
                self.reporting.on_keeper(FromKeeper::Condition(condition));
            }
            ToKeeper::Sample => self.reporting.on_sign_of_keeper(),
            ToKeeper::Census => {
                (self.news.complete, self.news.seated) =
                    (Some(KEEPER), self.running.keys().copied().collect());
            }
            ToKeeper::Orders(orders) => orders.iter().for_each(|order| self.obey(order, now)),
            _ => {}
        }
    }

    fn obey(&mut self, order: &Order, now: Instant) {
        match *order {
            Order::Define(ref job) => {
                self.lengths.insert(job.record.id, job.record.spec.resources.time.unwrap_or_default());
            }
            Order::Forget(job) => _ = self.lengths.remove(&job),
            Order::Launch(ref launch) => {
                let length = self.lengths.get(&launch.attempt.task.job).copied().unwrap_or_default();
                // The first seat keeps the time, and the others are stopped with it.
                let ends = now + if launch.first { length } else { length + Duration::from_secs(86_400) };
                self.running.entry(launch.attempt).or_insert(ends);
                self.news.seated.push(launch.attempt);
            }
            Order::Stop(attempt, _) => {
                self.running.remove(&attempt);
                self.news.ended.push((attempt, Outcome::default(), Usage::default()));
            }
            _ => {}
        }
    }
}
