//! Slurm's three ways to choose and lay out the columns of a listing.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, bail};

use super::arguments::Given;
use crate::wording::printable;

/// Keeps a mistyped width from filling the disk.
const WIDEST: usize = 1 << 16;
const USUAL_WIDTH: usize = 20;
const BUFFER_BYTES: usize = 64 << 10;

/// For `squeue` and `sinfo`: its letter in `-o` or else a space, its name in `-O`, its title, and what gives its value.
pub type Field<V> = (char, &'static str, &'static str, V);

/// For the accounting commands: its title, its width, and what gives its value. Below zero is to the left.
pub type Account<V> = (&'static str, i32, V);

struct Column<V> {
    title: &'static str,
    value: V,
    /// Zero is as wide as the value.
    width: usize,
    is_right: bool,
    suffix: String,
}

pub struct Columns<V> {
    prefix: String,
    all: Vec<Column<V>>,
    has_header: bool,
    /// The header is underlined, and a value that is cut ends in `+`.
    is_ruled: bool,
}

/// Reads `[.][WIDTH]`, and gives what follows.
fn shape(text: &str) -> (bool, Option<usize>, &str) {
    let digits = text.trim_start_matches(['.', '-']);
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    let width =
        (rest.len() < digits.len()).then(|| digits[..digits.len() - rest.len()].parse().unwrap_or(WIDEST));
    (text.starts_with('.'), width.map(|width| width.min(WIDEST)), rest)
}

impl<V: Copy> Columns<V> {
    /// From `--format`, as in `%.18i %j`, or from `--Format`, as in `JobID:.18,Name`.
    pub fn formatted(fields: &[Field<V>], given: &Given, usual: &str) -> Result<Self> {
        let mut columns = Self {
            prefix: String::new(),
            all: Vec::new(),
            has_header: !given.has("noheader"),
            is_ruled: false,
        };
        match given.latest(&["format", "Format"]) {
            Some("Format") => {
                given.list("Format").iter().try_for_each(|item| columns.add_named(fields, item))?
            }
            _ => columns.add_lettered(fields, given.text("format").as_deref().unwrap_or(usual))?,
        }
        Ok(columns)
    }

    fn add_lettered(&mut self, fields: &[Field<V>], format: &str) -> Result<()> {
        let mut parts = format.split('%');
        self.prefix = parts.next().unwrap_or_default().into();
        while let Some(part) = parts.next() {
            if part.is_empty() {
                let text = self.all.last_mut().map_or(&mut self.prefix, |column| &mut column.suffix);
                text.extend(["%", parts.next().unwrap_or_default()]);
                continue;
            }
            if part == "all" {
                let lettered = fields.iter().filter(|field| field.0 != ' ');
                let all: Vec<String> = lettered.map(|(letter, ..)| format!("%{letter}")).collect();
                return self.add_lettered(fields, &all.join("|"));
            }
            let (is_right, width, rest) = shape(part);
            let mut rest = rest.chars();
            let letter = rest.next().filter(|&letter| letter != ' ');
            let Some(&(_, _, title, value)) = fields.iter().find(|field| Some(field.0) == letter) else {
                bail!("Invalid format specification: %{}", part.trim_end())
            };
            self.all.push(Column {
                title,
                value,
                width: width.unwrap_or(0),
                is_right,
                suffix: rest.collect(),
            });
        }
        Ok(())
    }

    fn add_named(&mut self, fields: &[Field<V>], item: &str) -> Result<()> {
        let (name, layout) = item.split_once(':').map_or((item, None), |(name, layout)| (name, Some(layout)));
        let found = fields.iter().find(|field| field.1.eq_ignore_ascii_case(name));
        let &(_, _, title, value) = found.with_context(|| format!("Invalid format specification: {name}"))?;
        let (is_right, width, suffix) = layout.map_or((false, Some(USUAL_WIDTH), ""), shape);
        self.all.push(Column { title, value, width: width.unwrap_or(0), is_right, suffix: suffix.into() });
        Ok(())
    }

    /// From a list such as `JobID,State%20`. A name may be cut short.
    pub fn accounting(fields: &[Account<V>], given: &Given, list: &[String], usual: &str) -> Result<Self> {
        let list = if list.is_empty() { usual.into() } else { list.join(",") };
        let parsable = given.latest(&["parsable", "parsable2"]);
        let suffix = parsable.map_or(" ".into(), |_| given.text("delimiter").unwrap_or("|".into()));
        let mut all = Vec::new();
        for item in list.split([',', ' ']).filter(|item| !item.is_empty()) {
            let (name, layout) = item.split_once('%').unwrap_or((item, ""));
            let begins = |field: &&Account<V>| {
                field.0.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
            };
            let named = fields
                .iter()
                .find(|field| field.0.eq_ignore_ascii_case(name))
                .or_else(|| fields.iter().find(begins));
            let chosen = match named.filter(|_| !name.is_empty()) {
                _ if name.eq_ignore_ascii_case("all") => fields,
                Some(field) => std::slice::from_ref(field),
                None => bail!("Invalid field requested: \"{name}\""),
            };
            all.extend(chosen.iter().map(|&(title, usual, value)| {
                let (is_right, width) = match shape(layout) {
                    (_, Some(width), _) => (!layout.starts_with('-'), width),
                    _ => (usual > 0, usual.unsigned_abs() as usize),
                };
                Column {
                    title,
                    value,
                    width: if parsable.is_some() { 0 } else { width },
                    is_right,
                    suffix: suffix.clone(),
                }
            }));
        }
        all.last_mut()
            .filter(|_| parsable == Some("parsable2"))
            .into_iter()
            .for_each(|last| last.suffix.clear());
        Ok(Self {
            prefix: String::new(),
            all,
            has_header: !given.has("noheader"),
            is_ruled: parsable.is_none(),
        })
    }

    pub fn values(&self) -> impl Iterator<Item = (&'static str, V)> {
        self.all.iter().map(|column| (column.title, column.value))
    }

    fn add(&self, text: &mut String, marks_cuts: bool, cell: impl Fn(&Column<V>) -> String) {
        text.push_str(&self.prefix);
        self.all.iter().for_each(|column| column.add(text, &printable(&cell(column)), marks_cuts));
        text.push('\n');
    }

    pub fn add_row(&self, text: &mut String, cell: impl Fn(V) -> String) {
        self.add(text, self.is_ruled, |column| cell(column.value));
    }

    /// Prints the header, and then what [`Self::add_row`] has made.
    pub fn print_text<'a>(&self, pieces: impl IntoIterator<Item = &'a str>) -> Result<u8> {
        let (mut out, mut header) =
            (BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock()), String::new());
        if self.has_header {
            self.add(&mut header, false, |column| column.title.into());
            if self.is_ruled {
                self.add(&mut header, false, |column| "-".repeat(column.width));
            }
        }
        out.write_all(header.as_bytes())?;
        pieces.into_iter().try_for_each(|piece| out.write_all(piece.as_bytes()))?;
        out.flush()?;
        Ok(0)
    }

    pub fn print<T>(&self, rows: impl IntoIterator<Item = T>, cell: impl Fn(V, &T) -> String) -> Result<u8> {
        let mut text = String::new();
        rows.into_iter().for_each(|row| self.add_row(&mut text, |value| cell(value, &row)));
        self.print_text([&*text])
    }
}

impl<V> Column<V> {
    fn add(&self, line: &mut String, text: &str, marks_cut: bool) {
        let length = if self.width == 0 { 0 } else { text.chars().count() };
        let padding = std::iter::repeat_n(' ', self.width.saturating_sub(length));
        if length > self.width {
            line.extend(
                text.chars().take(self.width - usize::from(marks_cut)).chain(marks_cut.then_some('+')),
            );
        } else if self.is_right {
            line.extend(padding);
            line.push_str(text);
        } else {
            line.push_str(text);
            line.extend(padding);
        }
        line.push_str(&self.suffix);
    }
}
