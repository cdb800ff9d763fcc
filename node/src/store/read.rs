use std::sync::Arc;

use anyhow::Result;
use crossbeam_channel::Receiver;
use fairing_actors::job::RETRY_WINDOW;
use fairing_actors::store::{Recovered, timestamp};
use fairing_messages::job::{JobRecord, TaskRecord};
use fairing_messages::keeper::Definition;
use fairing_messages::request::{Listing, PAGE, Page, Query, Scope};
use fairing_messages::{JobId, JobKey, TaskId, Timestamp};
use rusqlite::{Connection, Params, Row};
use serde::de::DeserializeOwned;

/// A page also ends at this much JSON, which keeps it well within one message.
const PAGE_BYTES: usize = 4 << 20;

const LIVE_TASKS: &str = "SELECT record FROM tasks INDEXED BY live_tasks WHERE job = ? AND task >= ? AND ended IS NULL ORDER BY task";
const ALL_TASKS: &str = "SELECT record FROM tasks WHERE job = ? AND task >= ? ORDER BY task";

pub(super) fn serve(mut connection: Connection, listings: &Receiver<super::Listing>) {
    for listing in listings {
        let (query, asker) = *listing;
        let page = connection.transaction().map_err(Into::into).and_then(|snapshot| list(&snapshot, &query));
        let _ = asker.send(page.map_err(|error| format!("{error:#}")));
    }
}

fn parse<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?)?)
}

fn all<T>(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    read: impl Fn(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    connection.prepare_cached(sql)?.query_and_then(params, read)?.collect()
}

fn job_id(row: &Row<'_>, column: usize) -> Result<JobId> {
    Ok(JobId(row.get::<_, i64>(column)? as u64))
}

pub(super) fn recover(connection: &Connection) -> Result<Recovered> {
    let live = "SELECT record, key, program, standing FROM standings JOIN jobs ON id = standings.job
                LEFT JOIN programs ON programs.job = id WHERE ended IS NULL ORDER BY standings.job";
    let live = all(connection, live, (), |row| {
        let record: JobRecord = parse(row, 0)?;
        let program = row.get_ref(2)?.as_str_or_null()?.map(serde_json::from_str).transpose()?;
        let tasks = all(connection, LIVE_TASKS, (record.id.0 as i64, 0), |row| parse(row, 0))?;
        Ok((Arc::new(Definition { record, key: JobKey(row.get(1)?), program }), parse(row, 3)?, tasks))
    })?;

    let mut newest_first = connection.prepare("SELECT submitted, uid, key, id FROM jobs ORDER BY id DESC")?;
    let submission = |row: &Row<'_>| {
        anyhow::Ok((
            Timestamp(row.get::<_, i64>(0)? as u64),
            row.get(1)?,
            JobKey(row.get(2)?),
            job_id(row, 3)?,
        ))
    };
    let is_old = |submitted: Timestamp| submitted.after(RETRY_WINDOW) < timestamp();
    let recent = newest_first
        .query_and_then((), submission)?
        .take_while(|row| !matches!(row, Ok((at, ..)) if is_old(*at)));
    let mut recent = recent.collect::<Result<Vec<_>>>()?;
    recent.reverse();

    let last_id =
        all(connection, "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'", (), |row| job_id(row, 0))?;
    Ok(Recovered {
        last_id: last_id.first().map_or(0, |id| id.0),
        live,
        unsuccessful: all(
            connection,
            "SELECT job FROM standings WHERE failed AND ended IS NOT NULL",
            (),
            |row| job_id(row, 0),
        )?,
        recent,
        hosts: all(connection, "SELECT record FROM hosts", (), |row| parse(row, 0))?,
        revoked: all(connection, "SELECT record FROM revocations", (), |row| parse(row, 0))?,
        tokens: all(connection, "SELECT record FROM tokens", (), |row| parse(row, 0))?,
        shares: super::shares::recover(connection)?,
    })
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
