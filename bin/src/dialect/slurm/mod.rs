//! Slurm's commands.

pub const COMMANDS: &[super::Command] = &[];
