//! Agents, the queue and batch jobs.

mod durability;
mod errors;
mod hosts;
mod leftovers;
mod policy;
mod private_clusters;
mod queue;
mod scripts;
