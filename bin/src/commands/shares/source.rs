//! Files that people write, and mistakes in them by line.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, anyhow};
use fairing_messages::share::Node;
use fairing_node::config::read_text_within;

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Debug, PartialEq)]
pub struct Mistake {
    pub line: usize,
    pub problem: String,
}

impl Mistake {
    pub fn new(line: usize, problem: impl Display) -> Self {
        Self { line, problem: problem.to_string() }
    }

    pub fn in_file(self, path: &Path) -> anyhow::Error {
        anyhow!("{}, line {}: {}", path.display(), self.line, self.problem)
    }
}

/// A share tree's nodes in depth-first order, each with its line.
pub type TreeSource = Vec<(Node, usize)>;

pub fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, Mistake>) -> Result<T> {
    parse(&read_text_within(path, MAX_FILE_BYTES)?).map_err(|mistake| mistake.in_file(path))
}

/// Quotes a piece of a file, which may be of any length.
pub fn excerpt(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(60)])
}
