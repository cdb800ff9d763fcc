//! Grid Engine's commands and files.

mod arguments;
mod complexes;
mod directives;
mod environment;
mod exports;
mod fields;
mod jobs;
mod limits;
mod login;
mod notes;
mod paths;
mod places;
mod qacct;
mod qconf;
mod qhost;
mod qrsh;
mod qselect;
mod qstat;
mod qsub;
mod records;
mod request;
mod resources;
mod selection;
mod setup;
mod share_mon;
mod share_rows;
mod site;
pub mod spool;
mod steer;
mod tables;
mod tree_file;
mod values;
mod xml;

use std::fmt::{self, Display};
use std::io::Write;

use anyhow::Result;

pub use self::environment::greet;
use super::people::{self, group_name, user, user_at_host};
use crate::wording::printable;

pub const NAME: &str = "gridengine";

pub const COMMANDS: &[super::Command] = &[
    ("qacct", |words| voice(qacct::main(words))),
    ("qalter", |words| voice(steer::qalter(words))),
    ("qconf", qconf::main),
    ("qdel", |words| voice(steer::qdel(words))),
    ("qhold", |words| voice(steer::qhold(words))),
    ("qhost", |words| voice(qhost::main(words))),
    ("qlogin", |words| voice(qrsh::qlogin(words))),
    ("qmod", |words| voice(steer::qmod(words))),
    ("qrls", |words| voice(steer::qrls(words))),
    ("qrsh", |words| voice(qrsh::qrsh(words))),
    ("qselect", |words| voice(qselect::main(words))),
    ("qstat", |words| voice(qstat::main(words))),
    ("qsub", |words| voice(qsub::main(words))),
    ("sge_share_mon", share_mon::main),
];

/// Ends a command with Grid Engine's own words and status.
#[derive(Debug)]
struct Complaint {
    status: u8,
    lines: Vec<String>,
}

impl Display for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines.join(" "))
    }
}

impl std::error::Error for Complaint {}

fn voice(result: Result<u8>) -> Result<u8> {
    result.or_else(|error| {
        let Complaint { status, lines } = error.downcast()?;
        lines.iter().for_each(remark);
        Ok(status)
    })
}

/// A line on stderr in Grid Engine's own words, which scripts may look for.
fn remark(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&message.to_string()));
}
