use foldhash::HashMap;

use super::lineup::{Index, Lineup};
use super::{Class, Filter, Label};

/// Receives that wait for a message.
pub struct Posted<R> {
    receives: Lineup<(Filter, R)>,
    posts: u64,
    indexes: HashMap<Class, Index>,
    /// Receives from this number on are in no index yet.
    reach: u64,
}

impl<R> Default for Posted<R> {
    fn default() -> Self {
        Self { receives: Lineup::default(), posts: 0, indexes: HashMap::default(), reach: 0 }
    }
}

impl<R> Posted<R> {
    pub fn len(&self) -> usize {
        self.receives.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the number by which to cancel it.
    #[inline(always)]
    pub fn post(&mut self, filter: Filter, receive: R) -> u64 {
        self.posts += 1;
        self.receives.push(self.posts, (filter, receive));
        self.posts
    }

    pub fn cancel(&mut self, number: u64) -> Option<R> {
        self.receives.remove(number).map(|(_, receive)| receive)
    }

    /// The oldest receive that accepts the message.
    #[inline(always)]
    pub fn take(&mut self, label: Label) -> Option<R> {
        let (first, (filter, _)) = self.receives.first()?;
        let number = if filter.accepts(label) { first } else { self.search(label)? };
        self.receives.remove(number).map(|(_, receive)| receive)
    }

    pub fn filters(&self) -> impl Iterator<Item = (u64, Filter)> {
        self.receives.from(0).map(|(number, (filter, _))| (number, *filter))
    }

    fn search(&mut self, label: Label) -> Option<u64> {
        self.indexes.retain(|_, index| index.entries > 0);
        if self.receives.is_dwarfed_by(self.indexes.values().map(|index| index.entries).sum()) {
            (self.indexes, self.reach) = (HashMap::default(), 0);
        }
        let candidates = self
            .indexes
            .iter_mut()
            .filter_map(|(class, index)| index.oldest(class.key(label), &self.receives));
        candidates.min().or_else(|| {
            self.receives.from(self.reach).find_map(|(number, (filter, _))| {
                self.indexes.entry(filter.class()).or_default().push(filter.key(), number);
                self.reach = number + 1;
                filter.accepts(label).then_some(number)
            })
        })
    }
}
