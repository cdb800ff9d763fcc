//! Which sequences of a collective are settled, by delivery or by reset.
//!
//! One range of resets is enough. A gap between two ranges is a fence that some peer delivered, so
//! every peer contributed to it, and so every peer had settled all that came before. This holds as
//! long as a reset starts only at a peer that knows how the fence before it ended.

use fairing_messages::fence::{FenceError, Reset, Tally};

pub trait Settling {
    fn reset_error(&self, sequence: u32) -> Option<&FenceError>;
    fn is_settled(&self, sequence: u32) -> bool;
    /// The highest sequence that a healthy neighbour can be in: the second one that is not settled.
    fn horizon(&self) -> u32;
    fn deliver(&mut self);
    /// Says whether the reset was news.
    fn absorb(&mut self, reset: Reset) -> bool;
}

impl Settling for Tally {
    fn reset_error(&self, sequence: u32) -> Option<&FenceError> {
        self.reset
            .as_ref()
            .filter(|reset| (reset.first..=reset.last).contains(&sequence))
            .map(|reset| &reset.error)
    }

    fn is_settled(&self, sequence: u32) -> bool {
        sequence < self.next || self.reset_error(sequence).is_some()
    }

    fn horizon(&self) -> u32 {
        skip_reset(self, self.next.saturating_add(1))
    }

    fn deliver(&mut self) {
        self.next = self.horizon();
    }

    fn absorb(&mut self, mut reset: Reset) -> bool {
        if let Some(known) = &self.reset {
            let within = known.first <= reset.first && reset.last <= known.last;
            if within || reset.last.saturating_add(1) < known.first {
                return false;
            }
            if reset.first <= known.last.saturating_add(1) {
                reset.first = reset.first.min(known.first);
            }
            if reset.last <= known.last {
                reset = Reset { first: reset.first, ..known.clone() };
            }
        }
        self.reset = Some(reset);
        self.next = skip_reset(self, self.next);
        true
    }
}

fn skip_reset(tally: &Tally, sequence: u32) -> u32 {
    match &tally.reset {
        Some(reset) if tally.reset_error(sequence).is_some() => reset.last.saturating_add(1),
        _ => sequence,
    }
}
