//! Programs in the store, with each distinct script and environment kept once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use fairing_messages::job::Program;
use fairing_messages::{Environment, OsText};
use rusqlite::{Connection, OptionalExtension, Row};

use super::health::Damage;
use super::read::{all, parse};
use super::write::execute;
use crate::identity::digest;

pub(super) fn add_program(connection: &Connection, job: i64, program: &Program) -> Result<()> {
    let environment = add_text(connection, &program.environment.0)?;
    let script = program.script.as_ref().map(|script| add_text(connection, script)).transpose()?;
    let rest = serde_json::to_string(&Program {
        script: None,
        environment: Environment::default(),
        ..program.clone()
    })?;
    execute(
        connection,
        "INSERT OR REPLACE INTO programs VALUES (?, ?, ?, ?)",
        (job, environment, script, rest),
    )
}

fn add_text(connection: &Connection, text: &OsText) -> Result<i64> {
    let digest = digest(&text.0);
    let mut find = connection.prepare_cached("SELECT id FROM texts WHERE digest = ?")?;
    if let Some(id) = find.query_row([digest], |row| row.get(0)).optional()? {
        return Ok(id);
    }
    execute(connection, "INSERT INTO texts VALUES (NULL, ?, ?)", (digest, &text.0))?;
    Ok(connection.last_insert_rowid())
}

/// The texts that have lost a user. Jobs that end together mostly share theirs, so each is looked at once.
#[derive(Default)]
pub(super) struct Released(BTreeSet<i64>);

impl Released {
    pub fn remove_program(&mut self, connection: &Connection, job: i64) -> Result<()> {
        // `RETURNING` would build a temporary table for each job.
        let mut find = connection.prepare_cached("SELECT environment, script FROM programs WHERE job = ?")?;
        let texts =
            find.query_row([job], |row| Ok([row.get::<_, Option<i64>>(0)?, row.get(1)?])).optional()?;
        self.0.extend(texts.into_iter().flatten().flatten());
        execute(connection, "DELETE FROM programs WHERE job = ?", [job])
    }

    pub fn remove_unused(self, connection: &Connection) -> Result<()> {
        let if_unused = "DELETE FROM texts WHERE id = ?1
                         AND NOT EXISTS (SELECT 1 FROM programs WHERE environment = ?1)
                         AND NOT EXISTS (SELECT 1 FROM programs WHERE script = ?1)";
        self.0.into_iter().try_for_each(|id| execute(connection, if_unused, [id]))
    }
}

pub(super) struct Texts(HashMap<i64, Arc<OsText>>);

impl Texts {
    /// No check of SQLite's looks inside a text, and a job must not run a damaged one.
    pub fn read(connection: &Connection) -> Result<Self> {
        let texts = all(connection, "SELECT id, digest, bytes FROM texts", (), |row| {
            let bytes: Vec<u8> = row.get(2)?;
            let is_whole = row.get_ref(1)?.as_blob()? == digest(&bytes);
            anyhow::ensure!(is_whole, Damage::new("a script or environment has changed"));
            Ok((row.get(0)?, Arc::new(OsText(bytes))))
        })?;
        Ok(Self(texts.into_iter().collect()))
    }

    /// From a row that has `program`, `environment` and `script`, in that order from `column` on.
    pub fn program(&self, row: &Row<'_>, column: usize) -> Result<Option<Arc<Program>>> {
        let text = |column| {
            let id = row.get_ref(column)?.as_i64_or_null()?;
            let text = |id| {
                self.0.get(&id).cloned().ok_or_else(|| Damage::new("a script or environment is missing"))
            };
            anyhow::Ok(id.map(text).transpose()?)
        };
        let Some(environment) = text(column + 1)?.map(Environment) else { return Ok(None) };
        let mut program = Program { environment, script: text(column + 2)?, ..parse(row, column)? };
        program.arguments.shrink_to_fit();
        Ok(Some(program.into()))
    }
}
