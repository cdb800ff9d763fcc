//! Other schedulers' commands, chosen by the name that the program was started under.

pub mod gridengine;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

/// Takes the arguments after the program's name, and returns the exit status.
type Main = fn(Vec<OsString>) -> Result<u8>;

const COMMANDS: [(&str, Main); 2] =
    [("qconf", gridengine::qconf::main), ("sge_share_mon", gridengine::share_mon::main)];

pub fn names() -> [&'static str; COMMANDS.len()] {
    COMMANDS.map(|(name, _)| name)
}

/// Nothing, if the program's name is not that of such a command.
pub fn run() -> Option<Result<u8>> {
    let mut arguments = std::env::args_os();
    let program = arguments.next()?;
    let (_, main) =
        COMMANDS.iter().find(|(name, _)| Path::new(&program).file_name() == Some(name.as_ref()))?;
    Some(main(arguments.collect()))
}
