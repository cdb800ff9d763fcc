//! A collective's deadlines, and the inquiry that says whom a fence is waiting for.

use std::time::Instant;

use fairing_messages::IndexSet;
use fairing_messages::fence::{Attendance, CollectiveView, FenceError, Patience, PeerSignal, Reset};

use super::{Collective, Effects};
use crate::collective::holdup::holdup;
use crate::collective::tally::Settling;
use crate::collective::vigil::{Inquiry, timeout_of};

const FIRST_PEER: u32 = 0;

impl Collective {
    pub fn tick(&mut self, now: Instant, out: &mut Effects) {
        self.stop_where(|slot| slot.finalize_by.is_some_and(|by| by <= now), out);
        while let Some((&sequence, _)) = self.inquiries.iter().find(|(_, inquiry)| inquiry.until <= now) {
            self.conclude(sequence, out);
        }
        let Some(vigil) = self.vigil.as_mut().filter(|vigil| vigil.deadline.is_some_and(|at| at <= now))
        else {
            return;
        };
        let (sequence, Some(patience)) = (vigil.sequence, vigil.patience) else { return };
        if vigil.appealed {
            let answers = [
                (self.name(FIRST_PEER), None),
                (self.name(self.shape.me), Some(self.attendance(sequence, now))),
            ];
            self.fail(
                sequence,
                FenceError::TimedOut { after: timeout_of(patience), holdup: holdup(answers) },
                out,
            );
        } else {
            vigil.appeal(now);
            self.send(FIRST_PEER, PeerSignal::Overdue(sequence, patience), out);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let finalizing = self.contexts.values().filter_map(|slot| slot.finalize_by);
        let inquiries = self.inquiries.values().map(|inquiry| inquiry.until);
        finalizing.chain(inquiries).chain(self.vigil.as_ref().and_then(|vigil| vigil.deadline)).min()
    }

    pub fn view(&self, now: Instant) -> CollectiveView {
        CollectiveView {
            group: self.group.clone(),
            next: self.tally.next,
            waited: self.vigil.as_ref().map(|vigil| now - vigil.since),
            attendance: self.attendance(self.tally.next, now),
        }
    }

    pub(super) fn on_appeal(
        &mut self,
        peer: u32,
        sequence: u32,
        patience: Patience,
        now: Instant,
        out: &mut Effects,
    ) {
        if self.tally.reset_error(sequence).is_some() {
            return self.announce_reset([peer], out);
        }
        if !self.inquiries.contains_key(&sequence) {
            (0..self.shape.size).for_each(|peer| self.send(peer, PeerSignal::Ask(sequence), out));
        }
        self.inquiries.entry(sequence).or_insert_with(|| Inquiry::new(patience, now)).appellants.push(peer);
    }

    pub(super) fn conclude(&mut self, sequence: u32, out: &mut Effects) {
        let Some(mut inquiry) = self.inquiries.remove(&sequence) else { return };
        if let Some(by) = inquiry.reprieve() {
            return inquiry
                .appellants
                .iter()
                .for_each(|&peer| self.send(peer, PeerSignal::Extend(sequence, by), out));
        }
        let holdup =
            holdup((0..self.shape.size).map(|peer| (self.name(peer), inquiry.answers.remove(&peer))));
        let error = FenceError::TimedOut { after: timeout_of(inquiry.patience), holdup };
        let verdict = Reset { first: sequence, last: sequence, error };
        // Only the appellants know how the fences in between ended, so the reset must start from them.
        if sequence > self.tally.next {
            return inquiry
                .appellants
                .iter()
                .for_each(|&peer| self.send(peer, PeerSignal::Reset(verdict.clone()), out));
        }
        self.reset(verdict, out);
        // The usual path may be the very thing that is broken.
        self.announce_reset((0..self.shape.size).filter(|&peer| peer != self.shape.me), out);
    }

    pub(super) fn attendance(&self, sequence: u32, now: Instant) -> Attendance {
        let vigil = self.vigil.as_ref().filter(|vigil| vigil.sequence == sequence);
        let missing = match vigil {
            Some(vigil) => vigil.missing.clone(),
            None if sequence < self.tally.next => IndexSet::default(),
            None => self.local_ranks.clone(),
        };
        let unreachable = self.cut_off.iter().map(|&host| self.outline.layout.host(host).clone()).collect();
        Attendance { missing, quiet_for: vigil.map(|vigil| now - vigil.last_arrival), unreachable }
    }
}
