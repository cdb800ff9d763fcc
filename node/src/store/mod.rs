//! The manager's store: SQLite in WAL mode with full sync. One thread writes, and another reads.

mod read;
mod shares;
mod write;

use std::path::Path;
use std::sync::{Arc, RwLock};
use std::thread;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Sender, bounded};
use fairing_actors::store::{Change, Recovered, Store};
use fairing_messages::request::{Page, Query};
use rusqlite::{Connection, OpenFlags};
use tokio::sync::oneshot;

const SCHEMA_VERSION: u32 = 1;
const SCHEMA: &str = include_str!("schema.sql");
/// The queue has one batch under way, and each host at most one more.
const WAITING_BATCHES: usize = 16_384;
const WAITING_LISTINGS: usize = 1024;

type Batch = Box<(Vec<Change>, oneshot::Sender<()>)>;
type Listing = Box<(Query, oneshot::Sender<Result<Page, String>>)>;
type Trouble = Arc<RwLock<Option<String>>>;

pub struct Sqlite {
    batches: Sender<Batch>,
    listings: Sender<Listing>,
    trouble: Trouble,
}

impl Sqlite {
    /// Makes an empty store, unless there is one.
    pub fn create(path: &Path) -> Result<()> {
        crate::home::open_private(path)?;
        let connection = connect(path)?;
        if version(&connection)? == 0 {
            connection.execute_batch(&format!(
                "BEGIN; {SCHEMA} {} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;",
                shares::SCHEMA
            ))?;
        }
        Ok(())
    }

    pub fn open(path: &Path) -> Result<(Self, Recovered)> {
        let open = || {
            let (writer, reader) = (connect(path)?, connect(path)?);
            let found = version(&writer)?;
            ensure!(
                found <= SCHEMA_VERSION,
                "it has schema version {found}, and this release reads up to {SCHEMA_VERSION}"
            );
            let recovered = read::recover(&writer)?;
            Ok((writer, reader, recovered))
        };
        let (writer, reader, recovered) =
            open().with_context(|| format!("cannot open the store {}", path.display()))?;
        let ((batches, to_write), (listings, to_read)) =
            (bounded(WAITING_BATCHES), bounded(WAITING_LISTINGS));
        let store = Self { batches, listings, trouble: Trouble::default() };
        let trouble = store.trouble.clone();
        thread::Builder::new()
            .name("store writer".into())
            .spawn(move || write::serve(writer, &to_write, &trouble))?;
        thread::Builder::new().name("store reader".into()).spawn(move || read::serve(reader, &to_read))?;
        Ok((store, recovered))
    }
}

/// Never creates the file: a store that has gone missing must not be replaced by an empty one.
fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL;")?;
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
        self.trouble.read().ok()?.clone()
    }

    fn list(&self, query: Query) -> oneshot::Receiver<Result<Page, String>> {
        let (done, page) = oneshot::channel();
        let _ = self.listings.try_send(Box::new((query, done)));
        page
    }
}
