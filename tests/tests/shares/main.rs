//! Fair share: the state machine in virtual time, and the commands against Grid Engine's captures.

mod charging;
mod commands;
mod files;
mod oracle;
mod order;
mod properties;
mod rig;
mod site;
