//! The unsent bytes of one lane.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

use super::{Completion, LinkError};

/// Smaller buffers are copied, which costs less than a slice of their own in the write.
const COPY_BELOW: usize = 2048;
/// An idle link keeps no more memory than this.
const KEPT_CAPACITY: usize = 256 << 10;

enum Mark {
    Shared(Bytes),
    Done(Completion),
}

/// Small pieces lie end to end in `copied`. Each mark stands between two of its bytes.
#[derive(Default)]
pub(super) struct Queue {
    copied: Vec<u8>,
    /// How much of `copied` is written.
    cursor: usize,
    marks: VecDeque<(usize, Mark)>,
    len: usize,
}

/// Mostly it is all of them, which needs no move.
#[inline]
pub(super) fn drop_front(bytes: &mut Vec<u8>, count: usize) {
    if count == bytes.len() { bytes.clear() } else { drop(bytes.drain(..count)) }
}

impl Queue {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Inlined, so that pieces of a known size become single stores.
    #[inline(always)]
    pub fn copy_all<const N: usize>(&mut self, pieces: [&[u8]; N]) {
        for piece in pieces {
            self.copied.extend_from_slice(piece);
            self.len += piece.len();
        }
    }

    /// The first `limit` bytes, if nothing but small pieces is queued.
    #[inline]
    pub fn contiguous(&self, limit: usize) -> Option<&[u8]> {
        self.copied[self.cursor..].get(..limit).filter(|_| self.marks.is_empty())
    }

    /// Says whether it kept a reference.
    pub fn share(&mut self, bytes: &Bytes) -> bool {
        if bytes.len() < COPY_BELOW {
            self.copy_all([bytes]);
            return false;
        }
        self.len += bytes.len();
        self.marks.push_back((self.copied.len(), Mark::Shared(bytes.clone())));
        true
    }

    /// Holds the completion until all that is queued now has been written.
    pub fn hold(&mut self, completion: Completion) {
        if self.len > 0 {
            self.marks.push_back((self.copied.len(), Mark::Done(completion)));
        }
    }

    /// Points `slices` at the first `limit` bytes, or as many as they reach. Returns the slices used.
    #[inline]
    pub fn gather<'a>(&'a self, mut limit: usize, slices: &mut [IoSlice<'a>]) -> usize {
        let (mut used, mut cursor) = (0, self.cursor);
        let mut add = |bytes: &'a [u8]| {
            let bytes = &bytes[..bytes.len().min(limit)];
            if !bytes.is_empty() && used < slices.len() {
                slices[used] = IoSlice::new(bytes);
                used += 1;
                limit -= bytes.len();
            }
            limit > 0 && used < slices.len()
        };
        for (at, mark) in &self.marks {
            if let Mark::Shared(shared) = mark {
                let before = &self.copied[std::mem::replace(&mut cursor, *at)..*at];
                if !(add(before) && add(shared)) {
                    break;
                }
            }
        }
        add(&self.copied[cursor..]);
        used
    }

    /// Moves the completions that this passes to `passed`.
    #[inline]
    pub fn advance(&mut self, mut written: usize, passed: &mut Vec<Completion>) {
        self.len -= written;
        while let Some((at, mark)) = self.marks.front_mut() {
            let before = written.min(*at - self.cursor);
            self.cursor += before;
            written -= before;
            if self.cursor < *at {
                break;
            }
            if let Mark::Shared(shared) = mark {
                let part = written.min(shared.len());
                shared.advance(part);
                written -= part;
                if !shared.is_empty() {
                    break;
                }
            }
            if let Some((_, Mark::Done(completion))) = self.marks.pop_front() {
                passed.push(completion);
            }
        }
        self.cursor += written;
        if self.cursor >= self.copied.len() - self.cursor {
            self.compact();
        }
    }

    #[inline]
    fn compact(&mut self) {
        drop_front(&mut self.copied, self.cursor);
        self.marks.iter_mut().for_each(|(at, _)| *at -= self.cursor);
        self.cursor = 0;
        if self.copied.is_empty() {
            self.copied.shrink_to(KEPT_CAPACITY);
        }
    }

    /// Lets go of every buffer, and only then ends the operations.
    pub fn fail(mut self, error: &LinkError) {
        self.marks.retain(|(_, mark)| matches!(mark, Mark::Done(_)));
        for (_, mark) in self.marks {
            if let Mark::Done(completion) = mark {
                completion.fail(error);
            }
        }
    }
}
