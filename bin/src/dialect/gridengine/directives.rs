//! Options that are written in files: a script's `#$` lines, `sge_request` and `sge_qstat`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use fairing_node::home::Home;

use super::arguments::{Given, Table};
use super::environment::home;
use super::tables::QSUB;

/// Each line's number and options. Unlike Slurm, Grid Engine reads them anywhere in a script.
pub fn of_script(script: &[u8], prefix: &[u8]) -> impl Iterator<Item = (usize, Result<Vec<Given>>)> {
    lines(script).filter_map(move |(number, line)| {
        let rest = line.strip_prefix(prefix).filter(|_| !prefix.is_empty())?;
        // `#$Id$` and `#$command` are comments.
        rest.first().filter(|&&next| next == b'-' || next.is_ascii_whitespace())?;
        Some((number, parse(&QSUB, rest)))
    })
}

pub fn of_file(table: &'static Table, text: &[u8]) -> impl Iterator<Item = (usize, Result<Vec<Given>>)> {
    lines(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
        .map(|(number, line)| (number, parse(table, line)))
}

/// The site's file of defaults, and then the user's. Within a job, `SGE_ROOT` is the agent's folder.
pub fn default_files(name: &str) -> impl Iterator<Item = PathBuf> {
    let root = std::env::var_os("SGE_ROOT").map(PathBuf::from);
    let root = root.or_else(|| Some(Home::for_client()?.path().into()));
    let cell = std::env::var_os("SGE_CELL").unwrap_or("default".into());
    let site = root.map(|root| root.join(cell).join("common").join(name));
    site.into_iter().chain([home().join(format!(".{name}"))]).filter(|path| path.is_file())
}

fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    (1..).zip(text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end))
}

/// Unlike a shell's, a comment needs no space before it.
fn without_comment(line: &[u8]) -> &[u8] {
    let (mut quote, mut bytes) = (None, line.iter().enumerate());
    while let Some((at, &byte)) = bytes.next() {
        match (byte, quote) {
            (b'#', None) => return &line[..at],
            (b'\\', None | Some(b'"')) => _ = bytes.next(),
            (b'\'' | b'"', None) => quote = Some(byte),
            _ => quote = quote.filter(|&open| open != byte),
        }
    }
    line
}

fn parse(table: &Table, line: &[u8]) -> Result<Vec<Given>> {
    // The backslash survives only within quotes, which is how `-v` can tell the commas of a value.
    let marked = without_comment(line).split(|&byte| byte == b',').collect::<Vec<_>>().join(&b"\\,"[..]);
    let words = shlex::bytes::split(&marked).context("a quote is not closed")?;
    let mut is_export = false;
    let unmark = |word: Vec<u8>| {
        let keeps_marks = std::mem::replace(&mut is_export, word == b"-v");
        let is_mark = |at: usize| !keeps_marks && word[at..].starts_with(b"\\,");
        OsString::from_vec((0..word.len()).filter(|&at| !is_mark(at)).map(|at| word[at]).collect())
    };
    let parsed = table.parse(words.into_iter().map(unmark).collect()).map_err(|error| anyhow!("{error}"))?;
    if let Some(stray) = parsed.operands.first() {
        bail!("\"{}\" belongs to no option; put quotes around a value with spaces", stray.display());
    }
    Ok(parsed.options)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(script: &str) -> Vec<String> {
        let show = |given: Given| format!("{} {:?}", given.name, given.values);
        of_script(script.as_bytes(), b"#$")
            .flat_map(|(number, options)| match options {
                Ok(options) => options.into_iter().map(show).collect(),
                Err(_) => vec![format!("mistake in {number}")],
            })
            .collect()
    }

    #[test]
    fn lines_are_split_as_a_shell_would() {
        let script =
            "#$\t-N 'a, b' -cwd # it's a note\nset -e\n#$-l \"a=1,b=2\"  \n#$Id: x$\n#$\n #$ -h\n##$ -h";
        assert_eq!(read(script), [r#"-N ["a, b"]"#, "-cwd []", r#"-l ["a=1,b=2"]"#]);
        assert_eq!(read("#$ -N a#note\n#$ -N 'a#b'#it's"), [r#"-N ["a"]"#, r#"-N ["a#b"]"#]);
        assert_eq!(read("\n#$ -N a b\n#$ -N 'a\n#$ -N"), ["mistake in 2", "mistake in 3", "mistake in 4"]);
    }
}
