//! Recovery and listings.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use crossbeam_channel::Receiver;
use fairing_actors::job::RETRY_WINDOW;
use fairing_actors::store::{Recovered, timestamp};
use fairing_messages::job::{JobRecord, Standing, State, TaskRecord};
use fairing_messages::keeper::Definition;
use fairing_messages::request::{Listing, PAGE, Page, Query, Scope};
use fairing_messages::{JobId, JobKey, TaskId, Timestamp};
use rusqlite::{Connection, Params, Row};
use serde::de::DeserializeOwned;

use super::health::Health;
use super::texts::Texts;

/// A page also ends at this much JSON, which keeps it well within one message.
const PAGE_BYTES: usize = 4 << 20;

const LIVE_TASKS: &str = "SELECT record FROM tasks INDEXED BY live_tasks WHERE job = ? AND task >= ? AND ended IS NULL ORDER BY task";
const ALL_TASKS: &str = "SELECT record FROM tasks WHERE job = ? AND task >= ? ORDER BY task";

pub(super) fn serve(mut connection: Connection, listings: &Receiver<super::Listing>, health: &Health) {
    for listing in listings {
        let (query, asker) = *listing;
        let page = connection.transaction().map_err(Into::into).and_then(|snapshot| list(&snapshot, &query));
        let _ = asker.send(page.map_err(|error| health.note(&error)));
    }
}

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

fn job_id(row: &Row<'_>, column: usize) -> Result<JobId> {
    Ok(JobId(row.get::<_, i64>(column)? as u64))
}

pub(super) fn recover(connection: &Connection) -> Result<Recovered> {
    let mut running: HashMap<JobId, Vec<TaskRecord>> = HashMap::new();
    let live_tasks = "SELECT record FROM tasks INDEXED BY live_tasks WHERE ended IS NULL ORDER BY job, task";
    for task in all(connection, live_tasks, (), |row| parse::<TaskRecord>(row, 0))? {
        running.entry(task.attempt.task.job).or_default().push(task);
    }
    let texts = Texts::read(connection)?;
    let live =
        "SELECT record, key, standing, program, environment, script FROM standings INDEXED BY live_jobs
                JOIN jobs ON id = standings.job LEFT JOIN programs ON programs.job = id
                WHERE ended IS NULL ORDER BY standings.job";
    let live = all(connection, live, (), |row| {
        let record: JobRecord = parse(row, 0)?;
        let tasks = running.remove(&record.id).unwrap_or_default();
        let definition = Definition { record, key: JobKey(row.get(1)?), program: texts.program(row, 3)? };
        Ok((Arc::new(definition), parse(row, 2)?, tasks))
    })?;

    let mut failed_tasks = Vec::new();
    for (definition, ..) in
        live.iter().filter(|(_, standing, _): &&(_, Standing, _)| standing.unsuccessful > 0)
    {
        let ended = "SELECT record FROM tasks WHERE job = ? AND ended IS NOT NULL";
        all(connection, ended, [definition.record.id.0 as i64], |row| {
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

fn list(connection: &Connection, query: &Query) -> Result<Page> {
    let from = query.from.unwrap_or(TaskId { job: JobId(0), index: 0 });
    let (filter, tasks, ids) = match &query.scope {
        Scope::Queue => ("ended IS NULL AND ?2 IS NULL", LIVE_TASKS, None),
        Scope::All => ("?2 IS NULL", ALL_TASKS, None),
        Scope::Jobs(ids) => {
            ("job IN (SELECT value FROM json_each(?2))", ALL_TASKS, Some(serde_json::to_string(ids)?))
        }
    };
    let jobs = format!(
        "SELECT record, standing FROM standings JOIN jobs ON id = job WHERE job >= ?1 AND {filter} ORDER BY job"
    );
    let (mut jobs, mut tasks) = (connection.prepare_cached(&jobs)?, connection.prepare_cached(tasks)?);
    let mut jobs = jobs.query((from.job.0 as i64, ids))?;

    let (mut page, mut rows, mut bytes) = (Page::default(), 0, 0);
    let mut is_full_before = |row: &Row<'_>| {
        let full = rows >= PAGE || rows >= 2 && bytes >= PAGE_BYTES;
        rows += 1;
        bytes += (0..2)
            .filter_map(|column| row.get_ref(column).ok()?.as_bytes().ok())
            .map(<[u8]>::len)
            .sum::<usize>();
        full
    };
    while page.next.is_none()
        && let Some(row) = jobs.next()?
    {
        let mut listing =
            Listing { record: parse(row, 0)?, standing: parse(row, 1)?, tasks: Vec::new(), obstacle: None };
        let job = listing.record.id;
        if is_full_before(row) {
            page.next = Some(TaskId { job, index: 0 });
            break;
        }
        let mut task_rows = tasks.query((job.0 as i64, if job == from.job { from.index } else { 0 }))?;
        while !query.summary
            && page.next.is_none()
            && let Some(row) = task_rows.next()?
        {
            let task: TaskRecord = parse(row, 0)?;
            if is_full_before(row) { page.next = Some(task.attempt.task) } else { listing.tasks.push(task) }
        }
        page.jobs.push(listing);
    }
    Ok(page)
}
