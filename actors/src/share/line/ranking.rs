//! Which child of a branch has the next turn.
//!
//! It is the child whose next job has the most tickets, with one exception. Tickets divide whole slots,
//! and round in favour of large shares: on one slot, shares of 3 and 1 would get 90% and 10%. So the
//! child that has used least for its shares goes first, while it holds less than its part.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fairing_messages::{JobId, Timestamp};

use super::{Branch, Line, Place};
use crate::share::Account;
use crate::share::targets::{Claim, Division, Target};

/// An event ranks only its own branch anew. Ranking all the siblings is spread over enough time, or
/// over enough arrivals and departures, to cost the same however many they are.
const SIBLINGS_PER_MILLISECOND: u64 = 4;
const SIBLINGS_PER_CHANGE: u64 = 8;

/// The bits of a float that is not negative, which sort as the float does.
type Bits = u64;
type ByTickets = (Reverse<Bits>, JobId, usize);
type ByNeed = (Bits, u64, ByTickets);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Rank {
    usage_per_share: Bits,
    ahead: u64,
    tickets: Bits,
    job: JobId,
}

impl Rank {
    fn by_tickets(self, branch: usize) -> ByTickets {
        (Reverse(self.tickets), self.job, branch)
    }

    fn by_need(self, branch: usize) -> ByNeed {
        (self.usage_per_share, self.ahead, self.by_tickets(branch))
    }
}

#[derive(Default)]
pub(super) struct Ranking {
    pub active: BTreeSet<usize>,
    by_tickets: BTreeSet<ByTickets>,
    by_need: BTreeSet<ByNeed>,
    division: Division,
    divided_at: Timestamp,
    changes: u64,
}

impl Ranking {
    pub fn set_active(&mut self, child: usize, is_active: bool) {
        _ = if is_active { self.active.insert(child) } else { self.active.remove(&child) };
        self.changes += 1;
    }

    fn is_stale(&self, now: Timestamp) -> bool {
        let aged = now.0.abs_diff(self.divided_at.0).saturating_mul(SIBLINGS_PER_MILLISECOND);
        !self.active.is_empty() && aged.max(self.changes * SIBLINGS_PER_CHANGE) >= self.active.len() as u64
    }
}

impl Branch {
    /// Any job that it has to offer, which settles ties.
    fn some_job(&self) -> Option<JobId> {
        let own = self.heads.first().filter(|_| !self.is_closed).map(|&((_, job), _)| job);
        own.or(self.children.by_tickets.first().map(|&(_, job, _)| job))
    }

    fn rank(&self, division: &Division, claim: impl FnOnce() -> Claim) -> Option<Rank> {
        let (job, claim, ahead) = (self.some_job()?, claim(), self.ahead());
        let usage_per_share = if claim.shares > 0.0 { claim.usage / claim.shares } else { f64::INFINITY };
        let tickets = division.pull(claim) / (ahead + 1) as f64;
        Some(Rank {
            usage_per_share: usage_per_share.abs().to_bits(),
            ahead,
            tickets: tickets.to_bits(),
            job,
        })
    }
}

impl Line {
    /// The first job under `root`, by the rankings as they are.
    pub(super) fn head(&self, root: usize) -> Option<(Place, Account)> {
        let leaf = std::iter::successors(Some(root), |&at| self.turn(at)).last()?;
        self.branches[leaf].heads.first().copied()
    }

    /// Renews the stale rankings on the way to the first job.
    pub(super) fn freshen(&mut self, root: usize) {
        let (mut at, mut target) = (root, Target::WHOLE);
        loop {
            if self.branches[at].children.is_stale(self.now) {
                self.rank_children(at, target);
            }
            let Some(child) = self.turn(at) else { return };
            let claim = self.branches[child].claim(&self.tariff, self.now);
            (at, target) = (child, self.branches[at].children.division.target(claim));
        }
    }

    pub(super) fn rank_upwards(&mut self, mut at: usize) {
        while let Some(parent) = self.branches[at].parent {
            let (branch, division) = (&self.branches[at], &self.branches[parent].children.division);
            let rank = branch.rank(division, || branch.claim(&self.tariff, self.now));
            let old = std::mem::replace(&mut self.branches[at].rank, rank);
            let siblings = &mut self.branches[parent].children;
            if let Some(old) = old.filter(|_| old != rank) {
                siblings.by_tickets.remove(&old.by_tickets(at));
                siblings.by_need.remove(&old.by_need(at));
            }
            if let Some(new) = rank.filter(|_| old != rank) {
                siblings.by_tickets.insert(new.by_tickets(at));
                siblings.by_need.insert(new.by_need(at));
            }
            at = parent;
        }
    }

    fn turn(&self, parent: usize) -> Option<usize> {
        let (branch, children) = (&self.branches[parent], &self.branches[parent].children);
        let &(_, ahead, (_, _, neediest)) = children.by_need.first()?;
        let part = children.division.level(self.branches[neediest].shares) * (branch.ahead() + 1) as f64;
        if (ahead as f64) < part {
            return Some(neediest);
        }
        children.by_tickets.first().map(|&(_, _, child)| child)
    }

    fn rank_children(&mut self, parent: usize, target: Target) {
        let active = std::mem::take(&mut self.branches[parent].children.active);
        let claims: Vec<Claim> =
            active.iter().map(|&child| self.branches[child].claim(&self.tariff, self.now)).collect();
        let division = Division::new(target, &claims, self.tariff.settings.compensation_factor);
        let mut ranks = Vec::with_capacity(claims.len());
        for (&child, claim) in active.iter().zip(claims) {
            let branch = &mut self.branches[child];
            branch.rank = branch.rank(&division, || claim);
            ranks.extend(branch.rank.map(|rank| (rank, child)));
        }
        self.branches[parent].children = Ranking {
            active,
            by_tickets: ranks.iter().map(|&(rank, child)| rank.by_tickets(child)).collect(),
            by_need: ranks.iter().map(|&(rank, child)| rank.by_need(child)).collect(),
            division,
            divided_at: self.now,
            changes: 0,
        };
    }
}
