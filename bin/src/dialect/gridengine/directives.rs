//! Options that are written in files: a script's `#$` lines, and `sge_request`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, anyhow, bail};

use super::arguments::Given;
use super::tables::QSUB;

/// Each line's number and options. Unlike Slurm, Grid Engine reads them anywhere in a script.
pub fn of_script(script: &[u8], prefix: &[u8]) -> impl Iterator<Item = (usize, Result<Vec<Given>>)> {
    lines(script).filter_map(move |(number, line)| {
        let rest = line.strip_prefix(prefix).filter(|_| !prefix.is_empty())?;
        // `#$Id$` and `#$command` are comments.
        rest.first().filter(|&&next| next == b'-' || next.is_ascii_whitespace())?;
        Some((number, parse(rest)))
    })
}

pub fn of_request_file(text: &[u8]) -> impl Iterator<Item = (usize, Result<Vec<Given>>)> {
    lines(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
        .map(|(number, line)| (number, parse(line)))
}

fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    (1..).zip(text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end))
}

fn parse(line: &[u8]) -> Result<Vec<Given>> {
    // The backslash survives only within quotes, which is how `-v` can tell the commas of a value.
    let marked = line.split(|&byte| byte == b',').collect::<Vec<_>>().join(&b"\\,"[..]);
    let words = shlex::bytes::split(&marked).context("a quote is not closed")?;
    let mut is_export = false;
    let unmark = |word: Vec<u8>| {
        let keeps_marks = std::mem::replace(&mut is_export, word == b"-v");
        let is_mark = |at: usize| !keeps_marks && word[at..].starts_with(b"\\,");
        OsString::from_vec((0..word.len()).filter(|&at| !is_mark(at)).map(|at| word[at]).collect())
    };
    let parsed = QSUB.parse(words.into_iter().map(unmark).collect()).map_err(|error| anyhow!("{error}"))?;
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
        assert_eq!(read("\n#$ -N a b\n#$ -N 'a\n#$ -N"), ["mistake in 2", "mistake in 3", "mistake in 4"]);
    }
}
