//! Which jobs a scope and a filter name, as SQL that reads them through an index and in the order of their ids.

use anyhow::Result;
use fairing_messages::request::{Filter, Period, Scope};
use fairing_messages::{JobId, Timestamp};
use rusqlite::types::Value;
use rusqlite::{CachedStatement, Connection};

use super::records::COLUMNS;

pub(super) struct Selection {
    /// SQLite has no statistics here, so the first table and its index are chosen for it.
    tables: &'static str,
    order: &'static str,
    conditions: Vec<String>,
    values: Vec<Value>,
}

pub(super) fn time(time: Timestamp) -> i64 {
    time.0.try_into().unwrap_or(i64::MAX)
}

impl Selection {
    pub fn new(connection: &Connection, scope: &Scope, filter: &Filter, from: Option<JobId>) -> Result<Self> {
        let (tables, order) = match (scope, &filter.names[..], &filter.users[..]) {
            (Scope::Queue, [], []) => ("standings INDEXED BY live_jobs CROSS JOIN jobs ON id = job", "job"),
            (Scope::Jobs(_), ..) => ("jobs NOT INDEXED CROSS JOIN standings ON job = id", "id"),
            (_, [_], _) => ("jobs INDEXED BY jobs_by_name CROSS JOIN standings ON job = id", "id"),
            (_, [], [_]) => ("jobs INDEXED BY jobs_by_user CROSS JOIN standings ON job = id", "id"),
            _ => ("jobs NOT INDEXED CROSS JOIN standings ON job = id", "id"),
        };
        let mut selection = Self { tables, order, conditions: Vec::new(), values: Vec::new() };
        let Period { since, until } = filter.period;
        let first = from.map_or_else(|| first_id(connection, scope, since), |job| Ok(job.0 as i64))?;
        selection.require(format!("{order} >= ?"), first);
        match scope {
            Scope::Queue => selection.conditions.push("ended IS NULL".into()),
            Scope::Ended => selection.conditions.push(
                "(ended IS NOT NULL OR EXISTS (SELECT 1 FROM tasks WHERE tasks.job = id AND tasks.ended IS NOT NULL))"
                    .into(),
            ),
            Scope::All => {}
            Scope::Jobs(ids) => selection.require("id IN (SELECT value FROM json_each(?))", serde_json::to_string(ids)?),
        }
        for (column, values) in [("name", &filter.names), ("user", &filter.users)] {
            match &values[..] {
                [] => {}
                [only] => selection.require(format!("{column} = ?"), only.clone()),
                // The index is sorted by id only within each value, so the ids are gathered first.
                several => selection.require(
                    format!(
                        "id IN (SELECT id FROM jobs WHERE {column} IN (SELECT value FROM json_each(?)) AND id >= ?1)"
                    ),
                    serde_json::to_string(several)?,
                ),
            }
        }
        since.into_iter().for_each(|since| selection.require("(ended IS NULL OR ended >= ?)", time(since)));
        until.into_iter().for_each(|until| selection.require("submitted <= ?", time(until)));
        Ok(selection)
    }

    fn require(&mut self, condition: impl Into<String>, value: impl Into<Value>) {
        self.conditions.push(condition.into());
        self.values.push(value.into());
    }

    /// The statement has its values, so it is to be run with `raw_query`.
    pub fn prepare<'a>(&self, connection: &'a Connection) -> Result<CachedStatement<'a>> {
        let Self { tables, order, conditions, values } = self;
        let sql =
            format!("SELECT {COLUMNS} FROM {tables} WHERE {} ORDER BY {order}", conditions.join(" AND "));
        let mut statement = connection.prepare_cached(&sql)?;
        (1..).zip(values).try_for_each(|(position, value)| statement.raw_bind_parameter(position, value))?;
        Ok(statement)
    }
}

/// Passes over the history that is older than anything wanted.
fn first_id(connection: &Connection, scope: &Scope, since: Option<Timestamp>) -> Result<i64> {
    let since = match (scope, since) {
        (Scope::Queue, _) => i64::MAX,
        (Scope::All | Scope::Ended, Some(since)) => time(since),
        _ => return Ok(0),
    };
    let mut first = connection.prepare_cached(
        "SELECT min(job) FROM (SELECT min(job) AS job FROM standings INDEXED BY live_jobs WHERE ended IS NULL
                               UNION ALL SELECT min(job) FROM standings INDEXED BY ended_jobs WHERE ended >= ?)",
    )?;
    Ok(first.query_one([since], |row| row.get::<_, Option<i64>>(0))?.unwrap_or(i64::MAX))
}
