//! The one thread that writes: commits first, and upkeep between them.

use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use fairing_actors::store::timestamp;
use metrics::{Histogram, histogram};
use rusqlite::Connection;
use tracing::{debug, error};

use super::files::Files;
use super::health::Health;
use super::{Batch, prune, write};

/// A page in the log, with its header.
const FRAME_BYTES: u64 = 4096 + 24;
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
        files: Files,
        health: Arc<Health>,
        keep_history: Arc<RwLock<Option<Duration>>>,
    ) -> Self {
        let commit_time = histogram!("fairing_store_commit_duration_seconds");
        let mut writer =
            Self { connection, files, health, keep_history, tokens_due: Instant::now(), commit_time };
        writer.report(Ok(()));
        writer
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
        for attempt in 0u64.. {
            group.extend(batches.try_iter());
            let changes = group.iter().flat_map(|batch| &batch.0);
            let Err(error) = self.transact(|connection| write::apply_all(connection, changes)) else { break };
            if attempt == 0 {
                error!("cannot commit, so no job starts or ends until the store can be written: {error}");
            }
            self.report(Err(error));
            std::thread::sleep(RETRY_EVERY);
        }
        self.commit_time.record(began.elapsed());
        self.report(Ok(()));
        group.into_iter().for_each(|batch| _ = batch.1.send(()));
    }

    /// Takes new work if all is well and there is room.
    fn report(&mut self, state: Result<()>) {
        if let Err(error) = &state {
            self.health.note(error);
        }
        let room = self.log_in_use().and_then(|in_use| self.files.ensure_room(in_use));
        self.health.report(room.and(state));
    }

    /// A log that has grown while the disk was full is moved into the database once it is not.
    fn log_in_use(&self) -> Result<u64> {
        let frames = |mode| {
            let mut checkpoint = self.connection.prepare_cached(mode)?;
            checkpoint.query_row((), |row| Ok((row.get::<_, i64>(1)?, row.get::<_, i64>(2)?)))
        };
        if self.health.is_hindered() && !self.files.is_disk_full() {
            let _ = frames("PRAGMA wal_checkpoint(PASSIVE)");
        }
        // The log starts over once all of it has been moved.
        let (written, moved) = frames("PRAGMA wal_checkpoint(NOOP)")?;
        Ok(if written == moved { 0 } else { written as u64 * FRAME_BYTES })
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
        let state = self.files.check();
        self.report(state);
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
            .map_err(|error| self.health.note(&error))
            .inspect_err(|why| debug!("cannot prune: {why}"))
            .unwrap_or(false)
    }
}
