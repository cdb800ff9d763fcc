//! What a task costs, and how that cost fades.

use std::f64::consts::LN_2;
use std::ops::{AddAssign, SubAssign};
use std::time::Duration;

use fairing_messages::Timestamp;
use fairing_messages::job::Seat;
use fairing_messages::share::{Amounts, History};
use serde::{Deserialize, Serialize};

pub(super) const GIB: f64 = (1u64 << 30) as f64;

/// The configuration's `[shares]` table.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ShareSettings {
    /// Zero for no decay.
    #[serde(with = "humantime_serde")]
    pub halftime: Duration,
    /// Zero for no compensation.
    pub compensation_factor: f64,
    pub weights: Amounts,
    pub charge: Charge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Charge {
    Held,
    /// GPUs are charged as held even so, since nothing measures them.
    Measured,
}

impl Default for ShareSettings {
    fn default() -> Self {
        Self {
            halftime: Duration::from_secs(168 * 3600),
            compensation_factor: 5.0,
            weights: Amounts { cpu: 1.0, mem: 0.25, io: 0.0, gpu: 8.0 },
            charge: Charge::Held,
        }
    }
}

/// What tasks keep from others, on all their hosts together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub slots: u64,
    /// In bytes.
    pub memory: u128,
    pub gpus: u64,
}

impl Holding {
    pub fn of(seats: &[Seat]) -> Self {
        Self {
            slots: seats.iter().map(|seat| u64::from(seat.slots)).sum(),
            memory: seats.iter().map(|seat| u128::from(seat.memory)).sum(),
            gpus: seats.iter().map(|seat| seat.gpus.len() as u64).sum(),
        }
    }
}

impl AddAssign for Holding {
    fn add_assign(&mut self, other: Self) {
        self.slots += other.slots;
        self.memory += other.memory;
        self.gpus += other.gpus;
    }
}

impl SubAssign for Holding {
    fn sub_assign(&mut self, other: Self) {
        self.slots -= other.slots;
        self.memory -= other.memory;
        self.gpus -= other.gpus;
    }
}

/// The settings, in the form that the arithmetic needs.
#[derive(Clone, Copy)]
pub(super) struct Tariff {
    pub settings: ShareSettings,
    decay_per_second: f64,
}

/// What a stretch of time does to usage.
struct Span {
    seconds: f64,
    /// The part of earlier usage that is left.
    kept: f64,
    /// The seconds that still count at its end, of a task that ran throughout.
    decayed_seconds: f64,
}

impl Default for Tariff {
    fn default() -> Self {
        Self::new(ShareSettings::default())
    }
}

impl Tariff {
    pub fn new(settings: ShareSettings) -> Self {
        let decay_per_second = match settings.halftime.as_secs_f64() {
            0.0 => 0.0,
            // Grid Engine compounds by the minute, which has no meaning for less than one.
            seconds @ ..60.0 => LN_2 / seconds,
            seconds => -(-60.0 * LN_2 / seconds).ln_1p() / 60.0,
        };
        Self { settings, decay_per_second }
    }

    pub fn weigh(&self, amounts: Amounts) -> f64 {
        let Amounts { cpu, mem, io, gpu } = self.settings.weights;
        let weighed = cpu * amounts.cpu + mem * amounts.mem + io * amounts.io + gpu * amounts.gpu;
        ratio(weighed, cpu + mem + io + gpu)
    }

    /// The history at `now`, if `held` has been held since its time.
    pub fn advance(&self, history: History, held: Holding, now: Timestamp) -> History {
        let (span, rate) = (self.span(history.at, now), self.rate(held));
        History {
            decayed: sum(scaled(history.decayed, span.kept), scaled(rate, span.decayed_seconds)),
            long_term: sum(history.long_term, scaled(rate, span.seconds)),
            at: now,
        }
    }

    /// The same for usage that has been weighed.
    pub fn advance_weighed(&self, usage: f64, at: Timestamp, held: Holding, now: Timestamp) -> f64 {
        let span = self.span(at, now);
        usage * span.kept + self.weigh(self.rate(held)) * span.decayed_seconds
    }

    fn rate(&self, held: Holding) -> Amounts {
        let gpu = held.gpus as f64;
        match self.settings.charge {
            Charge::Held => Amounts { cpu: held.slots as f64, mem: held.memory as f64 / GIB, io: 0.0, gpu },
            Charge::Measured => Amounts { gpu, ..Amounts::default() },
        }
    }

    fn span(&self, from: Timestamp, to: Timestamp) -> Span {
        let seconds = seconds_between(from, to);
        if seconds == 0.0 || self.decay_per_second == 0.0 {
            return Span { seconds, kept: 1.0, decayed_seconds: seconds };
        }
        let lost = -(-self.decay_per_second * seconds).exp_m1();
        Span { seconds, kept: 1.0 - lost, decayed_seconds: lost / self.decay_per_second }
    }
}

/// Zero if the clock has been set back.
pub(super) fn seconds_between(from: Timestamp, to: Timestamp) -> f64 {
    to.0.saturating_sub(from.0) as f64 / 1000.0
}

pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

pub(super) fn sum(a: Amounts, b: Amounts) -> Amounts {
    Amounts { cpu: a.cpu + b.cpu, mem: a.mem + b.mem, io: a.io + b.io, gpu: a.gpu + b.gpu }
}

fn scaled(a: Amounts, by: f64) -> Amounts {
    Amounts { cpu: a.cpu * by, mem: a.mem * by, io: a.io * by, gpu: a.gpu * by }
}
