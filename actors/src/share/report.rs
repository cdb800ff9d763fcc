//! The rows that every report on shares is made of.

use std::collections::BTreeMap;

use fairing_messages::Timestamp;
use fairing_messages::frame::MAX_HEAD;
use fairing_messages::share::{DEFAULT_LEAF, Payer, Report, Row, ShareError};

use super::line::Branch;
use super::targets::Target;
use super::tree::{Home, ROOT};
use super::usage::{ratio, sum};
use super::{Account, FairShare};

/// Every known user is listed under each `default` leaf, unless that makes more rows than this.
/// Then only those are who have had a job or usage there.
const MAX_IDLE_GUESTS: usize = 50_000;

impl FairShare {
    pub fn report(&self, now: Timestamp) -> Result<Report, ShareError> {
        let tree = &self.registry.tree;
        let targets = self.line.targets(now, Branch::is_active);
        let is_default = |at: usize| at != ROOT && tree.nodes[at].name == DEFAULT_LEAF;
        let defaults = (0..tree.nodes.len()).filter(|&at| is_default(at)).count();
        let lists_everyone = defaults * self.registry.users.len() <= MAX_IDLE_GUESTS;
        let mut children_shares = vec![0.0; tree.nodes.len()];
        for (at, node) in tree.nodes.iter().enumerate() {
            tree.parent(at).into_iter().for_each(|parent| children_shares[parent] += f64::from(node.shares));
        }

        let (mut rows, mut row_of, mut bytes) = (Vec::<Row>::new(), Vec::new(), 0);
        for (at, node) in tree.nodes.iter().enumerate() {
            let is_project = tree.scope(at) == Some(at);
            let is_user = at != ROOT && tree.is_leaf(at) && !is_project && !is_default(at);
            let mut row = Row {
                leaf: tree.is_leaf(at),
                user: is_user.then(|| node.name.clone()),
                project: tree.scope(at).map(|project| tree.nodes[project].name.clone()),
                shares: node.shares,
                ..self.activity(at, &targets, now)
            };
            if is_project {
                let account = self.ledger.find(&Payer { user: None, project: row.project.clone() });
                self.add_histories(&mut row, account.as_slice(), now);
            } else {
                self.add_histories(&mut row, &self.line.branch(at).accounts, now);
            }
            match tree.parent(at) {
                Some(parent) => hang(&mut row, &node.name, &rows[row_of[parent]], children_shares[parent]),
                None => {
                    let level = f64::from(node.shares.min(1));
                    (row.path, row.level, row.total) = ("/".into(), level, level);
                }
            }
            let guests = is_default(at).then(|| self.guest_rows(at, &mut row, lists_everyone, &targets, now));
            row_of.push(rows.len());
            rows.extend([row].into_iter().chain(guests.into_iter().flatten()));
            bytes += rows[row_of[at]..].iter().map(size).sum::<usize>();
            if bytes > MAX_HEAD * 7 / 8 {
                return Err(ShareError::ReportTooLarge);
            }
        }
        let whole = rows[ROOT].usage;
        rows.iter_mut().for_each(|row| row.actual_share = ratio(row.usage, whole));
        let mut outsiders: Vec<String> = self.line.outsiders().map(Into::into).collect();
        outsiders.sort_unstable();
        Ok(Report { at: now, has_tree: tree.is_configured, rows, outsiders })
    }

    fn activity(&self, at: usize, targets: &[Target], now: Timestamp) -> Row {
        let branch = self.line.branch(at);
        Row {
            running: branch.tasks,
            pending: branch.ready,
            long_target: targets[at].long,
            short_target: targets[at].short,
            usage: branch.usage(&self.tariff, now),
            ..Row::default()
        }
    }

    fn add_histories(&self, row: &mut Row, accounts: &[Account], now: Timestamp) {
        for &account in accounts {
            let history = self.ledger.book(account).history(&self.tariff, now);
            row.decayed = sum(row.decayed, history.decayed);
            row.long_term = sum(row.long_term, history.long_term);
        }
    }

    /// The scheduler has these users beside `default`. Reports show them under it, and it as their sum.
    fn guest_rows(
        &self,
        at: usize,
        default: &mut Row,
        everyone: bool,
        targets: &[Target],
        now: Timestamp,
    ) -> Vec<Row> {
        let (tree, users) = (&self.registry.tree, &self.registry.users);
        let idle = users
            .keys()
            .take_while(|_| everyone)
            .filter(|user| tree.home(user, default.project.as_deref()) == Home::Default(at));
        let mut guests: BTreeMap<&str, Option<usize>> = idle.map(|user| (user.as_str(), None)).collect();
        let seen = self
            .line
            .guests(at)
            .filter(|&(user, at)| users.contains_key(user) || self.line.branch(at).is_active());
        guests.extend(seen.map(|(user, branch)| (user, Some(branch))));
        let all_shares = f64::from(default.shares) * guests.len() as f64;
        default.leaf = guests.is_empty();
        let row = |(user, branch): (&str, Option<usize>)| {
            let mut row = Row {
                leaf: true,
                user: Some(user.into()),
                project: default.project.clone(),
                shares: default.shares,
                ..branch.map(|branch| self.activity(branch, targets, now)).unwrap_or_default()
            };
            self.add_histories(
                &mut row,
                branch.map_or(&[], |branch| &self.line.branch(branch).accounts),
                now,
            );
            hang(&mut row, user, default, all_shares);
            default.running += row.running;
            default.pending += row.pending;
            default.long_target += row.long_target;
            default.short_target += row.short_target;
            default.usage += row.usage;
            row
        };
        guests.into_iter().map(row).collect()
    }
}

/// Fills in what follows from a row's place under its parent.
fn hang(row: &mut Row, name: &str, parent: &Row, siblings_shares: f64) {
    row.path = format!("{}/{name}", parent.path.trim_end_matches('/'));
    row.depth = parent.depth + 1;
    row.level = ratio(row.shares.into(), siblings_shares);
    row.total = row.level * parent.total;
}

/// No less than it takes on the wire.
fn size(row: &Row) -> usize {
    size_of::<Row>() + row.path.len() + row.user.iter().chain(&row.project).map(String::len).sum::<usize>()
}
