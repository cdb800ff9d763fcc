//! The two forms of a listing: columns for people, and JSON for programs.

use std::io::{self, BufWriter, Write};

use serde::Serialize;

use crate::wording::printable;

pub fn print<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<[String; N]> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count().min(40)).max().unwrap_or(0)
    });
    let mut out = BufWriter::new(io::stdout().lock());
    for row in &rows {
        let line: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{:width$}  ", printable(cell))).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    out.flush()
}

pub fn print_json(rows: &impl Serialize) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, rows)?;
    writeln!(out)?;
    out.flush()
}
