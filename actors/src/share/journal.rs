//! What goes to the store: at most one list of facts for each commit, and now and then all of them.

use fairing_messages::Timestamp;
use fairing_messages::job::{JobRecord, TaskRecord};
use fairing_messages::share::{Fact, ShareChange, StoredShares};
use tracing::error;

use super::tree::Tree;
use super::usage::Tariff;
use super::{FairShare, Holding, ShareSettings};

/// The stored facts are replaced once they are twice what is needed, and this many more.
const SPARE_FACTS: usize = 10_000;

#[derive(Default)]
pub(super) struct Journal {
    unsaved: Vec<Fact>,
    stored: usize,
    pub needs_rewrite: bool,
}

fn size(facts: &[Fact]) -> usize {
    facts.iter().map(|fact| if let Fact::Tree(nodes) = fact { nodes.len() } else { 1 }).sum()
}

impl FairShare {
    /// `running` has the tasks that have not ended. They are charged on from where the store stops.
    pub fn recover<'a>(
        stored: StoredShares,
        settings: ShareSettings,
        running: impl IntoIterator<Item = (&'a JobRecord, &'a TaskRecord)>,
        now: Timestamp,
    ) -> Self {
        let mut tasks = Vec::from_iter(running);
        let (registry, ledger, line, running, readings) = Default::default();
        let journal = Journal { stored: size(&stored.facts), ..Journal::default() };
        let mut shares =
            Self { tariff: Tariff::new(settings), registry, ledger, line, running, readings, journal };
        let mut nodes = Vec::new();
        for fact in stored.facts {
            match fact {
                Fact::Tree(latest) => nodes = latest,
                fact => shares.apply(fact),
            }
        }
        match Tree::new(nodes, |name| shares.registry.projects.contains_key(name)) {
            Ok(tree) => shares.registry.tree = tree,
            Err(fault) => error!(?fault, "the stored share tree is unsound, so all users are equal"),
        }
        // An account's time only moves forward, so its older tasks must come first.
        tasks.sort_by_key(|(_, task)| task.started);
        for (job, task) in tasks {
            let account = shares.open(&job.owner.name, job.spec.project.as_deref()).0;
            let holding = Holding::of(&task.seats);
            shares.start_charging(task.attempt, account, holding, task.started.unwrap_or(now));
        }
        shares.lay_out(now);
        shares
    }

    /// It must be committed along with the starts and ends of tasks since the last one.
    pub fn take_change(&mut self) -> Option<ShareChange> {
        let mut facts = std::mem::take(&mut self.journal.unsaved);
        facts.extend(self.ledger.take_unsaved());
        self.journal.stored += size(&facts);
        let needed = self.registry.len() + 2 * self.ledger.len() + self.running.len();
        let is_whole = std::mem::take(&mut self.journal.needs_rewrite)
            || !facts.is_empty() && self.journal.stored > 2 * needed + self.readings.len() + SPARE_FACTS;
        if is_whole {
            self.readings.retain(|(attempt, _), _| self.running.contains_key(attempt));
            let readings = self.readings.iter();
            let readings =
                readings.map(|((of, host), &(usage, at))| Fact::Reading(*of, host.clone(), usage, at));
            facts = self.registry.facts().chain(self.ledger.facts()).chain(readings).collect();
            self.journal.stored = size(&facts);
        }
        (!facts.is_empty()).then_some(ShareChange { facts, is_whole })
    }

    pub(super) fn record(&mut self, fact: Fact) {
        self.journal.unsaved.push(fact.clone());
        self.apply(fact);
    }

    fn apply(&mut self, fact: Fact) {
        match fact {
            // A tree has a meaning only along with the projects, so it is checked and set by the caller.
            Fact::Tree(_) => {}
            Fact::User(entry) => _ = self.registry.users.insert(entry.name.clone(), entry),
            Fact::UserGone(name) => _ = self.registry.users.remove(&name),
            Fact::Project(entry) => _ = self.registry.projects.insert(entry.name.clone(), entry),
            Fact::ProjectGone(name) => _ = self.registry.projects.remove(&name),
            Fact::Earned(payer, history) => {
                let account = self.ledger.open(payer);
                self.ledger.book_mut(account).earned = history;
            }
            Fact::Imported(payer, history) => {
                let account = self.ledger.open(payer);
                self.ledger.book_mut(account).imported = history;
            }
            Fact::Reading(attempt, host, usage, at) => _ = self.readings.insert((attempt, host), (usage, at)),
        }
    }
}
