//! Virtual time, and the chance that decides how long things take.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

/// What a message crosses, by its usual delay in microseconds.
#[derive(Clone, Copy)]
pub enum Hop {
    Mailbox = 1,
    Socket = 10,
    Network = 50,
}

/// A path that keeps order. It remembers when its last message arrives.
#[derive(Default)]
pub struct Fifo(Duration);

pub struct Agenda<E> {
    pub now: Duration,
    pub rng: Rng,
    jitter: bool,
    origin: Instant,
    scheduled: u64,
    events: BTreeMap<(Duration, u64), Box<E>>,
}

impl<E> Agenda<E> {
    pub fn new(seed: u32, jitter: bool) -> Self {
        let (rng, origin) = (Rng::with_seed(seed.into()), Instant::now());
        Self { now: Duration::ZERO, rng, jitter, origin, scheduled: 0, events: BTreeMap::new() }
    }

    /// The time as the state machines see it.
    pub fn instant(&self) -> Instant {
        self.origin + self.now
    }

    /// With jitter any hop can outlast any other, so that every race is run both ways.
    pub fn delay(&mut self, hop: Hop) -> Duration {
        if self.jitter {
            up_to(Duration::from_millis(1), &mut self.rng)
        } else {
            Duration::from_micros(hop as u64)
        }
    }

    pub fn after(&mut self, delay: Duration, event: E) {
        self.scheduled += 1;
        self.events.insert((self.now + delay, self.scheduled), Box::new(event));
    }

    pub fn across(&mut self, hop: Hop, event: E) {
        let delay = self.delay(hop);
        self.after(delay, event);
    }

    pub fn through(&mut self, path: &mut Fifo, hop: Hop, event: E) {
        path.0 = path.0.max(self.now + self.delay(hop));
        self.after(path.0 - self.now, event);
    }

    pub fn advance(&mut self) -> Option<E> {
        let ((at, _), event) = self.events.pop_first()?;
        self.now = at;
        Some(*event)
    }
}

/// A time that is as likely to be of one magnitude as of another, over three powers of ten.
pub fn up_to(most: Duration, rng: &mut Rng) -> Duration {
    let bound = most.as_nanos() as u64 >> rng.u32(..10);
    Duration::from_nanos(rng.u64(..=bound))
}
