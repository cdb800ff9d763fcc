//! The `fairing` binary: commands, and the words that users read.
//!
//! It is a library so that another crate can build the same binary with extensions of its own.

mod cli;
mod commands;
mod dialect;
mod logs;
mod options;
mod perftest;
mod rows;
mod script;
mod table;
mod wording;

use std::io::ErrorKind;
use std::process::ExitCode;

pub use fairing_actors::extension;
pub use fairing_messages as messages;
use fairing_node::client::ClientError;
use fairing_node::{Node, Wording};

const KILLED_BY_SIGPIPE: u8 = 141;

/// Registers extensions.
pub type Extend = fn(Node) -> Node;

pub fn main(extend: Extend) -> ExitCode {
    if let Some(status) =
        fairing_node::run_helper(Wording { limit: wording::limit_notice, greet: dialect::greet })
    {
        return status;
    }
    ExitCode::from(commands::main(extend).unwrap_or_else(|error| {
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
