//! The port through which every durable change goes, as ordered batches.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use fairing_messages::accounts::UsageQuery;
use fairing_messages::greeting::Revocation;
use fairing_messages::host::{HostRecord, TokenRecord};
use fairing_messages::job::{Standing, TaskRecord};
use fairing_messages::keeper::Definition;
use fairing_messages::packed_page::PackedPage;
use fairing_messages::request::Query;
use fairing_messages::share::{ShareChange, StoredShares};
use fairing_messages::{AttemptId, HostName, IndexSet, JobId, JobKey, TaskId, Timestamp};
use tokio::sync::oneshot;

use crate::job::{Dormant, Tally};

#[derive(Clone, Debug)]
pub enum Change {
    Submitted(Arc<Definition>),
    /// Its record has changed.
    Altered(Arc<Definition>),
    Standing(JobId, Standing),
    Task(TaskRecord),
    /// This attempt has ended and its task waits again, so it is kept only for what it used.
    Requeued(TaskRecord),
    Host(HostRecord),
    HostGone(HostName),
    Revoked(Revocation),
    Token(TokenRecord),
    Shares(ShareChange),
}

pub trait Store: Send + Sync {
    /// Resolves when the batch, and every batch before it, is on disk. A batch that fails is retried.
    fn commit(&self, changes: Vec<Change>) -> oneshot::Receiver<()>;

    /// Why the store can take no new work, while it cannot.
    fn trouble(&self) -> Option<String>;

    /// Reads beside the writer, and never holds it up.
    fn list(&self, query: Query) -> oneshot::Receiver<Result<Draft, String>>;

    fn usage(&self, query: UsageQuery) -> oneshot::Receiver<Result<Tally, String>>;

    /// Leaves out the jobs that are not on record.
    fn arrays(&self, jobs: BTreeSet<JobId>) -> oneshot::Receiver<Result<Arrays, String>>;
}

/// The indexes of each job's tasks. One that is no array has none.
pub type Arrays = BTreeMap<JobId, IndexSet>;

/// A page as the store knows it, with what the queue is to be asked about.
#[derive(Default)]
pub struct Draft {
    pub page: PackedPage,
    pub jobs: Vec<JobId>,
    pub running: Vec<AttemptId>,
}

/// What a manager finds in the store when it starts.
#[derive(Default)]
pub struct Recovered {
    pub last_id: u64,
    /// Ids that a restore has passed over, since jobs may have had them.
    pub gaps: Vec<Range<u64>>,
    /// The jobs that have not ended, each with its tasks that have not.
    pub live: Vec<(Dormant, Standing, Vec<TaskRecord>)>,
    /// The jobs that have ended without success, with their [`Standing::failures`].
    pub unsuccessful: Vec<(JobId, Box<[IndexSet]>)>,
    /// The tasks of live jobs that have.
    pub failed_tasks: Vec<TaskId>,
    /// Recent submissions, oldest first, which their clients may still repeat.
    pub recent: Vec<(Timestamp, u32, JobKey, JobId)>,
    pub hosts: Vec<HostRecord>,
    pub revoked: Vec<Revocation>,
    pub tokens: Vec<TokenRecord>,
    pub shares: StoredShares,
}

/// The wall clock, for records.
pub fn timestamp() -> Timestamp {
    Timestamp::default().after(std::time::UNIX_EPOCH.elapsed().unwrap_or_default())
}
