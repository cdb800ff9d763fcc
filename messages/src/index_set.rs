use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A set of ranks or array indexes, kept as ranges and written `1-9:2,12,20-30`.
///
/// Sets collected from the same members are equal, so a collected set can serve as a key.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IndexSet {
    /// In order, and no span reaches into the next.
    spans: VecDeque<Span>,
}

/// `first`, `first + stride` and so on, up to and including `last`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Span {
    first: u32,
    last: u32,
    stride: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadIndexSet {
    #[error("{0:?} is not an index, FIRST-LAST or FIRST-LAST:STEP, with indexes up to 4294967295")]
    Syntax(String),
    #[error("the range {0} runs backwards")]
    Backwards(String),
    #[error("ranges that interleave may hold {MAX_EXPANDED} indexes in all")]
    TooManyToMerge,
}

const MAX_EXPANDED: u64 = 1_000_000;

impl Span {
    fn len(self) -> u64 {
        u64::from((self.last - self.first) / self.stride) + 1
    }

    fn iter(self) -> impl Iterator<Item = u32> {
        (self.first..=self.last).step_by(self.stride as usize)
    }

    /// The members above `index`, which is not below the first.
    fn above(self, index: u32) -> Option<Self> {
        (index < self.last).then(|| Self { first: self.member_up_to(index) + self.stride, ..self })
    }

    fn member_up_to(self, index: u32) -> u32 {
        index - (index - self.first) % self.stride
    }

    fn has_no_gaps(self) -> bool {
        self.stride == 1 || self.first == self.last
    }

    fn parse(text: &str) -> Result<Self, BadIndexSet> {
        let quoted = || text.chars().take(40).collect();
        let number = |digits: &str| digits.trim().parse::<u32>().map_err(|_| BadIndexSet::Syntax(quoted()));
        let (range, stride) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (number(first)?, number(last)?, number(stride)?) {
            (_, _, 0) => Err(BadIndexSet::Syntax(quoted())),
            (first, last, _) if last < first => Err(BadIndexSet::Backwards(quoted())),
            (first, last, stride) => Ok(Self { first, last: last - (last - first) % stride, stride }),
        }
    }
}

