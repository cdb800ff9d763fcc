//! Targets and tickets for the whole tree at once, for reports.

use std::collections::HashMap;

use fairing_messages::{JobId, Timestamp};

use super::{Branch, Line, Place};
use crate::share::Account;
use crate::share::targets::{Claim, Division, Target};
use crate::share::tree::ROOT;

/// As fractions of the pool. What is not listed has none.
pub struct Tickets {
    pub pending: HashMap<JobId, f64>,
    /// For each running task of the account.
    pub running: HashMap<Account, f64>,
}

impl Line {
    /// For each branch, if only the active branches that `counts` accepts take part.
    pub fn targets(&self, now: Timestamp, counts: impl Fn(&Branch) -> bool) -> Vec<Target> {
        let mut targets = vec![Target::default(); self.branches.len()];
        if counts(&self.branches[ROOT]) {
            targets[ROOT] = Target::WHOLE;
        }
        for (at, branch) in self.branches.iter().enumerate() {
            let children = || branch.children.active.iter().filter(|&&child| counts(&self.branches[child]));
            let claims: Vec<Claim> =
                children().map(|&child| self.branches[child].claim(&self.tariff, now)).collect();
            let division = Division::new(targets[at], &claims, self.tariff.settings.compensation_factor);
            children().zip(claims).for_each(|(&child, claim)| targets[child] = division.target(claim));
        }
        targets
    }

    pub fn tickets(&self, now: Timestamp) -> Tickets {
        let busy = self.branches.iter().zip(self.targets(now, |branch| branch.tasks > 0));
        let running = busy.filter(|(branch, _)| branch.tasks > 0).flat_map(|(branch, target)| {
            branch.accounts.iter().map(move |&account| (account, target.short / branch.tasks as f64))
        });

        let targets = self.targets(now, Branch::is_active);
        let only_child = |&at: &usize| {
            let active = &self.branches[at].children.active;
            active.first().copied().filter(|_| active.len() == 1)
        };
        let top = std::iter::successors(Some(ROOT), only_child).last().unwrap_or(ROOT);
        let active = &self.branches[top].children.active;
        let scored = active.iter().copied().chain(active.is_empty().then_some(top));
        Tickets {
            pending: scored.flat_map(|at| self.scores(at, &targets)).collect(),
            running: running.collect(),
        }
    }

    /// The ready jobs at or under a branch, best first. It recurses no deeper than a tree may be.
    fn scores(&self, at: usize, targets: &[Target]) -> Vec<(JobId, f64)> {
        let branch = &self.branches[at];
        let lanes = branch.accounts.iter().map(|account| &self.lanes[account.index()]);
        let mut own: Vec<Place> = lanes.flat_map(|lane| &lane.jobs).copied().collect();
        own.sort();
        let mut below: Vec<_> =
            branch.children.active.iter().flat_map(|&child| self.scores(child, targets)).collect();
        below.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let jobs = own.into_iter().map(|(_, job)| job).chain(below.into_iter().map(|(job, _)| job));
        jobs.zip(branch.slots + 1..).map(|(job, place)| (job, targets[at].local / place as f64)).collect()
    }
}
