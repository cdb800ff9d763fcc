//! The lines of Grid Engine's files: a key, then `=` or blanks, then a value.

use std::fmt::Display;
use std::str::FromStr;

use crate::commands::shares::source::{Mistake, excerpt};

pub struct Field {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// Skips blank lines and comments, and joins a line that ends in a backslash to the next.
pub fn fields(text: &str) -> impl Iterator<Item = Field> {
    let lines = (1..)
        .zip(text.lines())
        .flat_map(|(line, text)| text.split('\r').map(move |text| (line, text.trim())));
    let mut lines = lines.filter(|(_, text)| !text.is_empty() && !text.starts_with('#'));
    std::iter::from_fn(move || {
        let (line, first) = lines.next()?;
        let mut whole = first.to_owned();
        while whole.ends_with('\\') {
            whole.pop();
            whole.push(' ');
            whole.extend(lines.next().map(|(_, more)| more));
        }
        let (key, rest) =
            whole.split_at(whole.find(|c: char| c == '=' || c.is_whitespace()).unwrap_or(whole.len()));
        let value = rest.trim_start().strip_prefix('=').unwrap_or(rest).trim();
        Some(Field { line, key: key.into(), value: value.into() })
    })
}

/// The items of a list, which may be `NONE`.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let list = if list.eq_ignore_ascii_case("none") { "" } else { list };
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

impl Field {
    pub fn mistake(&self, problem: impl Display) -> Mistake {
        Mistake::new(self.line, problem)
    }

    pub fn unknown(&self, known: &[&str]) -> Mistake {
        self.mistake(format!("{} is not a key here; the keys are {}", excerpt(&self.key), known.join(", ")))
    }

    pub fn number<T: FromStr>(&self) -> Result<T, Mistake> {
        self.number_in(&self.value)
    }

    pub fn number_in<T: FromStr>(&self, text: &str) -> Result<T, Mistake> {
        let most = u64::MAX >> (64 - 8 * size_of::<T>());
        text.parse().map_err(|_| {
            self.mistake(format!("{} takes a whole number from 0 to {most}, not {}", self.key, excerpt(text)))
        })
    }
}
