//! Agents, the queue and batch jobs.

mod durability;
mod errors;
mod hosts;
mod leftovers;
mod private_clusters;
mod queue;
mod scripts;
