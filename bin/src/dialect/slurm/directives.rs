//! The `#SBATCH` lines of a script.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::arguments::{Given, Table};

#[derive(Default)]
pub struct Directives {
    pub given: Given,
    /// The numbers of the lines that look like directives, and are indented or come after a command.
    pub ignored: Vec<usize>,
    /// It has `#PBS` lines, which Slurm would obey.
    pub has_pbs: bool,
}

pub fn read(table: &Table, script: &[u8]) -> Result<Directives, String> {
    let (mut found, mut is_in_head) = (Directives::default(), true);
    for (number, line) in (1..).zip(script.split(|&byte| byte == b'\n')) {
        let text = line.trim_ascii();
        is_in_head &= text.is_empty() || text.starts_with(b"#");
        found.has_pbs |= is_in_head && line.starts_with(b"#PBS");
        let is_marked = |rest: &&[u8]| rest.first().is_none_or(|&byte| b" \t-".contains(&byte));
        match text.strip_prefix(b"#SBATCH").filter(is_marked) {
            Some(rest) if is_in_head && line.starts_with(b"#") => {
                let given = parse(table, rest).map_err(|problem| format!("{problem} (line {number})"))?;
                found.given = given.over(found.given);
            }
            Some(_) => found.ignored.push(number),
            None => {}
        }
    }
    Ok(found)
}

fn parse(table: &Table, text: &[u8]) -> Result<Given, String> {
    let words = shlex::bytes::split(text).ok_or("a directive has a quote that is not closed")?;
    let given = table.parse(words.into_iter().map(OsString::from_vec).collect())?;
    match given.operands.first() {
        Some(word) => Err(format!("a directive has the stray word {word:?}; quote a value that has spaces")),
        None if given.has("wrap") => Err("--wrap cannot be a directive".into()),
        None => Ok(given),
    }
}
