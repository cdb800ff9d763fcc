//! `gather` and `barrier`.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};
use bytes::Bytes;
use fairing_messages::fence::MAX_RESULT;
use fairing_node::client::StepSocket;

use crate::cli::{Barrier, Gather};

pub fn gather(Gather { fence, value }: Gather) -> Result<u8> {
    let mut step = StepSocket::connect()?;
    let mut contribution = Vec::new();
    match value {
        Some(value) => contribution.extend(value.into_vec().into_iter().chain(*b"\n")),
        None => {
            _ = io::stdin()
                .take(MAX_RESULT as u64 + 1)
                .read_to_end(&mut contribution)
                .context("cannot read standard input")?
        }
    }
    let mut stdout = io::stdout();
    stdout.write_all(&step.gather(contribution.into(), fence.timeout)?)?;
    stdout.flush()?;
    Ok(0)
}

pub fn barrier(options: &Barrier) -> Result<u8> {
    StepSocket::connect()?.gather(Bytes::new(), options.timeout)?;
    Ok(0)
}
