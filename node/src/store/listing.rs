//! One page of the jobs that a query names.

use std::ops::RangeInclusive;

use anyhow::Result;
use fairing_actors::store::Draft;
use fairing_messages::job::{JobRecord, Standing, TaskRecord};
use fairing_messages::request::{Filter, PAGE, Query, Scope};
use fairing_messages::{JobId, TaskId};
use rusqlite::Connection;

use super::read::parse;
use super::records::Records;
use super::selection::{Selection, time};

/// A page also ends at this size, which keeps it well within one message.
const PAGE_BYTES: usize = 2 << 20;

/// A page has room for a job and one of its tasks, however large they are.
fn is_full(rows: usize, bytes: usize) -> bool {
    rows >= PAGE || rows >= 2 && bytes >= PAGE_BYTES
}

pub(super) fn page(connection: &Connection, query: &Query) -> Result<Draft> {
    let Query { scope, filter, summary, from } = query;
    let selection = Selection::new(connection, scope, filter, from.map(|task| task.job))?;
    let mut jobs = selection.prepare(connection)?;
    let mut jobs = jobs.raw_query();
    let mut tasks = connection.prepare_cached(match scope {
        Scope::Queue => {
            "SELECT record FROM tasks INDEXED BY live_tasks
             WHERE job = ? AND task BETWEEN ? AND ? AND ended IS NULL AND ? IS NOT NULL ORDER BY task"
        }
        Scope::Ended => {
            "SELECT record FROM tasks WHERE job = ? AND task BETWEEN ? AND ? AND ended >= ? ORDER BY task"
        }
        Scope::All | Scope::Jobs(_) => {
            "SELECT record FROM tasks
             WHERE job = ? AND task BETWEEN ? AND ? AND (ended IS NULL OR ended >= ?) ORDER BY task"
        }
    })?;
    let since = time(filter.period.since.unwrap_or_default());

    let (mut draft, mut records, mut count) = (Draft::default(), Records::default(), 0);
    let Draft { page, jobs: listed, running } = &mut draft;
    while page.next.is_none()
        && let Some(row) = jobs.next()?
    {
        let (record, standing, is_alike) = records.read(row)?;
        let (job, mut bytes, mut found) = (record.id, page.size(), Vec::new());
        if is_full(count, bytes) {
            page.next = Some(TaskId { job, index: 0 });
            break;
        }
        count += 1;
        let first = from.filter(|from| from.job == job).map_or(0, |from| from.index);
        let wanted = (!summary && may_have_tasks(record, standing)).then(|| indexes(filter, job, first));
        for indexes in wanted.into_iter().flatten() {
            let mut rows = tasks.query((job.0 as i64, indexes.start(), indexes.end(), since))?;
            while page.next.is_none()
                && let Some(row) = rows.next()?
            {
                let task: TaskRecord = parse(row, 0)?;
                if is_full(count, bytes) {
                    page.next = Some(task.attempt.task);
                    break;
                }
                (count, bytes) = (count + 1, bytes + row.get_ref(0)?.as_bytes()?.len());
                running.extend(task.ended.is_none().then_some(task.attempt));
                found.push(task);
            }
        }
        page.push(record, standing, is_alike, &found);
        listed.push(job);
    }
    Ok(draft)
}

/// A long queue is mostly jobs of which nothing has started.
fn may_have_tasks(record: &JobRecord, standing: &Standing) -> bool {
    standing.pending.len() < record.spec.array.as_ref().map_or(1, |array| array.indexes.len())
}

fn indexes(filter: &Filter, job: JobId, first: u32) -> impl Iterator<Item = RangeInclusive<u32>> {
    let named = |index| filter.tasks.range(TaskId { job, index }..=TaskId { job, index: u32::MAX });
    let all = named(0).next().is_none().then_some(first..=u32::MAX);
    named(first).map(|task| task.index..=task.index).chain(all)
}
