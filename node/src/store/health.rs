//! What is wrong with the store, and what to tell people about it.

use std::path::{Path, PathBuf};
use std::sync::{OnceLock, RwLock};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use metrics::gauge;
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tracing::{error, info};

/// Lets the hosts call in first.
const FIRST_CHECK_AFTER: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_secs(86_400);

/// What SQLite itself would not call an error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Damage(String);

impl Damage {
    pub fn new(what: impl Into<String>) -> Self {
        Self(what.into())
    }
}

fn is_damage(error: &Error) -> bool {
    let is_corrupt = |error: &rusqlite::Error| {
        matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
            || matches!(error, rusqlite::Error::QueryReturnedNoRows | rusqlite::Error::InvalidColumnType(..))
    };
    error.is::<Damage>()
        || error.is::<serde_json::Error>()
        || error.is::<FromSqlError>()
        || error.downcast_ref().is_some_and(is_corrupt)
}

pub(super) fn explain(path: &Path, error: &Error) -> Error {
    let path = path.display();
    match is_damage(error) {
        true => anyhow!(
            "the store {path} is damaged ({error}); stop the agent, and bring back a backup with `fairing restore FILE`"
        ),
        false => anyhow!("cannot open the store {path}: {error}"),
    }
}

/// Reads every page.
pub(super) fn check(connection: &Connection) -> Result<()> {
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", (), |row| row.get(0))?;
    ensure!(verdict == "ok", Damage::new(verdict.lines().last().unwrap_or_default()));
    Ok(())
}

pub(super) struct Health {
    path: PathBuf,
    /// Only a restore ends it.
    damage: OnceLock<String>,
    hindrance: RwLock<Option<String>>,
}

impl Health {
    pub fn new(path: PathBuf) -> Self {
        gauge!("fairing_store_healthy").set(1);
        Self { path, damage: OnceLock::new(), hindrance: RwLock::default() }
    }

    pub fn trouble(&self) -> Option<String> {
        self.damage.get().cloned().or_else(|| self.hindrance.read().ok()?.clone())
    }

    pub fn is_hindered(&self) -> bool {
        self.damage.get().is_none() && self.hindrance.read().is_ok_and(|hindrance| hindrance.is_some())
    }

    /// Puts the error into words, and remembers it if it is damage.
    pub fn note(&self, error: &Error) -> String {
        if !is_damage(error) {
            return error.to_string();
        }
        let first_report = || {
            let sentence = explain(&self.path, error).to_string();
            error!("{sentence}");
            gauge!("fairing_store_healthy").set(0);
            sentence
        };
        self.damage.get_or_init(first_report).clone()
    }

    /// Whether the writer can take new work. Only a change is logged.
    pub fn report(&self, state: Result<()>) {
        let now = state.err().map(|error| self.note(&error));
        let before = self.hindrance.write().map(|mut known| std::mem::replace(&mut *known, now.clone()));
        match (before, now, self.damage.get()) {
            (Ok(None), Some(why), None) => error!("the store takes no new work: {why}"),
            (Ok(Some(_)), None, None) => info!("the store takes new work again"),
            _ => return,
        }
        gauge!("fairing_store_healthy").set(u8::from(self.trouble().is_none()));
    }

    /// Finds damage in pages that nothing else reads, while there may still be a backup without it.
    pub fn check_daily(&self) {
        std::thread::sleep(FIRST_CHECK_AFTER);
        while self.damage.get().is_none() {
            let connection = super::open_existing(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY);
            if let Err(error) = connection.and_then(|connection| check(&connection)) {
                self.note(&error);
            }
            std::thread::sleep(CHECK_EVERY);
        }
    }
}
