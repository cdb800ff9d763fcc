//! A byte stream from one process to another, in memory that both have mapped.
//!
//! The ring holds records: a length, the bytes, and padding up to a cache line. The reader watches
//! the length at its own position, so a small message costs one cache miss and not two. Before the
//! writer publishes a record it zeroes the length after it, where an earlier lap has left data.

#![expect(unsafe_code)]

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};

/// Small enough to stay in the processors' caches.
const CAPACITY: usize = 256 << 10;
/// The reader copies one record out while the writer copies the next in.
const MAX_RECORD: usize = 32 << 10;
const LINE: usize = 64;
const LENGTH: usize = size_of::<u64>();

/// Processors fetch lines in pairs.
#[repr(align(128))]
struct Apart<T>(T);

#[repr(C)]
struct Control {
    /// How far the reader has come.
    consumed: Apart<AtomicUsize>,
    reader_sleeps: Apart<AtomicBool>,
    writer_sleeps: Apart<AtomicBool>,
}

const RING_SIZE: usize = size_of::<Control>() + CAPACITY;

/// Two rings: one to write to and one to read from.
pub struct Rings {
    mapping: NonNull<u8>,
    /// Which of the two this side writes to.
    side: usize,
    written: usize,
    zeroed_ahead: usize,
    /// The writer's last sight of `consumed`.
    reader_was_at: usize,
    read: usize,
    /// How much of the record at `read` has been taken.
    taken: usize,
}

