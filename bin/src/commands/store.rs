//! `backup` and `restore`.

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: Command) -> Result<u8> {
    match command {}
}
