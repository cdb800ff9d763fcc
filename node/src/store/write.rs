use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::Receiver;
use fairing_actors::store::Change;
use fairing_messages::Timestamp;
use metrics::histogram;
use rusqlite::{Connection, Params, params};
use serde_json::to_string as json;
use tracing::error;

use super::{Batch, Trouble};

const RETRY_EVERY: Duration = Duration::from_secs(1);

/// Puts all the batches that are waiting into one transaction, and so into one sync.
pub(super) fn serve(mut connection: Connection, batches: &Receiver<Batch>, trouble: &Trouble) {
    let commit_time = histogram!("fairing_store_commit_duration_seconds");
    let report = |state| trouble.write().map_or((), |mut trouble| *trouble = state);
    for first in batches {
        let (group, began): (Vec<Batch>, _) =
            ([first].into_iter().chain(batches.try_iter()).collect(), Instant::now());
        while let Err(error) = commit(&mut connection, &group) {
            error!("cannot write to the store, and will try again: {error:#}");
            report(Some(format!("{error:#}")));
            std::thread::sleep(RETRY_EVERY);
        }
        report(None);
        commit_time.record(began.elapsed());
        group.into_iter().for_each(|batch| _ = batch.1.send(()));
    }
}

fn commit(connection: &mut Connection, group: &[Batch]) -> Result<()> {
    let transaction = connection.transaction()?;
    group.iter().flat_map(|batch| &batch.0).try_for_each(|change| apply(&transaction, change))?;
    Ok(transaction.commit()?)
}

fn apply(connection: &Connection, change: &Change) -> Result<()> {
    let time = |time: Option<Timestamp>| time.map(|time| time.0 as i64);
    match change {
        Change::Submitted(definition) => {
            let (record, id) = (&definition.record, definition.record.id.0 as i64);
            let row =
                params![id, record.submitted.0 as i64, record.owner.uid, definition.key.0, json(record)?];
            execute(connection, "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)", row)?;
            let mut programs = definition.program.iter();
            programs.try_for_each(|program| {
                execute(connection, "INSERT OR REPLACE INTO programs VALUES (?, ?)", (id, json(program)?))
            })
        }
        Change::Standing(id, standing) => {
            // Until the job ends its indexes stay as they are, and each page that is spared is a write less.
            let mut update = connection.prepare_cached("UPDATE standings SET standing = ? WHERE job = ?")?;
            if standing.ended.is_none() && update.execute((json(standing)?, id.0 as i64))? > 0 {
                return Ok(());
            }
            if standing.ended.is_some() {
                execute(connection, "DELETE FROM programs WHERE job = ?", [id.0 as i64])?;
            }
            let row = (id.0 as i64, time(standing.ended), standing.unsuccessful > 0, json(standing)?);
            execute(connection, "INSERT OR REPLACE INTO standings VALUES (?, ?, ?, ?)", row)
        }
        Change::Task(record) => {
            let task = record.attempt.task;
            execute(
                connection,
                "INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?)",
                (task.job.0 as i64, task.index, time(record.ended), json(record)?),
            )
        }
        Change::Requeued(task) => execute(
            connection,
            "DELETE FROM tasks WHERE job = ? AND task = ?",
            (task.job.0 as i64, task.index),
        ),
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

fn execute(connection: &Connection, sql: &str, row: impl Params) -> Result<()> {
    connection.prepare_cached(sql)?.execute(row)?;
    Ok(())
}
