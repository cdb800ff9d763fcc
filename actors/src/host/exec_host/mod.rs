//! One exec host: whether it is there, and whether it takes work.

mod attempts;
mod reports;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_messages::host::{
    Capacity, HostRecord, HostState, HostView, LOAD_1, Load, SILENT_SENSORS, Sidelined, has_floor,
};
use fairing_messages::job::{Cause, JobSignal, Outcome, Usage};
use fairing_messages::keeper::{Condition, Definition, Launch};
use fairing_messages::report::{Directions, ToHost};
use fairing_messages::request::{HostChange, Refusal};
use fairing_messages::settings::Version;
use fairing_messages::{AttemptId, JobId, KeeperId};

use self::attempts::Expected;
use super::Refused;
use crate::settings::Settings;

/// A load that outlasts a host's last task by this much is not its tasks'.
const COOLING: Duration = Duration::from_secs(600);

/// From the queue. Each is on disk before it gets here.
#[derive(Debug)]
pub enum Assignment {
    Launch {
        definition: Arc<Definition>,
        launch: Launch,
    },
    Stop {
        attempt: AttemptId,
        cause: Option<Cause>,
        /// The task will not run again, so a silent host need not be waited for.
        is_final: bool,
    },
    Suspend(AttemptId, bool),
    Signal(AttemptId, JobSignal),
    Stored(AttemptId),
    /// The queue knows that the host has been removed, so no launch follows.
    Released,
}

/// What the scheduler needs to know of a host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostStatus {
    pub capacity: Capacity,
    /// Present while the host takes work.
    pub keeper: Option<KeeperId>,
    /// Only its load keeps it from work, and that may be its own tasks' doing.
    pub is_cooling: bool,
    pub is_silent: bool,
    /// Jobs of which it may still have an attempt that was given up on.
    pub barred: BTreeSet<JobId>,
}

impl HostStatus {
    pub fn is_worth_waiting_for(&self) -> bool {
        self.keeper.is_some() || self.is_cooling
    }
}

/// To the queue.
#[derive(Debug, PartialEq)]
pub enum HostEvent {
    Changed(HostStatus),
    Removed,
    Seated(AttemptId),
    Used(AttemptId, Usage),
    /// Without usage, the host has not been heard on the matter.
    Ended(AttemptId, Outcome, Option<Usage>),
}

#[derive(Debug)]
pub enum Effect {
    Send(ToHost),
    Event(HostEvent),
    /// Goes to the store before any event that follows it does.
    Store(HostRecord),
    Report(Result<(), Refused>),
    /// It has been removed, and nothing is expected of it any more.
    Gone,
}

pub struct ExecHost {
    record: HostRecord,
    settings: Arc<Settings>,
    /// The load values above which it takes no new work.
    thresholds: Load,
    last_heard: Instant,
    silent_since: Option<Instant>,
    /// No lease that was ever granted lasts longer. Nothing, once that time has safely passed.
    lease_ends: Option<Instant>,
    /// The newest (incarnation, sequence) accepted.
    newest: (u64, u64),
    /// Known from a complete report since the link was made and the host was last silent.
    keeper: Option<KeeperId>,
    condition: Option<Condition>,
    /// Known from a full report.
    load: Option<Arc<Load>>,
    expected: BTreeMap<AttemptId, Expected>,
    used_slots: u32,
    /// The last report that came while it had tasks.
    last_busy: Option<Instant>,
    /// The jobs whose definition the keeper holds.
    defined: BTreeSet<JobId>,
    is_released: bool,
    announced: Option<HostStatus>,
    directions: Directions,
    record_has_changed: bool,
    effects: Vec<Effect>,
}

/// For clocks that run at different rates, and for KILL to take effect.
fn with_margin(lease: Duration) -> Duration {
    lease + lease / 10 + Duration::from_secs(2)
}

impl ExecHost {
    /// The manager before this one may have granted a lease with its last breath.
    pub fn new(record: HostRecord, settings: Arc<Settings>, now: Instant) -> Self {
        Self {
            lease_ends: Some(now + with_margin(record.lease.max(settings.timeouts.rerun))),
            effects: record.is_removed.then_some(Effect::Event(HostEvent::Removed)).into_iter().collect(),
            thresholds: settings.rules.of_host(&record.name).load_thresholds,
            record,
            settings,
            last_heard: now,
            silent_since: None,
            newest: (0, 0),
            keeper: None,
            condition: None,
            load: None,
            expected: BTreeMap::new(),
            used_slots: 0,
            last_busy: None,
            defined: BTreeSet::new(),
            is_released: false,
            announced: None,
            directions: Directions::default(),
            record_has_changed: false,
        }
    }

    pub fn on_link_lost(&mut self) {
        self.keeper = None;
    }

    /// The host cannot be held to a shorter timeout before it has heard of it.
    pub fn reconfigure(&mut self, settings: Arc<Settings>, now: Instant) {
        if self.keeper.is_some() {
            (self.directions.settings, self.last_heard) = (Some(settings.hosts.clone()), now);
        }
        self.thresholds = settings.rules.of_host(&self.record.name).load_thresholds;
        self.settings = settings;
    }

