//! Changes as SQL.

use anyhow::Result;
use fairing_actors::store::Change;
use fairing_messages::Timestamp;
use rusqlite::{Connection, Params, params};
use serde_json::to_string as json;

use super::records;
use super::texts::{self, Released};

pub(super) fn apply_all<'a>(
    connection: &Connection,
    changes: impl IntoIterator<Item = &'a Change>,
) -> Result<()> {
    let mut released = Released::default();
    changes.into_iter().try_for_each(|change| apply(connection, change, &mut released))?;
    released.remove_unused(connection)
}

fn apply(connection: &Connection, change: &Change, released: &mut Released) -> Result<()> {
    let time = |time: Option<Timestamp>| time.map(|time| time.0 as i64);
    match change {
        Change::Submitted(definition) => {
            let (record, id) = (&definition.record, definition.record.id.0 as i64);
            let row = params![
                id,
                record.submitted.0 as i64,
                record.owner.uid,
                definition.key.0,
                record.owner.name,
                record.spec.name,
                records::json(record)?
            ];
            execute(connection, "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
            execute(connection, "UPDATE progress SET last_id = max(last_id, ?)", [id])?;
            definition.program.iter().try_for_each(|program| texts::add_program(connection, id, program))
        }
        Change::Altered(definition) => {
            let record = &definition.record;
            let row = (&record.spec.name, records::json(record)?, record.id.0 as i64);
            execute(connection, "UPDATE jobs SET name = ?, record = ? WHERE id = ?", row)
        }
        Change::Standing(id, standing) => {
            // Until the job ends its indexes stay as they are, and each page that is spared is a write less.
            let update = "UPDATE standings SET standing = ? WHERE job = ?";
            if standing.ended.is_some() {
                released.remove_program(connection, id.0 as i64)?;
            } else if connection.prepare_cached(update)?.execute((json(standing)?, id.0 as i64))? > 0 {
                return Ok(());
            }
            if let Some(tasks) = standing.ended.and_then(|_| standing.failures()) {
                execute(
                    connection,
                    "INSERT OR IGNORE INTO failures VALUES (?, ?)",
                    (id.0 as i64, json(&tasks)?),
                )?;
            }
            let row = (id.0 as i64, time(standing.ended), json(standing)?);
            execute(connection, "INSERT OR REPLACE INTO standings VALUES (?, ?, ?)", row)
        }
        Change::Task(record) => {
            let task = record.attempt.task;
            execute(
                connection,
                "INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?)",
                (task.job.0 as i64, task.index, time(record.ended), json(record)?),
            )
        }
        Change::Requeued(record) => {
            let (job, index) = (record.attempt.task.job.0 as i64, record.attempt.task.index);
            let row = (job, index, record.attempt.number, time(record.ended), json(record)?);
            execute(connection, "INSERT OR REPLACE INTO earlier_attempts VALUES (?, ?, ?, ?, ?)", row)?;
            execute(connection, "DELETE FROM tasks WHERE job = ? AND task = ?", (job, index))
        }
        Change::Host(record) => execute(
            connection,
            "INSERT OR REPLACE INTO hosts VALUES (?, ?)",
            (record.name.as_str(), json(record)?),
        ),
        Change::HostGone(name) => execute(connection, "DELETE FROM hosts WHERE name = ?", [name.as_str()]),
        Change::Revoked(record) => execute(
            connection,
            "INSERT OR IGNORE INTO revocations VALUES (?, ?)",
            (&record.public_key, json(record)?),
        ),
        Change::Shares(change) => super::shares::apply(connection, change),
        Change::Token(record) => {
            execute(connection, "INSERT OR REPLACE INTO tokens VALUES (?, ?)", (record.digest, json(record)?))
        }
    }
}

pub(super) fn execute(connection: &Connection, sql: &str, row: impl Params) -> Result<()> {
    connection.prepare_cached(sql)?.execute(row)?;
    Ok(())
}
