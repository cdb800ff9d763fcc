//! Runs the real `fairing` binary, and looks at it only as a user or an administrator could.
//!
//! ```no_run
//! use fairing_tests::harness::Cluster;
//!
//! let mut cluster = Cluster::start(2, 1);
//! let mut step = cluster.fairing("run -N 2").sh("echo ready; await go; fairing barrier").spawn();
//! step.await_lines("ready", 2);
//! cluster.restart("n2");
//! cluster.touch("go");
//! step.finish().ok();
//! cluster.await_idle();
//! ```
//!
//! Whatever goes wrong is a panic that shows the command, its output and the agents' logs.

mod agent;
mod cluster;
mod command;
mod deployment;
mod doctor;
mod metrics;
mod network;
mod peer;
mod processes;
mod programs;
mod records;
mod sandbox;
mod wait;

pub use nix::sys::signal::Signal;

pub use self::agent::{Agent, Host};
pub use self::cluster::Cluster;
pub use self::command::{Command, Finished, Running, User};
pub use self::deployment::{build_packages, documented_commands};
pub use self::doctor::{Finding, Findings};
pub use self::metrics::{Metrics, http_get};
pub use self::network::{Namespace, Network};
pub use self::peer::{Invitation, Peer, PeerLink};
pub use self::processes::Process;
pub use self::programs::{Toolchain, client_program, conda_prefix, example, mpi_turn, source_path};
pub use self::records::{HostRow, Job};
pub use self::sandbox::Sandbox;
pub use self::wait::{DEADLINE, wait_for, wait_until};
