//! Slurm's commands.

pub const COMMANDS: &[super::Command] = &[];

pub const NAME: &str = "slurm";

pub fn greet(_: &fairing_node::Facts<'_>) -> fairing_node::Greeting {
    fairing_node::Greeting::default()
}