    pub fn change(&mut self, change: HostChange, by: &str) -> Result<(), Refusal> {
        let name = || self.record.name.clone();
        let running = self.expected.values().filter(|expected| !expected.has_ended).count() as u64;
        match change {
            HostChange::Remove if self.record.is_removed => {}
            _ if self.record.is_removed => return Err(Refusal::UnknownHost(name())),
            HostChange::Drain(note) => self.record.drained = Some((by.into(), note)),
            HostChange::Resume => self.record.drained = None,
            HostChange::Remove if running > 0 && self.keeper.is_some() => {
                return Err(Refusal::HostIsBusy { host: name(), running });
            }
            HostChange::Remove => {
                (self.record.is_removed, self.keeper) = (true, None);
                self.effects.push(Effect::Event(HostEvent::Removed));
                self.give_up_where_due(false);
            }
        }
        self.record_has_changed = true;
        Ok(())
    }

    pub fn tick(&mut self, now: Instant) {
        let lease_is_over = self.lease_ends.take_if(|ends| *ends <= now).is_some();
        if self.silent_since.is_none()
            && (lease_is_over || self.last_heard + self.settings.timeouts.host <= now)
        {
            (self.silent_since, self.keeper, self.load) = (Some(now), None, None);
        }
        self.give_up_where_due(self.lost_at().is_some_and(|at| at <= now));
    }

    /// Counted from when the silence was noticed, so that a manager that was itself asleep loses nothing.
    fn lost_at(&self) -> Option<Instant> {
        let timeouts = &self.settings.timeouts;
        Some(self.silent_since? + timeouts.lost?.saturating_sub(timeouts.host))
    }

    pub fn deadline(&self) -> Option<Instant> {
        let next = match self.silent_since {
            None => Some(self.last_heard + self.settings.timeouts.host),
            Some(_) => self.lost_at().filter(|_| self.expected.values().any(Expected::would_be_lost)),
        };
        next.into_iter().chain(self.lease_ends).min()
    }

    /// All the directions since the last call go in one message.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        if std::mem::take(&mut self.record_has_changed) {
            self.effects.insert(0, Effect::Store(self.record.clone()));
        }
        let status = self.status();
        if self.announced.as_ref() != Some(&status) {
            self.announced = Some(status.clone());
            self.effects.push(Effect::Event(HostEvent::Changed(status)));
        }
        let mut directions = std::mem::take(&mut self.directions);
        if self.keeper.is_none() {
            // Its next complete report shows what it missed.
            directions.orders.clear();
        }
        self.effects.extend((!directions.is_empty()).then_some(Effect::Send(ToHost::Directions(directions))));
        if self.expected.is_empty() && std::mem::take(&mut self.is_released) {
            self.effects.push(Effect::Gone);
        }
        std::mem::take(&mut self.effects)
    }

    fn sidelined(&self) -> Option<Sidelined> {
        let by_hand = self.record.drained.clone().map(|(by, note)| Sidelined::Drained { by, note });
        let overloaded = || {
            let load = self.load.as_ref()?;
            let (name, &limit) = self.thresholds.iter().find(|&(name, limit)| {
                load.get(name)
                    .is_some_and(|value| if has_floor(name) { value < limit } else { value > limit })
            })?;
            Some(Sidelined::Overloaded { name: name.clone(), limit })
        };
        // Nobody knows which values a silent sensor would have given.
        let unmeasured = || {
            let load = self.load.as_ref().filter(|load| load.contains_key(SILENT_SENSORS))?;
            self.thresholds.keys().find(|name| !load.contains_key(*name)).cloned().map(Sidelined::Unmeasured)
        };
        let fault = || self.condition.as_ref()?.fault.clone().map(Sidelined::Fault);
        by_hand.or_else(fault).or_else(overloaded).or_else(unmeasured)
    }

    /// A health check must have its say before the first job. See `Reporting::condition`.
    fn is_vetted(&self) -> bool {
        self.settings.hosts.extensions.is_empty()
            || self.condition.as_ref().is_some_and(|condition| condition.version != Version::default())
    }

    /// A new agent calls in before its first reading, which may well be above a threshold.
    fn is_measured(&self) -> bool {
        self.thresholds.is_empty() || self.load.as_ref().is_some_and(|load| load.contains_key(LOAD_1))
    }

    fn status(&self) -> HostStatus {
        let profile = self.record.profile.as_ref().filter(|_| !self.record.is_removed);
        HostStatus {
            capacity: profile.map(|profile| profile.hardware.capacity.clone()).unwrap_or_default(),
            keeper: self
                .keeper
                .filter(|_| self.sidelined().is_none() && self.is_vetted() && self.is_measured()),
            is_cooling: self.keeper.is_some()
                && self.last_busy.is_some_and(|at| self.last_heard < at + COOLING)
                && matches!(self.sidelined(), Some(Sidelined::Overloaded { .. })),
            is_silent: self.silent_since.is_some() || self.record.is_removed,
            barred: self.record.abandoned.iter().map(|attempt| attempt.task.job).collect(),
        }
    }

    /// It remembers no job.
    pub fn is_empty(&self) -> bool {
        self.expected.is_empty() && self.defined.is_empty() && self.record.abandoned.is_empty()
    }

    pub fn view(&self) -> HostView {
        let sidelined = self.sidelined();
        HostView {
            name: self.record.name.clone(),
            state: match (self.keeper, &sidelined) {
                _ if self.record.is_removed => HostState::Removed,
                (None, _) => HostState::Unknown,
                (Some(_), Some(_)) => HostState::Draining,
                (Some(_), None) if self.is_vetted() && self.is_measured() => HostState::Up,
                (Some(_), None) => HostState::Unknown,
            },
            sidelined,
            simulates: self.record.simulates.clone(),
            profile: self.record.profile.clone(),
            confinement: self.condition.as_ref().map(|condition| condition.confinement),
            version: self.condition.as_ref().map(|condition| condition.version),
            used_slots: self.used_slots,
            load: self.load.clone().unwrap_or_default(),
        }
    }
}
