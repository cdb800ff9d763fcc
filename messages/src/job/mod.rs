//! What a job asks for, and what became of it.

mod outcome;
mod program;
mod records;
mod resources;
mod spec;

pub use outcome::*;
pub use program::*;
pub use records::*;
pub use resources::*;
pub use spec::*;
