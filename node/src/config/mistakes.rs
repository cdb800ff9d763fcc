//! Where in a file a mistake is, and what may have been meant.

use std::fmt;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::Config;

/// A value that is well formed, and cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Unusable {
    /// From the top of the file.
    keys: Vec<String>,
    problem: String,
}

pub(super) fn require(holds: bool, keys: &[&str], problem: impl fmt::Display) -> Result<(), Unusable> {
    let unusable =
        || Unusable { keys: keys.iter().map(|&key| key.into()).collect(), problem: problem.to_string() };
    holds.then_some(()).ok_or_else(unusable)
}

pub(super) struct Source<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl Source<'_> {
    pub fn mistake(&self, offset: usize, problem: impl fmt::Display) -> anyhow::Error {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        anyhow::anyhow!("{}, line {line}: {problem}", self.path.display())
    }

    /// `table` is the offset of what was being read, for an error that has none of its own.
    pub fn malformed(&self, error: &toml::de::Error, table: usize) -> anyhow::Error {
        let problem = with_nearest_key(error.message()).unwrap_or_else(|| error.message().into());
        self.mistake(error.span().map_or(table, |span| span.start), problem)
    }

    /// At the innermost of its keys that the file has.
    pub fn unusable(&self, value: &Unusable) -> anyhow::Error {
        let root = DeTable::parse(self.text).map(|root| root.into_inner()).unwrap_or_default();
        let (mut table, mut offset) = (&root, 0);
        for wanted in &value.keys {
            let Some((key, found)) = table.iter().find(|(key, _)| key.get_ref() == wanted) else { break };
            offset = key.span().start;
            let DeValue::Table(inner) = found.get_ref() else { break };
            table = inner;
        }
        self.mistake(offset, value)
    }
}

/// Serde gives the keys that a table may have only in the text of its error.
fn unknown_key(message: &str) -> Option<(&str, impl Iterator<Item = &str>)> {
    let (key, valid) = message.strip_prefix("unknown field `")?.rsplit_once("`, expected ")?;
    Some((key, valid.split('`').skip(1).step_by(2)))
}

fn with_nearest_key(message: &str) -> Option<String> {
    let (key, valid) = unknown_key(message)?;
    let key = &key[..key.floor_char_boundary(60)];
    let likeness = |candidate: &&str| strsim::jaro_winkler(&key.to_lowercase(), candidate);
    let nearest = valid.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    let top_level = toml::from_str::<Config>("'?' = 0").err()?;
    let is_top_level = unknown_key(top_level.message())?.1.any(|valid| valid == key);
    let advice = if is_top_level { ", or else move this line above the first [table]" } else { "" };
    Some(format!("unknown field `{key}`; the nearest valid key is `{nearest}`{advice}"))
}
