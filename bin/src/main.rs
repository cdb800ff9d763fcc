//! The `fairing` binary: commands, and the words that users read.

mod cli;
mod commands;
mod dialect;
mod options;
mod perftest;
mod rows;
mod script;
mod table;
mod wording;

use std::io::ErrorKind;
use std::process::ExitCode;

use fairing_node::Wording;
use fairing_node::client::ClientError;

const KILLED_BY_SIGPIPE: u8 = 141;

fn main() -> ExitCode {
    if let Some(status) =
        fairing_node::run_helper(Wording { limit: wording::limit_notice, greet: dialect::greet })
    {
        return status;
    }
    ExitCode::from(commands::main().unwrap_or_else(|error| {
        let output_error = match error.downcast_ref() {
            Some(ClientError::Output(cause)) => Some(cause),
            _ => error.downcast_ref(),
        };
        // A reader such as `head` has had enough, which is nothing to complain about.
        if output_error.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe) {
            return KILLED_BY_SIGPIPE;
        }
        wording::say(wording::error(&error));
        1
    }))
}
