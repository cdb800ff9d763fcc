//! The tree as the scheduler sees it, with the jobs that are ready at its leaves.
//!
//! Decay is linear, so every branch keeps its own usage, and an event touches only the branches above
//! one leaf. Each branch keeps its children ranked, and the first job is found by stepping down.

mod layout;
mod pass;
mod ranking;
mod tickets;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;

use fairing_messages::{JobId, Timestamp};

use self::ranking::{Rank, Ranking};
pub use self::tickets::Tickets;
use super::Account;
use super::targets::Claim;
use super::usage::{Holding, Tariff};

/// A job's place within its leaf.
type Place = (Reverse<i32>, JobId);

/// The first branches are the tree's nodes, at the same positions. Parents come before their children.
#[derive(Default)]
pub(super) struct Branch {
    parent: Option<usize>,
    shares: f64,
    usage: f64,
    usage_at: Timestamp,
    /// More than `slots` for a project, whose usage includes that of users who have no leaf in it.
    charged_for: Holding,
    slots: u64,
    pub tasks: u64,
    pub ready: u64,
    /// The jobs that this pass has skipped.
    skipped: u64,
    /// This pass has skipped all of the leaf.
    is_closed: bool,
    /// Where it stands in its parent's ranking, if it has a job to offer.
    rank: Option<Rank>,
    children: Ranking,
    /// A leaf's accounts, and the next job of each.
    pub accounts: Vec<Account>,
    heads: BTreeSet<(Place, Account)>,
}

impl Branch {
    pub fn usage(&self, tariff: &Tariff, now: Timestamp) -> f64 {
        tariff.advance_weighed(self.usage, self.usage_at, self.charged_for, now).max(0.0)
    }

    fn claim(&self, tariff: &Tariff, now: Timestamp) -> Claim {
        Claim { shares: self.shares, usage: self.usage(tariff, now) }
    }

    pub fn is_active(&self) -> bool {
        self.tasks + self.ready > 0
    }

    /// What counts as being ahead of its next job.
    fn ahead(&self) -> u64 {
        self.slots + self.skipped
    }
}

/// One account's ready jobs. They stay here when the tree changes.
#[derive(Default)]
struct Lane {
    leaf: usize,
    /// The node of its project, if its leaf is not under that.
    project: Option<usize>,
    jobs: BTreeSet<Place>,
    skipped_to: Option<Place>,
    head: Option<Place>,
}

#[derive(Default)]
pub(super) struct Line {
    tariff: Tariff,
    /// The latest time that it has been told.
    now: Timestamp,
    branches: Vec<Branch>,
    /// A second root, under which those without a place in the tree have equal shares.
    outside: usize,
    /// The leaves made for users, by the `default` leaf (or `outside`) that they fell on.
    guests: HashMap<usize, HashMap<String, usize>>,
    lanes: Vec<Lane>,
    offered: Option<(Place, Account)>,
    /// The accounts on which this pass has left marks.
    marked: Vec<Account>,
}

impl Line {
    pub fn branch(&self, at: usize) -> &Branch {
        &self.branches[at]
    }

    pub fn has_jobs(&self, account: Account) -> bool {
        self.lanes.get(account.index()).is_some_and(|lane| !lane.jobs.is_empty())
    }

    pub fn set_ready(&mut self, account: Account, place: Place, is_ready: bool) {
        let lane = &mut self.lanes[account.index()];
        if if is_ready { lane.jobs.insert(place) } else { lane.jobs.remove(&place) } {
            let leaf = lane.leaf;
            self.count(leaf, |branch| if is_ready { branch.ready += 1 } else { branch.ready -= 1 });
            if self.find_head(account) {
                self.rank_upwards(leaf);
            }
        }
    }

    pub fn hold(&mut self, account: Account, holding: Holding, tasks: u64, now: Timestamp) {
        self.count(self.lanes[account.index()].leaf, |branch| {
            branch.slots += holding.slots;
            branch.tasks += tasks;
        });
        self.bill(account, now, |branch| branch.charged_for += holding);
    }

    pub fn release(&mut self, account: Account, holding: Holding, now: Timestamp) {
        self.count(self.lanes[account.index()].leaf, |branch| {
            branch.slots -= holding.slots;
            branch.tasks -= 1;
        });
        self.bill(account, now, |branch| branch.charged_for -= holding);
    }

    pub fn charge(&mut self, account: Account, usage: f64, now: Timestamp) {
        self.bill(account, now, |branch| branch.usage += usage);
    }

    /// Applies `change` from `from` up to its root.
    fn count(&mut self, from: usize, change: impl Fn(&mut Branch)) {
        let mut next = Some(from);
        while let Some(at) = next {
            let branch = &mut self.branches[at];
            let was_active = branch.is_active();
            change(branch);
            next = branch.parent;
            if let Some(parent) = next.filter(|_| branch.is_active() != was_active) {
                self.branches[parent].children.set_active(at, !was_active);
            }
        }
    }

    /// Applies `change` to the branches that pay for the account, once their usage is up to date.
    fn bill(&mut self, account: Account, now: Timestamp, change: impl Fn(&mut Branch)) {
        let (Lane { leaf, project, .. }, tariff) = (&self.lanes[account.index()], self.tariff);
        self.now = now;
        for from in [*leaf].into_iter().chain(*project) {
            self.count(from, |branch| {
                (branch.usage, branch.usage_at) = (branch.usage(&tariff, now), now);
                change(branch);
            });
            self.rank_upwards(from);
        }
    }

    /// Says whether the account's next job is another than it was.
    fn find_head(&mut self, account: Account) -> bool {
        let lane = &mut self.lanes[account.index()];
        let after = lane.skipped_to.map_or(Bound::Unbounded, Bound::Excluded);
        let head = lane.jobs.range((after, Bound::Unbounded)).next().copied();
        let old = std::mem::replace(&mut lane.head, head);
        if old != head {
            let heads = &mut self.branches[lane.leaf].heads;
            old.into_iter().for_each(|old| _ = heads.remove(&(old, account)));
            heads.extend(head.map(|head| (head, account)));
        }
        old != head
    }
}
