//! Fair share: the state machine in virtual time, and the commands against Grid Engine's captures.

mod charging;
mod order;
mod properties;
mod rig;
