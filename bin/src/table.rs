//! The two forms of a listing: columns for people, and JSON for programs.

use std::io::{self, BufWriter, Write};

use serde::Serialize;

use crate::wording::printable;

/// A longer cell pushes the rest of its row aside.
const WIDEST: usize = 40;
const BUFFER_BYTES: usize = 64 << 10;

/// Holds its cells in one piece, since there may be millions.
#[derive(Default)]
pub struct Table {
    text: String,
    /// Of each cell: its bytes, and its characters.
    sizes: Vec<(u32, u32)>,
    widths: Vec<usize>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self::default();
        table.push(header);
        table
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = impl AsRef<str>>) {
        for (column, cell) in row.into_iter().enumerate() {
            let cell = printable(cell.as_ref());
            let width = cell.chars().count();
            self.text.push_str(&cell);
            self.sizes.push((cell.len() as u32, width as u32));
            self.widths.resize(self.widths.len().max(column + 1), 0);
            self.widths[column] = self.widths[column].max(width.min(WIDEST));
        }
    }

    pub fn print(self) -> io::Result<()> {
        let (mut out, mut line, mut rest) = (output(), String::new(), &*self.text);
        let spaces = " ".repeat(WIDEST + 2);
        for row in self.sizes.chunks(self.widths.len()) {
            line.clear();
            for (&(bytes, characters), width) in row.iter().zip(&self.widths) {
                let cell;
                (cell, rest) = rest.split_at(bytes as usize);
                line.push_str(cell);
                line.push_str(&spaces[..width.saturating_sub(characters as usize) + 2]);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        out.flush()
    }
}

pub fn print<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> io::Result<()> {
    let mut table = Table::new(header);
    rows.for_each(|row| table.push(row));
    table.print()
}

fn output() -> impl Write {
    BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock())
}

pub fn print_json(rows: &impl Serialize) -> io::Result<()> {
    let mut out = output();
    serde_json::to_writer_pretty(&mut out, rows)?;
    writeln!(out)?;
    out.flush()
}
