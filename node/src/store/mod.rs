//! The manager's store: SQLite in WAL mode with full sync. One thread writes, and another reads.

pub mod backup;
mod files;
mod health;
mod listing;
mod prune;
mod read;
mod reader;
mod records;
mod selection;
mod shares;
mod texts;
mod usage;
mod write;
mod writer;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use crossbeam_channel::{Sender, bounded};
use fairing_actors::job::Tally;
use fairing_actors::store::{Arrays, Change, Draft, Recovered, Store};
use fairing_messages::JobId;
use fairing_messages::accounts::UsageQuery;
use fairing_messages::request::{Query, Scope};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::oneshot;

use self::files::Files;
use self::health::{Damage, Health};
use self::reader::{Lane, Reader};
use self::writer::Writer;
use crate::home::Home;

const SCHEMA_VERSION: u32 = 1;
const SCHEMA: &str = include_str!("schema.sql");
/// More than the writer has.
const CACHED_STATEMENTS: usize = 64;
/// The queue has one batch under way, and each host at most one more.
const WAITING_BATCHES: usize = 16_384;

type Batch = Box<(Vec<Change>, oneshot::Sender<()>)>;

pub struct Sqlite {
    batches: Sender<Batch>,
    reader: Reader,
    health: Arc<Health>,
    keep_history: Arc<RwLock<Option<Duration>>>,
}

fn path(home: &Home) -> PathBuf {
    home.private().join("store.db")
}

impl Sqlite {
    /// Makes an empty store, unless there is one.
    pub fn create(home: &Home) -> Result<()> {
        let path = path(home);
        crate::home::open_private(&path)?;
        let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        if version(&connection)? == 0 {
            connection.execute_batch(&format!(
                "PRAGMA journal_mode = WAL; BEGIN; {SCHEMA} {} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;",
                shares::SCHEMA
            ))?;
        }
        Ok(())
    }

    /// A store that is `lasting` keeps disk space in reserve, and is checked for damage every day.
    pub fn open(home: &Home, lasting: bool) -> Result<(Self, Recovered)> {
        let path = path(home);
        let open = || {
            let connection = open_existing(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.execute_batch("PRAGMA journal_mode = WAL")?;
            let commits: i64 = connection.query_one("SELECT commits FROM progress", (), |row| row.get(0))?;
            let files = Files::open(&path, commits, lasting)?;
            let recovered = read::recover(&connection)?;
            Ok((connection, files, connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?, recovered))
        };
        let (connection, files, reader, recovered) =
            open().map_err(|error| health::explain(&path, &error))?;
        let (batches, to_write) = bounded(WAITING_BATCHES);
        let (health, keep_history) = (Arc::new(Health::new(path)), Arc::<RwLock<_>>::default());
        let writer = Writer::new(connection, files, health.clone(), keep_history.clone());
        let (reader, for_checker) = (Reader::start(reader, health.clone())?, health.clone());
        let named = |name: &str| thread::Builder::new().name(name.into());
        named("store writer").spawn(move || writer.serve(&to_write))?;
        if lasting {
            named("store checker").spawn(move || for_checker.check_daily())?;
        }
        Ok((Self { batches, reader, health, keep_history }, recovered))
    }

    /// How long the records of ended jobs are kept. Without an age, for ever.
    pub fn keep_history(&self, age: Option<Duration>) {
        let _ = self.keep_history.write().map(|mut keep| *keep = age);
    }
}

/// Never creates the file: a store that has gone missing must not be replaced by an empty one.
fn connect(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // The log then stays, and with it the reserve. Nor is a damaged store changed by being looked at.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;")?;
    Ok(connection)
}

fn open_existing(path: &Path, access: OpenFlags) -> Result<Connection> {
    ensure!(path.try_exists()?, Damage::new("the file is missing"));
    // SQLite would take it for a new database, and delete its log.
    ensure!(path.metadata()?.len() > 0, Damage::new("the file is empty"));
    let connection = connect(path, access)?;
    let found = version(&connection)?;
    ensure!(found > 0, Damage::new("it has no schema"));
    ensure!(
        found <= SCHEMA_VERSION,
        "it has schema version {found}, and this release reads up to {SCHEMA_VERSION}; use the newer release of Fairing that wrote it"
    );
    Ok(connection)
}

fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

impl Store for Sqlite {
    fn commit(&self, changes: Vec<Change>) -> oneshot::Receiver<()> {
        let (done, stored) = oneshot::channel();
        let _ = self.batches.send(Box::new((changes, done)));
        stored
    }

    fn trouble(&self) -> Option<String> {
        self.health.trouble()
    }

    fn list(&self, query: Query) -> oneshot::Receiver<Result<Draft, String>> {
        let lane = if matches!(query.scope, Scope::Jobs(_)) { Lane::Lookup } else { Lane::Scan };
        self.reader.ask(lane, move |snapshot| listing::page(snapshot, &query))
    }

    fn usage(&self, query: UsageQuery) -> oneshot::Receiver<Result<Tally, String>> {
        self.reader.ask(Lane::Scan, move |snapshot| usage::tally(snapshot, query))
    }

    fn arrays(&self, jobs: BTreeSet<JobId>) -> oneshot::Receiver<Result<Arrays, String>> {
        self.reader.ask(Lane::Lookup, move |snapshot| read::arrays(snapshot, &jobs))
    }
}
