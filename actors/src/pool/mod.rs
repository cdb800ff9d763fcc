//! Payload buffers: bounded in total, shared fairly among steps, and reused.

mod actor;
mod buffer;
mod ledger;

pub use actor::{CountLoans, Pool, PoolMessage, Stock};
pub use buffer::Buffer;
pub use ledger::{Limits, NoBuffer};
