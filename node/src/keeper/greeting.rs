//! What a job is told about itself, in the terms of the scheduler whose commands submitted it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use fairing_messages::job::{Cause, JobRecord, Seat};
use fairing_messages::{AttemptId, Environment, JobId};

/// The words that jobs get from their keeper. They come from the binary, as all wording does.
#[derive(Clone, Copy)]
pub struct Wording {
    /// The line that a batch job finds in its stderr when it was killed for a limit.
    pub limit: fn(JobId, &Cause) -> String,
    /// For a batch job that has a dialect.
    pub greet: fn(&Facts<'_>) -> Greeting,
}

pub struct Facts<'a> {
    pub record: &'a JobRecord,
    pub attempt: AttemptId,
    /// An earlier attempt may have run.
    pub is_rerun: bool,
    /// The first is on this host.
    pub seats: &'a [Seat],
    /// The script as it is spooled, or else the program.
    pub program: &'a Path,
    pub environment: &'a Environment,
    pub directory: &'a Path,
    pub temporary: &'a Path,
    /// Where [`Greeting::host_file`] goes.
    pub host_file: &'a Path,
    /// Standard output's, and then standard error's if that has its own.
    pub outputs: &'a [PathBuf],
    /// The agent's folder.
    pub home: &'a Path,
}

#[derive(Default)]
pub struct Greeting {
    pub variables: Vec<(String, OsString)>,
    pub host_file: Option<String>,
}
