//! Tag matching: the posted receives and the unexpected messages, each oldest first.
//!
//! A queue is indexed lazily, and only as far as a search has had to go. So traffic that is received
//! in order pays for no index at all, and any mask in repeated use costs the same at any depth.

mod lineup;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub use posted::Posted;
pub use unexpected::Unexpected;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    pub source: u32,
    pub tag: u64,
}

/// Which messages a receive takes.
///
/// ```
/// # use fairing_actors::endpoint::matching::{Filter, Label};
/// let requests = Filter::tag(0x100).ignoring(0xff).from(3);
/// assert!(requests.accepts(Label { source: 3, tag: 0x1a7 }));
/// assert!(!requests.accepts(Label { source: 4, tag: 0x1a7 }));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    source: Option<u32>,
    tag: u64,
    ignore: u64,
}

impl Filter {
    /// Any tag from any source.
    pub const ANY: Self = Self { source: None, tag: 0, ignore: u64::MAX };

    /// This tag from any source.
    pub const fn tag(tag: u64) -> Self {
        Self { source: None, tag, ignore: 0 }
    }

    /// These bits of the tag do not count.
    pub const fn ignoring(self, ignore: u64) -> Self {
        Self { ignore, ..self }
    }

    pub const fn from(self, source: u32) -> Self {
        Self { source: Some(source), ..self }
    }

    pub fn source(&self) -> Option<u32> {
        self.source
    }

    #[inline]
    pub fn accepts(&self, label: Label) -> bool {
        (label.tag ^ self.tag) & !self.ignore == 0 && self.source.is_none_or(|source| source == label.source)
    }

    fn class(&self) -> Class {
        Class { by_source: self.source.is_some(), ignore: self.ignore }
    }

    fn key(&self) -> Label {
        self.class().key(Label { source: self.source.unwrap_or(0), tag: self.tag })
    }
}

/// The filters that look at the same bits. Within a class, matching is equality of keys.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Class {
    by_source: bool,
    ignore: u64,
}

impl Class {
    fn key(self, label: Label) -> Label {
        Label { source: if self.by_source { label.source } else { 0 }, tag: label.tag & !self.ignore }
    }
}
