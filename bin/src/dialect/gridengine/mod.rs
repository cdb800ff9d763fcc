//! Grid Engine's commands and files.

mod fields;
pub mod qconf;
mod records;
pub mod share_mon;
mod share_rows;
pub mod spool;
mod tree_file;

use std::fmt::Display;
use std::io::Write;

use crate::wording::printable;

/// A line on stderr in Grid Engine's own words, which scripts may look for.
fn remark(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&message.to_string()));
}

pub const COMMANDS: &[super::Command] = &[("qconf", qconf::main), ("sge_share_mon", share_mon::main)];

pub const NAME: &str = "gridengine";

pub fn greet(_: &fairing_node::Facts<'_>) -> fairing_node::Greeting {
    fairing_node::Greeting::default()
}
