//! The share tree and usage, in the store: a journal of facts, with one row for a commit.

use anyhow::{Context, Result};
use fairing_messages::share::{Fact, ShareChange, StoredShares};
use rusqlite::Connection;

pub(super) const SCHEMA: &str =
    "CREATE TABLE shares (sequence INTEGER PRIMARY KEY, facts TEXT NOT NULL) STRICT;";

pub(super) fn apply(connection: &Connection, change: &ShareChange) -> Result<()> {
    if change.is_whole {
        connection.execute("DELETE FROM shares", ())?;
    }
    let mut append = connection.prepare_cached("INSERT INTO shares (facts) VALUES (?)")?;
    append.execute([serde_json::to_string(&change.facts)?])?;
    Ok(())
}

pub(super) fn recover(connection: &Connection) -> Result<StoredShares> {
    let mut journal = connection.prepare("SELECT facts FROM shares ORDER BY sequence")?;
    let (mut rows, mut facts) = (journal.query(())?, Vec::new());
    while let Some(row) = rows.next()? {
        let text = row.get_ref(0)?.as_str()?;
        facts.extend(serde_json::from_str::<Vec<Fact>>(text).context("the shares' journal is damaged")?);
    }
    Ok(StoredShares { facts })
}
