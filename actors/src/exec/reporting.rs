//! The agent's side of the report protocol. It remembers nothing about jobs: the keeper does, and
//! whenever either link is new, the keeper lists all that it holds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_messages::host::{Fault, Hardware, Load, Profile};
use fairing_messages::job::LaunchError;
use fairing_messages::keeper::{Condition, FromKeeper, ToKeeper};
use fairing_messages::report::{Directions, FromHost, PROTOCOL, Part, ReportList, ToHost};
use fairing_messages::settings::{HostSettings, Version};
use fairing_messages::{HostName, StepId, Uptime};

use crate::settings::Timeouts;

/// The acknowledgement of an older list than these would renew the lease by too little to matter.
const MAX_UNACKNOWLEDGED: usize = 1024;

#[derive(Debug)]
pub enum Effect {
    TellManager(FromHost),
    TellKeeper(ToKeeper),
    /// Asks for [`Reporting::on_reading`].
    Sense,
    StepGone(StepId, Option<LaunchError>),
}

/// What holds for the present link to the manager.
struct Admission {
    incarnation: u64,
    sequence: u64,
    /// What the manager has been told, so that only changes need follow.
    load: Option<Load>,
    hardware: Option<Hardware>,
    /// When each list with a load part was sent.
    unacknowledged: VecDeque<(u64, Uptime)>,
}

pub struct Reporting {
    host: HostName,
    profile: Profile,
    uptime: Box<dyn Fn() -> Uptime>,
    admission: Option<Admission>,
    load: Load,
    /// Present while there is a keeper.
    condition: Option<Condition>,
    /// Requests for a sample since the keeper last said anything.
    unanswered: u32,
    /// What the extensions make of the host, once they have heard the settings.
    verdict: Option<Option<Fault>>,
    /// These two are kept for the next keeper.
    settings: Option<Arc<HostSettings>>,
    lease: Option<Uptime>,
    due: Instant,
    is_sensing: bool,
    effects: Vec<Effect>,
}

impl Reporting {
    pub fn new(
        host: HostName,
        profile: Profile,
        uptime: impl Fn() -> Uptime + 'static,
        now: Instant,
    ) -> Self {
        let (admission, load, condition, settings, lease, is_sensing, effects) = Default::default();
        let uptime = Box::new(uptime);
        Self {
            host,
            profile,
            uptime,
            admission,
            load,
            condition,
            unanswered: 0,
            verdict: None,
            settings,
            lease,
            due: now,
            is_sensing,
            effects,
        }
    }

    pub fn on_manager_link(&mut self, is_up: bool) {
        self.admission = None;
        self.effects.extend(is_up.then(|| Effect::TellManager(FromHost::CallIn(self.profile.clone()))));
    }

    pub fn on_manager(&mut self, message: ToHost, now: Instant) {
        match message {
            ToHost::Admitted { incarnation } => {
                let (sequence, load, hardware, unacknowledged) = Default::default();
                self.admission = Some(Admission { incarnation, sequence, load, hardware, unacknowledged });
                self.due = now;
                self.take_census();
            }
            ToHost::Directions(directions) => self.follow(directions, now),
        }
    }

    fn follow(&mut self, directions: Directions, now: Instant) {
        let Directions { acknowledged, lease, settings, orders, wants_full_load, wants_census } = directions;
        let Some(admission) = &mut self.admission else { return };
        admission.load.take_if(|_| wants_full_load);
        if let Some(&newest) = acknowledged.last() {
            let lists = &mut admission.unacknowledged;
            let answered = std::iter::from_fn(|| lists.pop_front_if(|(sequence, _)| *sequence <= newest));
            if let Some((_, sent)) = answered.last() {
                let ends = *self.lease.insert(Uptime(sent.0 + lease));
                self.tell_keeper(ToKeeper::Lease(ends));
            }
        }
        if let Some(settings) = settings {
            self.due = self.due.min(now + settings.report_every);
            self.revise(|reporting| reporting.settings = Some(settings.clone()));
            self.tell_keeper(ToKeeper::Settings(settings));
        }
        if !orders.is_empty() {
            self.tell_keeper(ToKeeper::Orders(orders.into()));
        }
        if wants_census {
            self.take_census();
        } else if wants_full_load {
            self.report_state();
        }
    }

    /// Launches follow the census, so the list that earns them their settings and lease goes first.
    fn take_census(&mut self) {
        self.report_state();
        self.tell_keeper(ToKeeper::Census);
    }

    pub fn on_keeper_link(&mut self, is_up: bool) {
        if is_up {
            let known = [self.settings.clone().map(ToKeeper::Settings), self.lease.map(ToKeeper::Lease)];
            known
                .into_iter()
                .flatten()
                .chain([ToKeeper::Census])
                .for_each(|message| self.tell_keeper(message));
        } else {
            self.revise(|reporting| reporting.condition = None);
        }
    }

