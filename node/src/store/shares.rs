//! The share tree and usage, in the store.

use anyhow::Result;
use fairing_messages::share::{ShareChange, StoredShares};
use rusqlite::Connection;

pub(super) const SCHEMA: &str = "";

pub(super) fn apply(_: &Connection, change: &ShareChange) -> Result<()> {
    match *change {}
}

pub(super) fn recover(_: &Connection) -> Result<StoredShares> {
    Ok(StoredShares::default())
}
