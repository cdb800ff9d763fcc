//! What Fairing's processes say to each other, and the records that they keep.
//!
//! There is one module per conversation, and no behaviour or I/O. Types in [`job`] and [`host`] are
//! also stored as JSON, so their field and variant names are part of the store's format.

pub mod accounts;
pub mod checkup;
pub mod codec;
pub mod fence;
pub mod frame;
pub mod greeting;
pub mod host;
pub mod job;
pub mod keeper;
pub mod local;
pub mod packed_page;
pub mod peer;
pub mod pmi;
pub mod rank;
pub mod report;
pub mod request;
pub mod settings;
pub mod share;
pub mod step;

mod host_list;
mod ids;
mod index_set;
mod size;
mod text;

pub use host_list::{BadHostList, HostList};
pub use ids::{AttemptId, BadHostName, HostName, JobId, JobKey, KeeperId, StepId, TaskId, Timestamp, Uptime};
pub use index_set::{BadIndexSet, IndexSet};
pub use size::Size;
pub use text::{Environment, OsText};
