//! A stream between a step's ends that loses nothing when an agent or a link does.
//!
//! The way between them keeps order, so an answer to a probe tells exactly what was lost. A reader
//! that is merely slow therefore causes no retransmission.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_messages::step::Flow;

const PROBE_EVERY: Duration = Duration::from_millis(500);
/// What an item counts for beside its payload.
const ITEM_COST: usize = 256;

pub(super) struct Outflow<T> {
    unacknowledged: VecDeque<(T, Bytes)>,
    /// The number of the first of those.
    first: u64,
    bytes: usize,
    probe_at: Option<Instant>,
    outgoing: Vec<(Flow<T>, Bytes)>,
}

impl<T> Default for Outflow<T> {
    fn default() -> Self {
        Self { unacknowledged: VecDeque::new(), first: 0, bytes: 0, probe_at: None, outgoing: Vec::new() }
    }
}

impl<T: Clone> Outflow<T> {
    pub fn push(&mut self, item: T, payload: Bytes, now: Instant) {
        self.outgoing.push((Flow::Item(self.end(), item.clone()), payload.clone()));
        self.bytes += payload.len() + ITEM_COST;
        self.unacknowledged.push_back((item, payload));
        self.probe_at.get_or_insert(now + PROBE_EVERY);
    }

    pub fn on_ack(&mut self, ack: Flow<T>, now: Instant) {
        let Flow::Ack { taken, resend_from } = ack else { return };
        while self.first < taken
            && let Some((_, payload)) = self.unacknowledged.pop_front()
        {
            self.first += 1;
            self.bytes -= payload.len() + ITEM_COST;
            self.probe_at = (!self.unacknowledged.is_empty()).then_some(now + PROBE_EVERY);
        }
        let lost = (self.first..)
            .zip(&self.unacknowledged)
            .filter(|(number, _)| resend_from.is_some_and(|from| *number >= from));
        self.outgoing.extend(
            lost.map(|(number, (item, payload))| (Flow::Item(number, item.clone()), payload.clone())),
        );
    }

    pub fn probe(&mut self, now: Instant) {
        self.outgoing.push((Flow::Probe(self.end()), Bytes::new()));
        self.probe_at = self.probe_at.and(Some(now + PROBE_EVERY));
    }

    pub fn tick(&mut self, now: Instant) {
        if self.probe_at.is_some_and(|at| at <= now) {
            self.probe(now);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.probe_at
    }

    /// The cost of what the other end has not taken yet.
    pub fn in_flight(&self) -> usize {
        self.bytes
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (Flow<T>, Bytes)> {
        self.outgoing.drain(..)
    }

    fn end(&self) -> u64 {
        self.first + self.unacknowledged.len() as u64
    }
}

#[derive(Default)]
pub(super) struct Inflow {
    received: u64,
    taken: u64,
    ack_due: bool,
    missing: bool,
}

impl Inflow {
    /// Returns the item if it is the next one. The sender may send more once it is [taken](Self::take).
    pub fn accept<T>(&mut self, flow: Flow<T>) -> Option<T> {
        match flow {
            Flow::Item(number, item) if number == self.received => {
                (self.received, self.missing) = (number + 1, false);
                return Some(item);
            }
            Flow::Probe(sent) => (self.ack_due, self.missing) = (true, sent > self.received),
            Flow::Item(..) | Flow::Ack { .. } => {}
        }
        None
    }

    pub fn take(&mut self) {
        (self.taken, self.ack_due) = (self.taken + 1, true);
    }

    pub fn is_drained(&self) -> bool {
        self.taken == self.received
    }

    /// One acknowledgement covers everything since the last.
    pub fn ack<T>(&mut self) -> Option<Flow<T>> {
        let resend_from = std::mem::take(&mut self.missing).then_some(self.received);
        std::mem::take(&mut self.ack_due).then_some(Flow::Ack { taken: self.taken, resend_from })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_item_arrives_once_and_in_order(losses in prop::collection::vec(any::<bool>(), 0..200), count in 0u32..30) {
            let (mut sender, mut receiver, mut now) = (Outflow::default(), Inflow::default(), Instant::now());
            let mut losses = losses.into_iter();
            let mut arrives = || !losses.next().unwrap_or(false);
            let (mut to_send, mut received) = (0..count, Vec::new());
            while !to_send.is_empty() || sender.deadline().is_some() {
                to_send.by_ref().take(3).for_each(|item| sender.push(item, Bytes::new(), now));
                for (flow, _) in sender.drain().filter(|_| arrives()) {
                    received.extend(receiver.accept(flow).inspect(|_| receiver.take()));
                }
                receiver.ack().filter(|_| arrives()).into_iter().for_each(|ack| sender.on_ack(ack, now));
                now += PROBE_EVERY;
                sender.tick(now);
            }
            prop_assert!(received.into_iter().eq(0..count));
            prop_assert_eq!(sender.in_flight(), 0);
        }
    }
}
