//! A rank's own way into its step's fences.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use fairing_messages::fence::{FenceError, MAX_RESULT, NativeAnswer, NativeCall};

use crate::job_environment::{RANK, STEP_SOCKET};
use crate::link::Wire;

#[derive(Debug, thiserror::Error)]
pub enum FenceFailure {
    #[error("this is not a rank of a step")]
    NotInStep,
    #[error("cannot reach the step server: {0}")]
    Server(#[from] io::Error),
    #[error("fence {sequence} failed: {error:?}")]
    Failed { sequence: u32, error: FenceError },
}

pub struct StepSocket {
    rank: u32,
    wire: Wire<NativeAnswer>,
}

impl StepSocket {
    pub fn connect() -> Result<Self, FenceFailure> {
        let rank = std::env::var(RANK).ok().and_then(|rank| rank.parse().ok());
        let (rank, socket) = rank.zip(std::env::var_os(STEP_SOCKET)).ok_or(FenceFailure::NotInStep)?;
        Ok(Self { rank, wire: Wire::new(crate::home::connect(Path::new(&socket))?)? })
    }

    /// Returns all ranks' contributions, end to end in rank order.
    pub fn gather(
        &mut self,
        mut contribution: Bytes,
        timeout: Option<Duration>,
    ) -> Result<Bytes, FenceFailure> {
        // One byte too many is enough to fail the fence for everybody.
        contribution.truncate(MAX_RESULT + 1);
        self.wire.send(&NativeCall { rank: self.rank, timeout }, &[contribution]);
        match self.wire.wait(None).map_err(io::Error::other)? {
            Some((NativeAnswer { error: None, .. }, result)) => Ok(result),
            Some((NativeAnswer { sequence, error: Some(error) }, _)) => {
                Err(FenceFailure::Failed { sequence, error })
            }
            None => Err(FenceFailure::Server(io::ErrorKind::TimedOut.into())),
        }
    }
}
