//! One page of the jobs that a query names.

use std::ops::RangeInclusive;

use anyhow::Result;
use crossbeam_channel::Receiver;
use fairing_messages::job::TaskRecord;
use fairing_messages::request::{Filter, Listing, PAGE, Page, Query, Scope};
use fairing_messages::{JobId, TaskId};
use rusqlite::{Connection, Row};

use super::health::Health;
use super::read::parse;
use super::records::Records;
use super::selection::Selection;

/// A page also ends at this much JSON, which keeps it well within one message.
const PAGE_BYTES: usize = 4 << 20;

pub(super) fn serve(mut connection: Connection, listings: &Receiver<super::Listing>, health: &Health) {
    for listing in listings {
        let (query, asker) = *listing;
        let page = connection.transaction().map_err(Into::into).and_then(|snapshot| page(&snapshot, &query));
        let _ = asker.send(page.map_err(|error| health.note(&error)));
    }
}

#[derive(Default)]
struct Fill {
    rows: usize,
    bytes: usize,
}

impl Fill {
    /// A page has room for a job and one of its tasks, however large they are.
    fn admits(&mut self, row: &Row<'_>) -> bool {
        let has_room = self.rows < 2 || self.rows < PAGE && self.bytes < PAGE_BYTES;
        let texts =
            (0..row.as_ref().column_count()).filter_map(|column| row.get_ref(column).ok()?.as_bytes().ok());
        self.rows += 1;
        self.bytes += texts.map(<[u8]>::len).sum::<usize>();
        has_room
    }
}

fn page(connection: &Connection, query: &Query) -> Result<Page> {
    let Query { scope, filter, summary, from } = query;
    let selection = Selection::new(connection, scope, filter, from.map(|task| task.job))?;
    let mut jobs = selection.prepare(connection, "id, submitted, name, record, standing")?;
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
    let since = filter.period.since.unwrap_or_default().0 as i64;

    let (mut page, mut fill, mut records) = (Page::default(), Fill::default(), Records::default());
    while page.next.is_none()
        && let Some(row) = jobs.next()?
    {
        let (record, standing) = records.read(row)?;
        let (job, mut listing) = (record.id, Listing { record, standing, tasks: Vec::new(), obstacle: None });
        if !fill.admits(row) {
            page.next = Some(TaskId { job, index: 0 });
            break;
        }
        let first = from.filter(|from| from.job == job).map_or(0, |from| from.index);
        let wanted = (!summary && may_have_tasks(&listing)).then(|| indexes(filter, job, first));
        for indexes in wanted.into_iter().flatten() {
            let mut rows = tasks.query((job.0 as i64, indexes.start(), indexes.end(), since))?;
            while page.next.is_none()
                && let Some(row) = rows.next()?
            {
                let task: TaskRecord = parse(row, 0)?;
                if fill.admits(row) { listing.tasks.push(task) } else { page.next = Some(task.attempt.task) }
            }
        }
        page.jobs.push(listing);
    }
    Ok(page)
}

/// A long queue is mostly jobs of which nothing has started.
fn may_have_tasks(Listing { record, standing, .. }: &Listing) -> bool {
    standing.pending.len() < record.spec.array.as_ref().map_or(1, |array| array.indexes.len())
}

fn indexes(filter: &Filter, job: JobId, first: u32) -> impl Iterator<Item = RangeInclusive<u32>> {
    let named = |index| filter.tasks.range(TaskId { job, index }..=TaskId { job, index: u32::MAX });
    let all = named(0).next().is_none().then_some(first..=u32::MAX);
    named(first).map(|task| task.index..=task.index).chain(all)
}
