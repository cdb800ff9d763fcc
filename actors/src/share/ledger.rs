//! Each payer's usage. It is brought up to date only when what the payer holds changes.

use std::collections::{BTreeSet, HashMap};

use fairing_messages::Timestamp;
use fairing_messages::share::{Amounts, Fact, History, Payer};

use super::usage::{Holding, Tariff, sum};

/// A payer's number, for as long as the manager runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Account(u32);

impl Account {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

pub(super) struct Book {
    pub payer: Payer,
    pub earned: History,
    /// Apart, so that another import replaces it and nothing else.
    pub imported: History,
    pub held: Holding,
    pub tasks: u64,
    /// The whole project's account, which is charged along with a user's in it.
    project: Option<Account>,
}

impl Book {
    pub fn history(&self, tariff: &Tariff, now: Timestamp) -> History {
        let earned = tariff.advance(self.earned, self.held, now);
        let imported = tariff.advance(self.imported, Holding::default(), now);
        History {
            decayed: sum(earned.decayed, imported.decayed),
            long_term: sum(earned.long_term, imported.long_term),
            at: now,
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    books: Vec<Book>,
    accounts: HashMap<Payer, Account>,
    /// The accounts whose earnings could no longer be worked out from the store.
    unsaved: BTreeSet<Account>,
}

impl Ledger {
    pub fn len(&self) -> usize {
        self.books.len()
    }

    pub fn find(&self, payer: &Payer) -> Option<Account> {
        self.accounts.get(payer).copied()
    }

    pub fn open(&mut self, payer: Payer) -> Account {
        if let Some(account) = self.find(&payer) {
            return account;
        }
        let project = (payer.user.is_some() && payer.project.is_some())
            .then(|| self.open(Payer { user: None, project: payer.project.clone() }));
        let account = Account(self.books.len() as u32);
        self.accounts.insert(payer.clone(), account);
        let (earned, imported, held) = Default::default();
        self.books.push(Book { payer, earned, imported, held, tasks: 0, project });
        account
    }

    pub fn book(&self, account: Account) -> &Book {
        &self.books[account.index()]
    }

    pub fn book_mut(&mut self, account: Account) -> &mut Book {
        &mut self.books[account.index()]
    }

    pub fn books(&self) -> impl Iterator<Item = (Account, &Book)> {
        (0..).map(Account).zip(&self.books)
    }

    /// Needs no saving: the task's own record says since when it has run.
    pub fn hold(&mut self, account: Account, holding: Holding, tariff: &Tariff, since: Timestamp) {
        for account in self.with_project(account) {
            let book = self.book_mut(account);
            book.earned = tariff.advance(book.earned, book.held, since.max(book.earned.at));
            book.held += holding;
            book.tasks += 1;
        }
    }

    pub fn release(&mut self, account: Account, holding: Holding, tariff: &Tariff, now: Timestamp) {
        for account in self.with_project(account) {
            let book = self.settle(account, tariff, now);
            book.held -= holding;
            book.tasks -= 1;
        }
    }

    pub fn charge(&mut self, account: Account, amounts: Amounts, tariff: &Tariff, now: Timestamp) {
        for account in self.with_project(account) {
            let earned = &mut self.settle(account, tariff, now).earned;
            (earned.decayed, earned.long_term) =
                (sum(earned.decayed, amounts), sum(earned.long_term, amounts));
        }
    }

    /// Brings every history up to `now`, and lets `change` have it. The caller saves them all.
    pub fn revise(&mut self, tariff: &Tariff, now: Timestamp, change: impl Fn(&Payer, &mut History)) {
        for book in &mut self.books {
            book.earned = tariff.advance(book.earned, book.held, now);
            book.imported = tariff.advance(book.imported, Holding::default(), now);
            change(&book.payer, &mut book.earned);
            change(&book.payer, &mut book.imported);
        }
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = Fact> {
        let books = std::mem::take(&mut self.unsaved).into_iter().map(|account| self.book(account));
        books.map(|book| Fact::Earned(book.payer.clone(), book.earned))
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        let is_blank = |history: History| history == History { at: history.at, ..History::default() };
        self.books.iter().flat_map(move |Book { payer, earned, imported, tasks, .. }| {
            let earned = (*tasks > 0 || !is_blank(*earned)).then(|| Fact::Earned(payer.clone(), *earned));
            earned.into_iter().chain((!is_blank(*imported)).then(|| Fact::Imported(payer.clone(), *imported)))
        })
    }

    fn with_project(&self, account: Account) -> impl Iterator<Item = Account> + use<> {
        [account].into_iter().chain(self.book(account).project)
    }

    fn settle(&mut self, account: Account, tariff: &Tariff, now: Timestamp) -> &mut Book {
        self.unsaved.insert(account);
        let book = self.book_mut(account);
        book.earned = tariff.advance(book.earned, book.held, now);
        book
    }
}