impl IndexSet {
    pub fn len(&self) -> u64 {
        self.spans.iter().map(|span| span.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.spans.front().map(|span| span.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.spans.back().map(|span| span.last)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.spans.iter().flat_map(|span| span.iter())
    }

    pub fn contains(&self, index: u32) -> bool {
        self.position(index).is_some()
    }

    fn position(&self, index: u32) -> Option<usize> {
        let at = self.spans.partition_point(|span| span.last < index);
        let span = self.spans.get(at)?;
        (index >= span.first && (index - span.first).is_multiple_of(span.stride)).then_some(at)
    }

    /// Says whether `index` was a member.
    pub fn remove(&mut self, index: u32) -> bool {
        let Some(at) = self.position(index) else { return false };
        let Some(span) = self.spans.remove(at) else { return false };
        if index < span.last {
            self.spans.insert(at, Span { first: index + span.stride, ..span });
        }
        if index > span.first {
            self.spans.insert(at, Span { last: index - span.stride, ..span });
        }
        true
    }
}

/// Cuts spans only where they reach into each other, so a long range with a few extras stays short.
fn merge(spans: Vec<Span>) -> Result<IndexSet, BadIndexSet> {
    let mut waiting: BinaryHeap<_> = spans.into_iter().map(Reverse).collect();
    let mut spans = VecDeque::<Span>::new();
    // Each round deals with at least one index.
    for _ in 0..=MAX_EXPANDED {
        let Some(Reverse(mut span)) = waiting.pop() else { return Ok(IndexSet { spans }) };
        match waiting.peek().map(|next| next.0).filter(|next| next.first <= span.last) {
            Some(next) if next.first == span.first => {
                waiting.pop();
                let (fine, coarse) = if span.stride <= next.stride { (span, next) } else { (next, span) };
                let covered = if coarse.stride.is_multiple_of(fine.stride) { fine.last } else { fine.first };
                waiting.extend(coarse.above(covered).into_iter().chain([fine]).map(Reverse));
                continue;
            }
            Some(next) => {
                waiting.extend(span.above(next.first - 1).map(Reverse));
                span.last = span.member_up_to(next.first - 1);
            }
            None => {}
        }
        match spans.back_mut() {
            Some(before) if before.has_no_gaps() && span.has_no_gaps() && before.last + 1 == span.first => {
                (before.last, before.stride) = (span.last, 1)
            }
            _ => spans.push_back(span),
        }
    }
    Err(BadIndexSet::TooManyToMerge)
}

impl From<Range<u32>> for IndexSet {
    fn from(range: Range<u32>) -> Self {
        let span = (!range.is_empty()).then(|| Span { first: range.start, last: range.end - 1, stride: 1 });
        Self { spans: span.into_iter().collect() }
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        let mut indexes: Vec<u32> = indexes.into_iter().collect();
        indexes.sort_unstable();
        indexes.dedup();
        let runs = indexes.chunk_by(|before, after| after - before == 1);
        Self { spans: runs.map(|run| Span { first: run[0], last: run[run.len() - 1], stride: 1 }).collect() }
    }
}

impl FromStr for IndexSet {
    type Err = BadIndexSet;

    fn from_str(text: &str) -> Result<Self, BadIndexSet> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let mut spans = text.split(',').map(Span::parse).collect::<Result<Vec<_>, _>>()?;
        spans.sort_unstable();
        if are_in_order(&spans) { Ok(Self { spans: spans.into() }) } else { merge(spans) }
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, &Span { first, last, stride }) in self.spans.iter().enumerate() {
            write!(f, "{}{first}", if at == 0 { "" } else { "," })?;
            match (last > first, stride) {
                (false, _) => {}
                (true, 1) => write!(f, "-{last}")?,
                (true, _) => write!(f, "-{last}:{stride}")?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

/// Text in JSON. On the wire the spans go as they are, since every fence frame names its ranks.
impl Serialize for IndexSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.spans.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for IndexSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return String::deserialize(deserializer)?.parse().map_err(de::Error::custom);
        }
        let spans = Vec::<Span>::deserialize(deserializer)?;
        let is_sound = |span: &Span| {
            span.stride > 0
                && span.last.checked_sub(span.first).is_some_and(|reach| reach.is_multiple_of(span.stride))
        };
        let valid = spans.iter().all(is_sound) && are_in_order(&spans);
        valid
            .then(|| Self { spans: spans.into() })
            .ok_or_else(|| de::Error::custom("ranges that are out of order"))
    }
}

fn are_in_order(spans: &[Span]) -> bool {
    spans.is_sorted_by(|before, after| before.last < after.first)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn text_is_normalised() {
        for (text, normal) in [
            ("7, 1-3", "1-3,7"),
            ("1-10:4", "1-9:4"),
            ("1-5,3-8", "1-8"),
            ("4-4:9", "4"),
            ("1-399999:2,100", "1-99:2,100,101-399999:2"),
            ("0-4294967295,7", "0-4294967295"),
        ] {
            assert_eq!(text.parse::<IndexSet>().unwrap().to_string(), normal);
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["a", "1-", "-1", "1,,2", "1-5:0", "5-1", "4294967296", "0-9999999:2,1-9999999:4"] {
            assert!(text.parse::<IndexSet>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_widest_range_has_a_length() {
        assert_eq!("0-4294967295".parse::<IndexSet>().unwrap().len(), 1 << 32);
    }

    proptest! {
        #[test]
        fn behaves_like_a_plain_set(
            spans in prop::collection::vec((0u32..60, 0u32..20, 1u32..5), 1..5),
            removals in prop::collection::vec(0u32..80, 0..30),
        ) {
            let text: Vec<_> = spans.iter().map(|(first, more, step)| format!("{first}-{}:{step}", first + more)).collect();
            let mut set: IndexSet = text.join(",").parse().unwrap();
            let mut model: BTreeSet<u32> =
                spans.iter().flat_map(|&(first, more, step)| (first..=first + more).step_by(step as usize)).collect();
            for index in removals {
                prop_assert_eq!(set.remove(index), model.remove(&index));
            }
            let reread: IndexSet = set.to_string().parse().unwrap();
            prop_assert!(reread.iter().eq(model.iter().copied()));
            prop_assert_eq!(set.len(), model.len() as u64);
        }
    }
}
