//! A helper that writes one line to a job's stderr. It is started as the job's program was, so it opens
//! the file as the job's user, and only it waits if that blocks.

use std::io::Write;

use anyhow::{Context, Result};

pub const NAME: &str = "fairing-notice";
pub const VARIABLE: &str = "FAIRING_NOTICE";

pub fn main() -> Result<()> {
    let line = std::env::var(VARIABLE).context("there is nothing to write")? + "\n";
    Ok(std::io::stderr().write_all(line.as_bytes())?)
}
