//! The one thread that writes: commits first, and upkeep between them.

use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use fairing_actors::store::timestamp;
use metrics::{Histogram, histogram};
use rusqlite::Connection;
use tracing::debug;

use super::files::Files;
use super::health::Health;
use super::{Batch, prune, write};

const RETRY_EVERY: Duration = Duration::from_millis(500);
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// While there is more to prune, commits have the store to themselves for this long after each batch.
const PRUNE_AGAIN_AFTER: Duration = Duration::from_millis(10);
const PRUNE_TOKENS_EVERY: Duration = Duration::from_secs(3600);

pub(super) struct Writer {
    connection: Connection,
    files: Files,
    health: Arc<Health>,
    keep_history: Arc<RwLock<Option<Duration>>>,
    tokens_due: Instant,
    commit_time: Histogram,
}

impl Writer {
    /// A full disk is known from here on, before any submission can come.
    pub fn new(
        connection: Connection,
        mut files: Files,
        health: Arc<Health>,
        keep_history: Arc<RwLock<Option<Duration>>>,
    ) -> Self {
        health.report(files.ensure_room());
        let commit_time = histogram!("fairing_store_commit_duration_seconds");
        Self { connection, files, health, keep_history, tokens_due: Instant::now(), commit_time }
    }

    pub fn serve(mut self, batches: &Receiver<Batch>) {
        let mut upkeep_due = Instant::now() + UPKEEP_EVERY;
        loop {
            match batches.recv_deadline(upkeep_due) {
                Ok(first) => self.commit(first, batches),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if upkeep_due <= Instant::now() {
                let pause = if self.upkeep() { PRUNE_AGAIN_AFTER } else { UPKEEP_EVERY };
                upkeep_due = Instant::now() + pause;
            }
        }
    }

    /// Puts all the batches that are waiting into one transaction, and so into one sync.
    fn commit(&mut self, first: Batch, batches: &Receiver<Batch>) {
        let (mut group, began) = (vec![first], Instant::now());
        loop {
            group.extend(batches.try_iter());
            let changes = group.iter().flat_map(|batch| &batch.0);
            let Err(error) = self.transact(|connection| write::apply_all(connection, changes)) else { break };
            self.health.report(Err(error));
            std::thread::sleep(RETRY_EVERY);
        }
        self.commit_time.record(began.elapsed());
        self.health.report(self.files.ensure_room());
        group.into_iter().for_each(|batch| _ = batch.1.send(()));
    }

    /// A transaction that changes nothing costs no sync.
    fn transact<T>(&mut self, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.files.check()?;
        let transaction = self.connection.transaction()?;
        let before = transaction.total_changes();
        let result = change(&transaction)?;
        if transaction.total_changes() > before {
            write::execute(&transaction, "UPDATE progress SET commits = ?", [self.files.next_commit()])?;
            transaction.commit()?;
            self.files.committed();
        }
        Ok(result)
    }

    /// Says whether there is more to do.
    fn upkeep(&mut self) -> bool {
        self.health.report(self.files.check().and_then(|()| self.files.ensure_room()));
        // Pruning gives nothing back to the file system, and would only use up the reserve.
        if self.health.trouble().is_some() {
            return false;
        }
        let (age, now) = (self.keep_history.read().ok().and_then(|age| *age), timestamp());
        let with_tokens = self.tokens_due <= Instant::now();
        if with_tokens {
            self.tokens_due = Instant::now() + PRUNE_TOKENS_EVERY;
        }
        let pruned = self.transact(|connection| {
            if with_tokens {
                prune::tokens(connection, now)?;
            }
            prune::history(connection, age, now)
        });
        pruned
            .map_err(|error| self.health.note(error))
            .inspect_err(|why| debug!("cannot prune: {why}"))
            .unwrap_or(false)
    }
}
