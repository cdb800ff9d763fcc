//! The share tree, and the usage that it weighs.

/// A durable change to the tree or to usage.
#[derive(Clone, Debug)]
pub enum ShareChange {}

/// All such changes, as a manager finds them when it starts.
#[derive(Clone, Debug, Default)]
pub struct StoredShares {}
