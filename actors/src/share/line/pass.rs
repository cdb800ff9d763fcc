//! One scheduling pass. It marks what it skips, and undoes just those marks when it ends.

use fairing_messages::{JobId, Timestamp};

use super::Line;
use crate::share::tree::ROOT;

impl Line {
    pub fn first(&self) -> Option<JobId> {
        self.head(ROOT).or_else(|| self.head(self.outside)).map(|((_, job), _)| job)
    }

    pub fn offer(&mut self, now: Timestamp) -> Option<JobId> {
        self.now = now;
        self.offered = [ROOT, self.outside].into_iter().find_map(|root| {
            (self.branches[root].ready > 0).then(|| self.freshen(root))?;
            self.head(root)
        });
        self.offered.map(|((_, job), _)| job)
    }

    pub fn skip(&mut self, whole_leaf: bool) {
        let Some((place, account)) = self.offered.take() else { return };
        let lane = &mut self.lanes[account.index()];
        if lane.skipped_to.replace(place).is_none() {
            self.marked.push(account);
        }
        let leaf = lane.leaf;
        self.branches[leaf].is_closed = whole_leaf;
        self.count(leaf, |branch| branch.skipped += 1);
        self.find_head(account);
        self.rank_upwards(leaf);
    }

    pub fn end_pass(&mut self) {
        self.offered = None;
        while let Some(account) = self.marked.pop() {
            let lane = &mut self.lanes[account.index()];
            lane.skipped_to = None;
            let leaf = lane.leaf;
            self.count(leaf, |branch| (branch.skipped, branch.is_closed) = (0, false));
            self.find_head(account);
            self.rank_upwards(leaf);
        }
    }
}
