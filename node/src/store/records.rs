//! Jobs as rows. Most are like their neighbours, so the same JSON is parsed only once.

use std::collections::HashMap;

use anyhow::Result;
use fairing_messages::job::{JobRecord, Standing};
use fairing_messages::{JobId, Timestamp};
use rusqlite::Row;
use serde::de::DeserializeOwned;

use super::read::job_id;

pub(super) const COLUMNS: &str = "id, submitted, name, record, standing";
/// The JSON that is remembered, of each kind.
const MEMO_BYTES: usize = 1 << 20;

/// Without what has a column of its own.
pub(super) fn json(record: &JobRecord) -> serde_json::Result<String> {
    let mut rest = JobRecord { id: JobId(0), submitted: Timestamp(0), ..record.clone() };
    rest.spec.name.clear();
    serde_json::to_string(&rest)
}

#[derive(Default)]
pub(super) struct Records {
    records: Memo<JobRecord>,
    standings: Memo<Standing>,
}

impl Records {
    /// From a row that begins with [`COLUMNS`]. Also says whether its JSON is that of the row before.
    pub fn read(&mut self, row: &Row<'_>) -> Result<(&JobRecord, &Standing, bool)> {
        let ((record, is_same_record), (standing, is_same_standing)) =
            (self.records.parse(row, 3)?, self.standings.parse(row, 4)?);
        (record.id, record.submitted) = (job_id(row, 0)?, Timestamp(row.get::<_, i64>(1)? as u64));
        row.get_ref(2)?.as_str()?.clone_into(&mut record.spec.name);
        Ok((record, standing, is_same_record && is_same_standing))
    }
}

struct Memo<T> {
    parsed: Vec<(Box<[u8]>, T)>,
    positions: HashMap<Box<[u8]>, usize>,
    /// Tried first, which spares the hashing.
    latest: usize,
    bytes: usize,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { parsed: Vec::new(), positions: HashMap::new(), latest: 0, bytes: 0 }
    }
}

impl<T: DeserializeOwned> Memo<T> {
    fn parse(&mut self, row: &Row<'_>, column: usize) -> Result<(&mut T, bool)> {
        let text = row.get_ref(column)?.as_bytes()?;
        let is_same = self.parsed.get(self.latest).is_some_and(|(latest, _)| **latest == *text);
        if !is_same {
            self.latest = self.positions.get(text).copied().map_or_else(|| self.add(text), Ok)?;
        }
        Ok((&mut self.parsed[self.latest].1, is_same))
    }

    fn add(&mut self, text: &[u8]) -> Result<usize> {
        if self.bytes > MEMO_BYTES {
            *self = Self::default();
        }
        self.parsed.push((text.into(), serde_json::from_slice(text)?));
        self.positions.insert(text.into(), self.parsed.len() - 1);
        self.bytes += text.len();
        Ok(self.parsed.len() - 1)
    }
}
