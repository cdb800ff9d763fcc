//! Stands in for the agents' buffer pools: it counts the payloads that something still holds.

use std::sync::Arc;

use bytes::Bytes;

#[derive(Default)]
pub struct Loans(Arc<()>);

struct Loan {
    memory: Vec<u8>,
    _lender: Arc<()>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.memory
    }
}

impl Loans {
    /// Receives `parts` into one buffer.
    pub fn lend(&self, parts: &[Bytes]) -> Bytes {
        Bytes::from_owner(Loan { memory: parts.concat(), _lender: self.0.clone() })
    }

    pub fn outstanding(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}
