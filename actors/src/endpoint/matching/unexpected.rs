use super::lineup::{Index, Lineup};
use super::{Class, Filter, Label};

/// The classes of filter that keep an index. The one used longest ago gives way.
const MAX_INDEXES: usize = 16;

struct ClassIndex {
    class: Class,
    index: Index,
    /// Messages from this number on are not in the index yet.
    reach: u64,
}

/// Messages that no receive has asked for yet. Each has the number of its arrival.
pub struct Unexpected<M> {
    messages: Lineup<(Label, M)>,
    /// The one used last is first.
    indexes: Vec<ClassIndex>,
}

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        Self { messages: Lineup::default(), indexes: Vec::new() }
    }
}

impl<M> Unexpected<M> {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `arrival` is higher than any before.
    #[inline(always)]
    pub fn push(&mut self, arrival: u64, label: Label, message: M) {
        self.messages.push(arrival, (label, message));
    }

    /// Returns a message to the place that its arrival gave it.
    pub fn put_back(&mut self, arrival: u64, label: Label, message: M) {
        self.messages.insert(arrival, (label, message));
        self.indexes.clear();
    }

    /// The oldest message that matches.
    pub fn peek(&mut self, filter: Filter) -> Option<&(Label, M)> {
        let arrival = self.find(filter)?;
        self.messages.get(arrival)
    }

    #[inline(always)]
    pub fn take(&mut self, filter: Filter) -> Option<(u64, Label, M)> {
        let arrival = self.find(filter)?;
        self.messages.remove(arrival).map(|(label, message)| (arrival, label, message))
    }

    /// Shows the oldest matching message to `consume` where it lies, and drops it if that gives a result.
    #[inline(always)]
    pub fn take_with<T>(
        &mut self,
        filter: Filter,
        consume: impl FnOnce(&Label, &M) -> Option<T>,
    ) -> Option<T> {
        let arrival = self.find(filter)?;
        let (label, message) = self.messages.get(arrival)?;
        let result = consume(label, message)?;
        self.messages.remove(arrival);
        Some(result)
    }

    pub fn retain(&mut self, keep: impl Fn(&Label, &M) -> bool) {
        let unwanted = self.messages.from(0).filter(|(_, (label, message))| !keep(label, message));
        for arrival in unwanted.map(|(arrival, _)| arrival).collect::<Vec<_>>() {
            self.messages.remove(arrival);
        }
    }

    pub fn oldest(&self) -> Option<&(Label, M)> {
        self.messages.first().map(|(_, message)| message)
    }

    #[inline(always)]
    fn find(&mut self, filter: Filter) -> Option<u64> {
        let (arrival, (label, _)) = self.messages.first()?;
        if filter.accepts(*label) { Some(arrival) } else { self.search(filter) }
    }

    fn search(&mut self, filter: Filter) -> Option<u64> {
        let (class, key) = (filter.class(), filter.key());
        self.indexes.retain(|known| !self.messages.is_dwarfed_by(known.index.entries));
        match self.indexes.iter().position(|known| known.class == class) {
            Some(at) => self.indexes[..=at].rotate_right(1),
            None => {
                self.indexes.truncate(MAX_INDEXES - 1);
                self.indexes.insert(0, ClassIndex { class, index: Index::default(), reach: 0 });
            }
        }
        let ClassIndex { index, reach, .. } = &mut self.indexes[0];
        index.oldest(key, &self.messages).or_else(|| {
            self.messages.from(*reach).find_map(|(arrival, (label, _))| {
                index.push(class.key(*label), arrival);
                *reach = arrival + 1;
                (class.key(*label) == key).then_some(arrival)
            })
        })
    }
}
