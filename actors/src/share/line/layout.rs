//! Laying the accounts out on a tree. It costs as much as there are nodes and accounts, but not jobs.

use fairing_messages::Timestamp;
use fairing_messages::share::{DEFAULT_LEAF, Payer};

use super::{Branch, Lane, Line};
use crate::share::Account;
use crate::share::ledger::{Book, Ledger};
use crate::share::registry::Registry;
use crate::share::tree::{Home, Tree};
use crate::share::usage::Tariff;

/// Less than this between a project's usage and its users' is taken for rounding.
const LEAST_EXCESS: f64 = 1.0;

impl Line {
    pub fn lay_out(&mut self, registry: &Registry, ledger: &Ledger, tariff: Tariff, now: Timestamp) {
        let tree = &registry.tree;
        let lanes = std::mem::take(&mut self.lanes);
        let lanes = lanes.into_iter().map(|lane| Lane { jobs: lane.jobs, ..Lane::default() }).collect();
        *self = Self { tariff, now, lanes, ..Self::default() };
        for (at, node) in tree.nodes.iter().enumerate() {
            self.sprout(tree.parent(at), node.shares.into());
        }
        self.outside = self.sprout(None, 1.0);
        for (account, book) in ledger.books() {
            self.attach(account, book, registry);
        }
        for project in tree.projects() {
            let payer = Payer { user: None, project: Some(tree.nodes[project].name.clone()) };
            let usage = ledger.find(&payer).map_or(0.0, |account| self.weigh(ledger.book(account)));
            self.reconcile(tree, project, usage);
        }
    }

    /// Gives a new account its leaf. A whole project's account needs none.
    pub fn attach(&mut self, account: Account, book: &Book, registry: &Registry) {
        let Some(user) = &book.payer.user else { return };
        let (tree, project) = (&registry.tree, registry.known_project(book.payer.project.as_deref()));
        let (leaf, project) = match tree.home(user, project) {
            Home::Leaf(leaf) => (leaf, None),
            Home::Default(default) => (self.guest(default, user), None),
            Home::Outside => (self.guest(self.outside, user), project.and_then(|name| tree.project(name))),
        };
        if self.lanes.len() <= account.index() {
            self.lanes.resize_with(account.index() + 1, Lane::default);
        }
        let lane = &mut self.lanes[account.index()];
        (lane.leaf, lane.project) = (leaf, project);
        let ready = lane.jobs.len() as u64;
        self.branches[leaf].accounts.push(account);
        self.count(leaf, |branch| branch.ready += ready);
        self.find_head(account);
        self.hold(account, book.held, book.tasks, self.now);
        self.charge(account, self.weigh(book), self.now);
    }

    /// The users who fell on this `default` leaf, each with their branch.
    pub fn guests(&self, default: usize) -> impl Iterator<Item = (&str, usize)> {
        self.guests.get(&default).into_iter().flatten().map(|(user, &branch)| (user.as_str(), branch))
    }

    pub fn outsiders(&self) -> impl Iterator<Item = &str> {
        self.guests(self.outside).filter(|&(_, at)| self.branches[at].is_active()).map(|(user, _)| user)
    }

    fn weigh(&self, book: &Book) -> f64 {
        self.tariff.weigh(book.history(&self.tariff, self.now).decayed)
    }

    fn sprout(&mut self, parent: Option<usize>, shares: f64) -> usize {
        self.branches.push(Branch { parent, shares, usage_at: self.now, ..Branch::default() });
        self.branches.len() - 1
    }

    fn guest(&mut self, host: usize, user: &str) -> usize {
        if let Some(&leaf) = self.guests.get(&host).and_then(|guests| guests.get(user)) {
            return leaf;
        }
        let Branch { parent, shares, .. } = self.branches[host];
        let leaf = self.sprout(parent.or(Some(host)), shares);
        self.guests.entry(host).or_default().insert(user.into(), leaf);
        leaf
    }

    /// A project has the usage of its own record. What its users' records lack goes to its `default`.
    fn reconcile(&mut self, tree: &Tree, project: usize, usage: f64) {
        let excess = usage - self.branches[project].usage;
        let default = tree.leaf(Some(project), DEFAULT_LEAF).filter(|_| excess > LEAST_EXCESS);
        self.count(default.unwrap_or(project), |branch| branch.usage += excess);
    }
}
