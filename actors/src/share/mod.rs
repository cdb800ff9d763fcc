//! Fair share: who has used what, and whose job comes next.
//!
//! The queue tells [`FairShare`] which jobs are ready and which tasks run, and asks it for jobs in order:
//!
//! ```text
//! while let Some(job) = shares.offer(now) {
//!     // One of: started (and set_ready, if it has no more tasks), set_ready, skip, skip_leaf, break.
//! }
//! shares.end_pass();
//! ```

mod edits;
mod journal;
mod ledger;
mod line;
mod projects;
mod registry;
mod report;
mod targets;
mod tree;
mod usage;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use fairing_messages::job::Usage;
use fairing_messages::share::{Amounts, Fact, Payer, StoredShares, UserEntry};
use fairing_messages::{AttemptId, HostName, JobId, Timestamp};

pub use self::edits::{MAX_USAGE, check_name};
use self::journal::Journal;
pub use self::ledger::Account;
use self::ledger::Ledger;
use self::line::Line;
pub use self::line::Tickets;
pub use self::projects::{Projects, ROOT_ACCOUNT};
use self::registry::Registry;
pub use self::tree::{locate, subtree_end};
pub use self::usage::{Charge, Holding, ShareSettings};
use self::usage::{GIB, Tariff, seconds_between};

/// For users, projects and accounts, each. Beyond it, a new label is charged as no project.
const MAX_RECORDS: usize = 200_000;

pub struct FairShare {
    tariff: Tariff,
    registry: Registry,
    ledger: Ledger,
    line: Line,
    running: HashMap<AttemptId, Running>,
    /// The last that each host said of each attempt, and when.
    readings: BTreeMap<(AttemptId, HostName), (Usage, Timestamp)>,
    journal: Journal,
}

#[derive(Clone, Copy)]
struct Running {
    account: Account,
    holding: Holding,
    since: Timestamp,
}

impl Default for FairShare {
    fn default() -> Self {
        Self::recover(StoredShares::default(), ShareSettings::default(), [], Timestamp::default())
    }
}

impl FairShare {
    /// What has been used until now stays as the old settings had it.
    pub fn configure(&mut self, settings: ShareSettings, now: Timestamp) {
        if settings != self.tariff.settings {
            self.ledger.revise(&self.tariff, now, |_, _| ());
            self.tariff = Tariff::new(settings);
            self.journal.needs_rewrite = true;
            self.lay_out(now);
        }
    }

    pub fn default_project(&self, user: &str) -> Option<&str> {
        self.registry.users.get(user)?.default_project.as_deref()
    }

    /// The account that pays for such a job, whatever becomes of the tree.
    pub fn account(&mut self, user: &str, project: Option<&str>) -> Account {
        let (account, is_new) = self.open(user, project);
        if is_new {
            self.line.attach(account, self.ledger.book(account), &self.registry);
        }
        account
    }

    /// Puts the job in line or takes it out, unless it is so already. A higher priority goes first within
    /// its leaf. To change a job's priority or account, take it out under the old ones.
    pub fn set_ready(&mut self, job: JobId, account: Account, priority: i32, is_ready: bool) {
        self.line.set_ready(account, (Reverse(priority), job), is_ready);
    }

    /// Charges the account from now on. The attempts given to [`Self::recover`] have started already.
    pub fn started(&mut self, attempt: AttemptId, account: Account, holding: Holding, now: Timestamp) {
        self.start_charging(attempt, account, holding, now);
        self.line.hold(account, holding, 1, now);
    }

    /// Takes a host's total for a running attempt, and charges what is new if measured use is what counts.
    pub fn measured(&mut self, attempt: AttemptId, host: &HostName, total: Usage, now: Timestamp) {
        let Some(&Running { account, since, .. }) = self.running.get(&attempt) else { return };
        let key = (attempt, host.clone());
        let (before, read_at) = self.readings.get(&key).copied().unwrap_or((Usage::default(), since));
        let total = Usage {
            cpu_micros: total.cpu_micros.max(before.cpu_micros),
            peak_memory: total.peak_memory.max(before.peak_memory),
            read: total.read.max(before.read),
            written: total.written.max(before.written),
        };
        if self.tariff.settings.charge == Charge::Held {
            self.readings.insert(key, (total, now));
            return;
        }
        let amounts = Amounts {
            cpu: (total.cpu_micros - before.cpu_micros) as f64 / 1e6,
            mem: total.peak_memory as f64 / GIB * seconds_between(read_at, now),
            io: ((total.read - before.read) as f64 + (total.written - before.written) as f64) / GIB,
            gpu: 0.0,
        };
        self.ledger.charge(account, amounts, &self.tariff, now);
        self.line.charge(account, self.tariff.weigh(amounts), now);
        self.record(Fact::Reading(attempt, key.1, total, now));
    }

    pub fn ended(&mut self, attempt: AttemptId, now: Timestamp) {
        let Some(Running { account, holding, .. }) = self.running.remove(&attempt) else { return };
        self.ledger.release(account, holding, &self.tariff, now);
        self.line.release(account, holding, now);
        let hosts = self.readings.range((attempt, HostName::least())..).map(|(key, _)| key);
        for key in hosts.take_while(|key| key.0 == attempt).cloned().collect::<Vec<_>>() {
            self.readings.remove(&key);
        }
    }

    /// The first job in line, between passes.
    pub fn first(&self) -> Option<JobId> {
        self.line.first()
    }

    /// The first job that this pass has not skipped. The first call begins a pass.
    pub fn offer(&mut self, now: Timestamp) -> Option<JobId> {
        self.line.offer(now)
    }

    /// Leaves the job last offered out of this pass. It still counts as ahead of the rest of its leaf.
    pub fn skip(&mut self) {
        self.line.skip(false);
    }

    /// Leaves it out, and every other job of its leaf.
    pub fn skip_leaf(&mut self) {
        self.line.skip(true);
    }

    /// Puts back what was skipped.
    pub fn end_pass(&mut self) {
        self.line.end_pass();
    }

    /// For reports. Unlike a pass, it looks at every job in line.
    pub fn tickets(&self, now: Timestamp) -> Tickets {
        self.line.tickets(now)
    }

    /// Also says whether the account is new.
    fn open(&mut self, user: &str, project: Option<&str>) -> (Account, bool) {
        if !self.registry.users.contains_key(user) {
            self.record(Fact::User(UserEntry { name: user.into(), ..UserEntry::default() }));
        }
        let mut payer = Payer { user: Some(user.into()), project: project.map(Into::into) };
        if self.ledger.len() >= MAX_RECORDS && self.ledger.find(&payer).is_none() {
            payer.project = self.registry.known_project(project).map(Into::into);
        }
        let accounts = self.ledger.len();
        (self.ledger.open(payer), self.ledger.len() > accounts)
    }

    fn start_charging(&mut self, attempt: AttemptId, account: Account, holding: Holding, since: Timestamp) {
        self.running.insert(attempt, Running { account, holding, since });
        self.ledger.hold(account, holding, &self.tariff, since);
    }

    fn lay_out(&mut self, now: Timestamp) {
        self.line.lay_out(&self.registry, &self.ledger, self.tariff, now);
    }
}
