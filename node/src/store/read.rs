//! Reading rows, and recovery.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use fairing_actors::job::{Dormant, RETRY_WINDOW};
use fairing_actors::store::{Arrays, Recovered, timestamp};
use fairing_messages::job::{JobRecord, State, TaskRecord};
use fairing_messages::keeper::Definition;
use fairing_messages::{JobId, JobKey, Timestamp};
use rusqlite::{Connection, Params, Row};
use serde::de::DeserializeOwned;

use super::records::{COLUMNS, Records};
use super::texts::Texts;

pub(super) fn parse<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?)?)
}

pub(super) fn all<T>(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    connection.prepare_cached(sql)?.query_and_then(params, read)?.collect()
}

pub(super) fn job_id(row: &Row<'_>, column: usize) -> Result<JobId> {
    Ok(JobId(row.get::<_, i64>(column)? as u64))
}

pub(super) fn arrays(connection: &Connection, jobs: &BTreeSet<JobId>) -> Result<Arrays> {
    let sql = "SELECT id, record FROM jobs WHERE id IN (SELECT value FROM json_each(?))";
    let arrays = all(connection, sql, [serde_json::to_string(jobs)?], |row| {
        let array = parse::<JobRecord>(row, 1)?.spec.array;
        Ok((job_id(row, 0)?, array.map(|array| array.indexes).unwrap_or_default()))
    })?;
    Ok(arrays.into_iter().collect())
}

pub(super) fn recover(connection: &Connection) -> Result<Recovered> {
    let mut running: HashMap<JobId, Vec<TaskRecord>> = HashMap::new();
    let live_tasks = "SELECT record FROM tasks INDEXED BY live_tasks WHERE ended IS NULL ORDER BY job, task";
    for task in all(connection, live_tasks, (), |row| parse::<TaskRecord>(row, 0))? {
        running.entry(task.attempt.task.job).or_default().push(task);
    }
    let (texts, mut records) = (Texts::read(connection)?, Records::default());
    let live = format!(
        "SELECT {COLUMNS}, key, program, environment, script FROM standings INDEXED BY live_jobs
         JOIN jobs ON id = standings.job LEFT JOIN programs ON programs.job = id
         WHERE ended IS NULL ORDER BY standings.job"
    );
    let mut with_failures = Vec::new();
    let live = all(connection, &live, (), |row| {
        let (record, standing, _) = records.read(row)?;
        let (key, program) = (JobKey(row.get(5)?), texts.program(row, 6)?);
        let mut definition = Dormant::from(Arc::new(Definition { record: record.clone(), key, program }));
        definition.rest();
        with_failures.extend((standing.unsuccessful > 0).then_some(record.id));
        Ok((definition, standing.clone(), running.remove(&record.id).unwrap_or_default()))
    })?;

    let mut failed_tasks = Vec::new();
    for id in with_failures {
        let ended = "SELECT record FROM tasks WHERE job = ? AND ended IS NOT NULL";
        all(connection, ended, [id.0 as i64], |row| {
            let TaskRecord { attempt, outcome, .. } = parse(row, 0)?;
            failed_tasks
                .extend((outcome.unwrap_or_default().state() != State::Completed).then_some(attempt.task));
            Ok(())
        })?;
    }

    let gap = |row: &Row<'_>| Ok(job_id(row, 0)?.0..job_id(row, 1)?.0);
    Ok(Recovered {
        last_id: connection.query_one("SELECT last_id FROM progress", (), |row| row.get::<_, i64>(0))? as u64,
        gaps: all(connection, "SELECT first, next FROM gaps", (), gap)?,
        live,
        unsuccessful: all(connection, "SELECT job, tasks FROM failures", (), |row| {
            Ok((job_id(row, 0)?, parse(row, 1)?))
        })?,
        failed_tasks,
        recent: recent(connection)?,
        hosts: all(connection, "SELECT record FROM hosts", (), |row| parse(row, 0))?,
        revoked: all(connection, "SELECT record FROM revocations", (), |row| parse(row, 0))?,
        tokens: all(connection, "SELECT record FROM tokens", (), |row| parse(row, 0))?,
        shares: super::shares::recover(connection)?,
    })
}

fn recent(connection: &Connection) -> Result<Vec<(Timestamp, u32, JobKey, JobId)>> {
    let mut newest_first = connection.prepare(
        "SELECT submitted, uid, key, id FROM jobs UNION ALL SELECT submitted, uid, key, id FROM pruned ORDER BY id DESC",
    )?;
    let submission = |row: &Row<'_>| {
        anyhow::Ok((
            Timestamp(row.get::<_, i64>(0)? as u64),
            row.get(1)?,
            JobKey(row.get(2)?),
            job_id(row, 3)?,
        ))
    };
    let now = timestamp();
    let recent = newest_first
        .query_and_then((), submission)?
        .take_while(|row| !matches!(row, Ok((at, ..)) if at.after(RETRY_WINDOW) < now));
    let mut recent = recent.collect::<Result<Vec<_>>>()?;
    recent.reverse();
    Ok(recent)
}
