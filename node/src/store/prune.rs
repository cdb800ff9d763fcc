//! Removes what is too old to keep, a little at a time.

use std::time::Duration;

use anyhow::Result;
use fairing_actors::job::RETRY_WINDOW;
use fairing_messages::Timestamp;
use fairing_messages::host::TokenRecord;
use rusqlite::Connection;

use super::read::{all, parse};
use super::write::execute;

/// Of each kind, in one transaction.
const ROWS: usize = 200;

pub(super) fn tokens(connection: &Connection, now: Timestamp) -> Result<()> {
    let tokens = all(connection, "SELECT record FROM tokens", (), |row| parse::<TokenRecord>(row, 0))?;
    let mut old = tokens.iter().filter(|token| !token.is_worth_keeping(now));
    old.try_for_each(|token| execute(connection, "DELETE FROM tokens WHERE digest = ?", [token.digest]))
}

/// Says whether there may be more. A job leaves the listings whole, and its tasks are swept up afterwards.
pub(super) fn history(connection: &Connection, age: Option<Duration>, now: Timestamp) -> Result<bool> {
    let before = |age| now.0 as i64 - Timestamp(0).after(age).0.min(now.0) as i64;
    let ids = |sql: &str, limit: i64| {
        all(connection, &format!("{sql} LIMIT {ROWS}"), [limit], |row| Ok(row.get::<_, i64>(0)?))
    };

    let untidy = ids("SELECT id FROM pruned WHERE has_tasks = ?", 1)?;
    let mut rows_left = ROWS;
    for &id in &untidy {
        for table in ["tasks", "earlier_attempts"] {
            let some = format!("SELECT task FROM {table} WHERE job = ?1 LIMIT ?2");
            let sweep = format!("DELETE FROM {table} WHERE job = ?1 AND task IN ({some})");
            let swept = connection.prepare_cached(&sweep)?.execute((id, rows_left as i64))?;
            rows_left = rows_left.saturating_sub(swept);
            if rows_left == 0 {
                return Ok(true);
            }
        }
        execute(connection, "UPDATE pruned SET has_tasks = 0 WHERE id = ?", [id])?;
    }

    let spent = ids("SELECT id FROM pruned WHERE has_tasks = 0 AND submitted < ?", before(RETRY_WINDOW))?;
    spent.iter().try_for_each(|id| execute(connection, "DELETE FROM pruned WHERE id = ?", [id]))?;

    let old = age.map(|age| ids("SELECT job FROM standings WHERE ended < ?", before(age))).transpose()?;
    for id in old.iter().flatten() {
        execute(
            connection,
            "INSERT INTO pruned SELECT id, submitted, uid, key, 1 FROM jobs WHERE id = ?",
            [id],
        )?;
        execute(connection, "DELETE FROM jobs WHERE id = ?", [id])?;
        execute(connection, "DELETE FROM standings WHERE job = ?", [id])?;
    }
    Ok(untidy.len() == ROWS || spent.len() == ROWS || old.is_some_and(|old| !old.is_empty()))
}