    pub fn on_sign_of_keeper(&mut self) {
        self.revise(|reporting| reporting.unanswered = 0);
    }

    pub fn keeper_hangs(&self) -> bool {
        self.unanswered > Timeouts::REPORTS
    }

    pub fn on_keeper(&mut self, message: FromKeeper) {
        self.on_sign_of_keeper();
        match message {
            FromKeeper::Jobs(report) => self.report(&[Part::Jobs(report)]),
            FromKeeper::Condition(condition) => {
                self.revise(|reporting| reporting.condition = Some(condition))
            }
            FromKeeper::StepGone(step, error) => self.effects.push(Effect::StepGone(step, error)),
        }
    }

    pub fn on_verdict(&mut self, fault: Option<Fault>) {
        self.revise(|reporting| reporting.verdict = Some(fault));
    }

    /// Only a change goes at once, or settings that cannot be applied would bounce to and fro.
    fn revise(&mut self, change: impl FnOnce(&mut Self)) {
        let before = self.condition();
        change(self);
        if self.condition() != before {
            self.report(&[Part::Condition(self.condition())]);
        }
    }

    /// The keeper may have its settings from an earlier agent. They count once this one has applied them too.
    fn condition(&self) -> Option<Condition> {
        let Condition { version, confinement, fault } = self.condition.clone()?;
        let is_applied =
            |settings: &Arc<HostSettings>| settings.extensions.is_empty() || self.verdict.is_some();
        let version =
            if self.settings.as_ref().is_some_and(is_applied) { version } else { Version::default() };
        let fault = self.keeper_hangs().then_some(Fault::Keeper).or(fault);
        Some(Condition { version, confinement, fault: fault.or_else(|| self.verdict.clone()?) })
    }

    pub fn on_reading(&mut self, load: Load, hardware: Hardware) {
        (self.load, self.profile.hardware, self.is_sensing) = (load, hardware, false);
        self.report_state();
    }

    pub fn tick(&mut self, now: Instant) {
        if self.deadline().is_none_or(|due| now < due) {
            return;
        }
        // Jitter keeps hosts that were admitted together from reporting together.
        self.due = now + self.report_every().mul_f32(0.8 + 0.4 * fastrand::f32());
        self.unanswered = self.unanswered.saturating_add(1);
        self.tell_keeper(ToKeeper::Sample);
        // A sensor that hangs must not silence its host.
        if std::mem::replace(&mut self.is_sensing, true) {
            self.report_state();
        } else {
            self.effects.push(Effect::Sense);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.admission.as_ref().map(|_| self.due)
    }

    /// A link can stay up to a manager that hangs, or across a partition.
    pub fn is_in_touch(&self) -> bool {
        let patience = self.report_every() * Timeouts::REPORTS;
        self.admission.as_ref().is_some_and(|admission| {
            admission.unacknowledged.front().is_none_or(|(_, sent)| (self.uptime)().0 < sent.0 + patience)
        })
    }

    fn report_every(&self) -> Duration {
        self.settings.clone().unwrap_or_default().report_every
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    fn report_state(&mut self) {
        let condition = self.condition();
        let Some(admission) = &mut self.admission else { return };
        let load = match admission.load.replace(self.load.clone()) {
            Some(told) if told.keys().all(|name| self.load.contains_key(name)) => {
                let changed = self.load.iter().filter(|&(name, value)| told.get(name) != Some(value));
                Part::ChangedLoad(changed.map(|(name, &value)| (name.clone(), value)).collect())
            }
            _ => Part::FullLoad(self.load.clone()),
        };
        let mut parts = vec![load, Part::Condition(condition)];
        let hardware = &self.profile.hardware;
        if admission.hardware.replace(hardware.clone()).as_ref() != Some(hardware) {
            parts.push(Part::Hardware(hardware.clone()));
        }
        if admission.unacknowledged.len() == MAX_UNACKNOWLEDGED {
            admission.unacknowledged.pop_front();
        }
        admission.unacknowledged.push_back((admission.sequence + 1, (self.uptime)()));
        self.report(&parts);
    }

    fn report(&mut self, parts: &[Part]) {
        let Some(admission) = &mut self.admission else { return };
        admission.sequence += 1;
        self.effects.push(Effect::TellManager(FromHost::Reports(ReportList {
            protocol: PROTOCOL,
            host: self.host.clone(),
            incarnation: admission.incarnation,
            sequence: admission.sequence,
            parts: parts.iter().map(Part::pack).collect(),
        })));
    }

    fn tell_keeper(&mut self, message: ToKeeper) {
        self.effects.push(Effect::TellKeeper(message));
    }
}
