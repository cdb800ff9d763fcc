//! The keeper's standard error, which the site's prolog and epilog print to as well.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use anyhow::Result;

use crate::home::{self, Home};

const ROTATE_ABOVE: i64 = 8 << 20;

fn path(home: &Home) -> PathBuf {
    home.private().join("keeper.log")
}

pub fn open(home: &Home) -> Result<File> {
    home::open_private(&path(home))
}

/// A hook that is running writes on into the older file. If there is no room for a new one, so does the keeper.
pub fn rotate_if_large(home: &Home) {
    if rustix::fs::fstat(io::stderr()).is_ok_and(|log| log.st_size > ROTATE_ABOVE) {
        let _ = fs::rename(path(home), path(home).with_added_extension("old"));
        let _ = open(home).map(rustix::stdio::dup2_stderr);
    }
}