/// The memory for a new pair of rings. Its size is sealed, so neither side can make the other fault.
pub fn allocate() -> io::Result<OwnedFd> {
    let memory = rustix::fs::memfd_create("fairing-link", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::ftruncate(&memory, 2 * RING_SIZE as u64)?;
    rustix::fs::fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(memory)
}

impl Rings {
    pub fn map(memory: impl AsFd, is_maker: bool) -> io::Result<Self> {
        if rustix::fs::fstat(&memory)?.st_size != 2 * RING_SIZE as i64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let mapping = unsafe {
            rustix::mm::mmap(
                ptr::null_mut(),
                2 * RING_SIZE,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
                memory,
                0,
            )
        }?;
        let mapping = NonNull::new(mapping.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self {
            mapping,
            side: usize::from(is_maker),
            written: 0,
            zeroed_ahead: 0,
            reader_was_at: 0,
            read: 0,
            taken: 0,
        })
    }

    #[inline]
    fn control(&self, ring: usize) -> &Control {
        // SAFETY: each ring begins with its control block, suitably aligned, and that is all atomics.
        unsafe { self.mapping.add(ring * RING_SIZE).cast().as_ref() }
    }

    #[inline]
    fn at(&self, ring: usize, position: usize) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(ring * RING_SIZE + size_of::<Control>() + position % CAPACITY)
    }

    #[inline]
    fn length(&self, ring: usize, position: usize) -> &AtomicU64 {
        // SAFETY: records begin on a line within the ring. While one side may be looking at a length,
        // the other touches it only through this atomic.
        unsafe { AtomicU64::from_ptr(self.at(ring, position).cast()) }
    }

    /// The most that the next record can hold. One line stays free, for the zero after it.
    #[inline]
    fn room(&self) -> usize {
        let free = (CAPACITY - LINE).saturating_sub(self.written.wrapping_sub(self.reader_was_at));
        free.min(CAPACITY - self.written % CAPACITY).min(MAX_RECORD).saturating_sub(LENGTH)
    }

    /// Returns how much it took.
    #[inline]
    pub fn write(&mut self, slices: &[IoSlice<'_>]) -> usize {
        let wanted: usize = slices.iter().map(|slice| slice.len()).sum();
        let (mut slices, mut rest, mut left) = (slices.iter(), &[][..], wanted);
        while left > 0 {
            if self.room() < left.min(MAX_RECORD - LENGTH) {
                self.reader_was_at = self.control(self.side).consumed.0.load(Acquire) & !(LINE - 1);
            }
            let (len, mut copied) = (self.room().min(left), 0);
            if len == 0 {
                break;
            }
            let next = self.written + (LENGTH + len).next_multiple_of(LINE);
            if next != self.zeroed_ahead {
                self.length(self.side, next).store(0, Relaxed);
            }
            while copied < len {
                if rest.is_empty() {
                    rest = slices.next().map_or(&[], |slice| slice);
                }
                let (part, after) = rest.split_at(rest.len().min(len - copied));
                // SAFETY: `room` keeps the record within the ring, and clear of all that is unread.
                unsafe {
                    ptr::copy_nonoverlapping(
                        part.as_ptr(),
                        self.at(self.side, self.written).add(LENGTH + copied),
                        part.len(),
                    )
                };
                (rest, copied) = (after, copied + part.len());
            }
            self.length(self.side, self.written).store(len as u64, Release);
            (self.written, left) = (next, left - len);
        }
        // Done now, this is a cache miss that the next short message need not wait for.
        if wanted < LINE && self.room() > 0 {
            self.zeroed_ahead = self.written + LINE;
            self.length(self.side, self.zeroed_ahead).store(0, Relaxed);
        }
        wanted - left
    }

    /// Returns how much it gave, and whether that has made room for the writer.
    #[inline]
    pub fn read(&mut self, into: &mut [u8]) -> io::Result<(usize, bool)> {
        let (ring, began_at, mut filled) = (1 - self.side, self.read, 0);
        while filled < into.len() {
            let len = self.length(ring, self.read).load(Acquire) as usize;
            if len == 0 {
                break;
            } else if len <= self.taken || len > CAPACITY - self.read % CAPACITY - LENGTH {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let count = (len - self.taken).min(into.len() - filled);
            // SAFETY: the check above keeps the record within the ring, whatever the other side wrote.
            unsafe {
                ptr::copy_nonoverlapping(
                    self.at(ring, self.read).add(LENGTH + self.taken),
                    into[filled..].as_mut_ptr(),
                    count,
                )
            };
            (filled, self.taken) = (filled + count, self.taken + count);
            if self.taken == len {
                let before = self.read;
                (self.read, self.taken) = (before + (LENGTH + len).next_multiple_of(LINE), 0);
                // The writer needs to know only now and then, and each time costs it a cache miss.
                if before / MAX_RECORD != self.read / MAX_RECORD {
                    self.control(ring).consumed.0.store(self.read, Release);
                }
                // A message that has come alone is not held up by a look at the line after it.
                if len < LINE {
                    break;
                }
            }
        }
        Ok((filled, began_at / MAX_RECORD != self.read / MAX_RECORD))
    }

    /// Declares that this side sleeps until it can read or write. Says whether it can already.
    pub fn prepare_to_sleep(&mut self, read: bool, write: bool) -> bool {
        self.control(1 - self.side).reader_sleeps.0.store(read, Relaxed);
        self.control(self.side).writer_sleeps.0.store(write, Relaxed);
        fence(SeqCst);
        self.reader_was_at = self.control(self.side).consumed.0.load(Acquire) & !(LINE - 1);
        read && self.length(1 - self.side, self.read).load(Relaxed) != 0 || write && self.room() > 0
    }

    /// After a write, or a read that made room: whether the other side must be woken. It is so only once.
    #[inline]
    pub fn must_wake(&self, after_write: bool) -> bool {
        let sleeps = if after_write {
            &self.control(self.side).reader_sleeps
        } else {
            &self.control(1 - self.side).writer_sleeps
        };
        fence(SeqCst);
        sleeps.0.load(Relaxed) && sleeps.0.swap(false, Relaxed)
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrowed `self`.
        let _ = unsafe { rustix::mm::munmap(self.mapping.as_ptr().cast(), 2 * RING_SIZE) };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn bytes_come_out_as_they_went_in(moves in prop::collection::vec(prop_oneof![(1usize..200, 1usize..200), (1usize..300_000, 1usize..300_000)], 0..60)) {
            let memory = allocate().unwrap();
            let (mut writer, mut reader) = (Rings::map(&memory, true).unwrap(), Rings::map(&memory, false).unwrap());
            let (mut sent, mut received) = (Vec::<u8>::new(), Vec::<u8>::new());
            let mut read = |size| {
                let mut into = vec![0; size];
                let (count, _) = reader.read(&mut into).unwrap();
                received.extend(&into[..count]);
                count
            };
            for (to_write, to_read) in moves {
                let bytes: Vec<u8> = (sent.len()..).take(to_write).map(|at| (at % 251) as u8).collect();
                let (front, back) = bytes.split_at(to_write / 3);
                let count = writer.write(&[IoSlice::new(front), IoSlice::new(back)]);
                sent.extend(&bytes[..count]);
                prop_assert!(read(to_read) > 0, "neither side could move");
            }
            while read(4096) > 0 {}
            prop_assert!(sent == received);
        }
    }
}
