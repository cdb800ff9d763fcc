//! The two containers that both queues are made of.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::Label;

/// Leftovers are cleared once they outnumber the live items by this much, which keeps it amortised.
const SLACK: usize = 64;

/// Items in the order of their numbers. One that is taken from the middle leaves a gap for a while.
pub(super) struct Lineup<T> {
    /// The first is never a gap.
    slots: VecDeque<(u64, Option<T>)>,
    live: usize,
}

impl<T> Default for Lineup<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), live: 0 }
    }
}

impl<T> Lineup<T> {
    pub fn len(&self) -> usize {
        self.live
    }

    /// Whether an index with this many entries is mostly leftovers.
    pub fn is_dwarfed_by(&self, entries: usize) -> bool {
        entries > 2 * self.live + SLACK
    }

    /// `number` is higher than any before.
    #[inline(always)]
    pub fn push(&mut self, number: u64, item: T) {
        self.slots.push_back((number, Some(item)));
        self.live += 1;
    }

    pub fn insert(&mut self, number: u64, item: T) {
        match self.position(number) {
            Ok(at) => self.slots[at].1 = Some(item),
            Err(at) => self.slots.insert(at, (number, Some(item))),
        }
        self.live += 1;
    }

    #[inline(always)]
    pub fn first(&self) -> Option<(u64, &T)> {
        self.slots.front().and_then(|(number, item)| Some((*number, item.as_ref()?)))
    }

    #[inline(always)]
    pub fn get(&self, number: u64) -> Option<&T> {
        self.slots[self.position(number).ok()?].1.as_ref()
    }

    #[inline(always)]
    pub fn remove(&mut self, number: u64) -> Option<T> {
        let item = match self.position(number).ok()? {
            0 => self.slots.pop_front()?.1,
            at => self.slots[at].1.take(),
        }?;
        self.live -= 1;
        while self.slots.pop_front_if(|(_, item)| item.is_none()).is_some() {}
        if self.is_dwarfed_by(self.slots.len()) {
            self.slots.retain(|(_, item)| item.is_some());
        }
        Some(item)
    }

    pub fn from(&self, number: u64) -> impl Iterator<Item = (u64, &T)> {
        let start = self.position(number).unwrap_or_else(|at| at);
        self.slots.range(start..).filter_map(|(number, item)| Some((*number, item.as_ref()?)))
    }

    /// Numbers mostly run without a break, so the distance from the first is a good guess.
    #[inline(always)]
    fn position(&self, number: u64) -> Result<usize, usize> {
        let guess = number.wrapping_sub(self.slots.front().map_or(0, |(first, _)| *first)) as usize;
        match self.slots.get(guess) {
            Some((found, _)) if *found == number => Ok(guess),
            _ => self.slots.binary_search_by_key(&number, |(number, _)| *number),
        }
    }
}

/// For each key, the numbers of its items, oldest first. Taken items are dropped when they are met.
#[derive(Default)]
pub(super) struct Index {
    /// The first apart, so that a key with one item needs no allocation.
    chains: HashMap<Label, (u64, VecDeque<u64>)>,
    pub entries: usize,
}

impl Index {
    pub fn push(&mut self, key: Label, number: u64) {
        self.entries += 1;
        self.chains
            .entry(key)
            .and_modify(|(_, rest)| rest.push_back(number))
            .or_insert((number, VecDeque::new()));
    }

    pub fn oldest<T>(&mut self, key: Label, lineup: &Lineup<T>) -> Option<u64> {
        let Entry::Occupied(mut chain) = self.chains.entry(key) else { return None };
        let (first, rest) = chain.get_mut();
        while lineup.get(*first).is_none() {
            self.entries -= 1;
            let Some(next) = rest.pop_front() else {
                chain.remove();
                return None;
            };
            *first = next;
        }
        Some(*first)
    }
}
