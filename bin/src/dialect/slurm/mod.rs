//! Slurm's commands.

mod accounts;
mod arguments;
mod columns;
mod directives;
mod export;
mod file_names;
mod gpus;
mod hostlist;
mod ids;
mod job;
mod nodes;
mod request;
mod sacct;
mod salloc;
mod sbatch;
mod scancel;
mod scontrol;
mod selection;
mod show;
mod sinfo;
mod squeue;
mod srun;
mod times;
mod values;
mod variables;

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

use anyhow::Result;
use fairing_node::client::ClientError;

use self::arguments::{Given, Table};
pub use self::variables::greet;
use crate::wording;

pub const NAME: &str = "slurm";
/// The release whose output is matched.
const VERSION: &str = "22.05.8";
const CLUSTER: &str = "fairing";

pub const COMMANDS: &[super::Command] = &[
    ("sbatch", |words| run(&sbatch::TABLE, words, sbatch::main)),
    ("srun", |words| run(&srun::TABLE, words, srun::main)),
    ("salloc", |words| run(&salloc::TABLE, words, salloc::main)),
    ("squeue", |words| run(&squeue::TABLE, words, squeue::main)),
    ("scancel", |words| run(&scancel::TABLE, words, scancel::main)),
    ("sacct", |words| run(&sacct::TABLE, words, sacct::main)),
    ("sinfo", |words| run(&sinfo::TABLE, words, sinfo::main)),
    ("scontrol", |words| run(&scontrol::TABLE, words, scontrol::main)),
    ("sshare", |words| run(&accounts::SSHARE, words, accounts::sshare)),
    ("sacctmgr", |words| run(&accounts::SACCTMGR, words, accounts::sacctmgr)),
];

/// The errors that Slurm does not print as `COMMAND: error: ...` with status 1.
#[derive(Debug)]
enum Complaint {
    Usage(String),
    Value(String),
    Verbatim(String),
}

impl Complaint {
    fn unknown_job() -> anyhow::Error {
        Self::Verbatim("slurm_load_jobs error: Invalid job id specified".into()).into()
    }
}

impl Display for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Usage(text) | Self::Value(text) | Self::Verbatim(text)) = self;
        f.write_str(text)
    }
}

impl std::error::Error for Complaint {}

fn remark(line: impl Display) {
    let _ = io::stderr().write_all(format!("{}\n", wording::printable(&line.to_string())).as_bytes());
}

fn run(table: &Table, words: Vec<OsString>, main: fn(Given) -> Result<u8>) -> Result<u8> {
    let attempt = || {
        let given = table.parse(words).map_err(Complaint::Usage)?.over(table.environment());
        match given.latest(&["help", "-h", "usage", "version"]) {
            Some("version") => writeln!(io::stdout(), "slurm {VERSION}")?,
            Some(_) => write!(io::stdout(), "{}", table.help())?,
            None => {
                let is_other = |name: &String| !["all", CLUSTER].contains(&&**name);
                if let Some(other) = given.list("clusters").into_iter().find(is_other) {
                    anyhow::bail!("No cluster '{other}' known; this one is '{CLUSTER}'");
                }
                return main(given);
            }
        }
        Ok(0)
    };
    attempt().or_else(|error| {
        let output_error = match error.downcast_ref() {
            Some(ClientError::Output(cause)) => Some(cause),
            _ => error.downcast_ref(),
        };
        if output_error.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe) {
            return Err(error);
        }
        let (command, complaint) = (table.command, error.downcast_ref());
        match complaint {
            Some(Complaint::Usage(text)) => {
                remark(format_args!("{command}: {text}"));
                remark(format_args!("Try \"{command} --help\" for more information"));
            }
            Some(Complaint::Verbatim(text)) => remark(text),
            _ => remark(format_args!("{command}: error: {}", wording::error(&error))),
        }
        Ok(if table.launches && complaint.is_some() { 255 } else { 1 })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::options::{Treatment, assert_documented};

    const TABLES: [&Table; COMMANDS.len()] = [
        &sbatch::TABLE,
        &srun::TABLE,
        &salloc::TABLE,
        &squeue::TABLE,
        &scancel::TABLE,
        &sacct::TABLE,
        &sinfo::TABLE,
        &scontrol::TABLE,
        &accounts::SSHARE,
        &accounts::SACCTMGR,
    ];

    #[test]
    fn the_page_lists_every_option() {
        for table in TABLES {
            let options = table.entries().map(|entry| (entry.spellings().into(), entry.treatment));
            assert_documented(include_str!("../../../../docs/slurm.md"), table.command, options);
        }
    }

    #[test]
    fn each_spelling_has_one_meaning_and_its_treatment() {
        for table in TABLES {
            let mut seen = std::collections::HashSet::new();
            for entry in table.entries() {
                for spelling in entry.spellings().split(',') {
                    assert!(seen.insert(spelling), "{} has {spelling} twice", table.command);
                    let verdict = table.parse(vec![spelling.into(), "1".into()]);
                    assert_eq!(verdict.is_err(), entry.treatment == Treatment::Refused, "{spelling}");
                }
            }
        }
    }
}
