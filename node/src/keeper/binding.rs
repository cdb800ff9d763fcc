//! Which processors each slot stands for, and whether they are this keeper's alone to give.

use std::fs::File;

use fairing_messages::keeper::Site;
use nix::fcntl::{FcntlArg, fcntl};

use super::folders::SHARED_MEMORY;
use crate::sys::processors;

#[derive(Default)]
pub struct Binding {
    /// Empty where slots outnumber processors.
    slots: Vec<Vec<u32>>,
    /// Every keeper holds a shared lock on one byte of this folder for each of its processors. That shows
    /// across users and network namespaces, leaves no file, and ends with the keeper.
    claims: Option<File>,
    /// The first and the number of each run of its processors.
    runs: Vec<(u32, u32)>,
}

fn lock(kind: i32, &(first, count): &(u32, u32)) -> libc::flock {
    libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: first.into(),
        l_len: count.into(),
        l_pid: 0,
    }
}

impl Binding {
    pub fn new(site: &Site) -> Self {
        // A private cluster is a guest on its machine.
        if site.private || site.slots == 0 {
            return Self::default();
        }
        let cores = processors::cores();
        let mut threads = cores.concat();
        let slots = match site.slots as usize {
            slots if slots <= cores.len() => cores,
            slots if slots <= threads.len() => threads.iter().map(|&thread| vec![thread]).collect(),
            _ => Vec::new(),
        };
        threads.sort_unstable();
        let runs: Vec<_> =
            threads.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run.len() as u32)).collect();
        let claim = |file: &File| {
            runs.iter().all(|run| fcntl(file, FcntlArg::F_OFD_SETLK(&lock(libc::F_RDLCK, run))).is_ok())
        };
        Self { slots, claims: File::open(SHARED_MEMORY).ok().filter(claim), runs }
    }

    pub fn is_possible(&self) -> bool {
        let is_alone = |file: &File| {
            self.runs.iter().all(|run| {
                let mut rival = lock(libc::F_WRLCK, run);
                fcntl(file, FcntlArg::F_OFD_GETLK(&mut rival)).is_ok() && rival.l_type == libc::F_UNLCK as i16
            })
        };
        !self.slots.is_empty() && self.claims.as_ref().is_some_and(is_alone)
    }

    pub fn processors(&self, slots: &[u32]) -> Vec<u32> {
        slots.iter().filter_map(|&slot| self.slots.get(slot as usize)).flatten().copied().collect()
    }
}
