//! Parallel steps of ordinary programs, and the collectives for shell scripts.

mod collectives;
mod endings;
mod placement;
mod recovery;
mod streams;
