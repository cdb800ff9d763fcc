//! One statement's worth of the attempts that a query names.

use anyhow::Result;
use fairing_actors::job::Tally;
use fairing_messages::TaskId;
use fairing_messages::accounts::UsageQuery;
use fairing_messages::request::Scope;
use rusqlite::Connection;

use super::read::parse;
use super::records::Records;
use super::selection::{Selection, time};

/// Listings wait for the same thread, so a long history is read in parts.
const ROWS: usize = 2_000;
const HEADINGS: usize = 2_000;

pub(super) fn tally(connection: &Connection, query: UsageQuery) -> Result<Tally> {
    let UsageQuery { filter, grouping, from } = query;
    let selection = Selection::new(connection, &Scope::All, &filter, from.map(|task| task.job))?;
    let mut jobs = selection.prepare(connection)?;
    let mut jobs = jobs.raw_query();
    let mut attempts = connection.prepare_cached(
        "SELECT task, record FROM tasks WHERE job = ?1 AND task >= ?2 AND (ended IS NULL OR ended >= ?3)
         UNION ALL SELECT task, record FROM earlier_attempts WHERE job = ?1 AND task >= ?2 AND ended >= ?3
         ORDER BY task",
    )?;
    let since = time(filter.period.since.unwrap_or_default());
    let (mut tally, mut records, mut rows) = (Tally::new(grouping, filter.period), Records::default(), 0);
    // A task's attempts stay together, so that one that is requeued meanwhile counts once.
    let mut is_full_before = |tally: &mut Tally, task| {
        rows += 1;
        let is_full = rows > ROWS || tally.size() >= HEADINGS;
        is_full.then(|| tally.go_on_at(task)).is_some()
    };
    while let Some(row) = jobs.next()? {
        let (job, ..) = records.read(row)?;
        let mut latest = from.filter(|from| from.job == job.id).unwrap_or(TaskId { job: job.id, index: 0 });
        if is_full_before(&mut tally, latest) {
            break;
        }
        let mut attempts = attempts.query((job.id.0 as i64, latest.index, since))?;
        while let Some(row) = attempts.next()? {
            let task = TaskId { job: job.id, index: row.get(0)? };
            if std::mem::replace(&mut latest, task) != task && is_full_before(&mut tally, task) {
                return Ok(tally);
            }
            tally.add(job, parse(row, 1)?);
        }
    }
    Ok(tally)
}
