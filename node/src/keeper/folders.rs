//! The private folders that jobs are given. Every name begins with a stem that the keeper has noted for
//! its successor, and ends at random, so that no other user can have taken it first.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{CWD, Mode, OFlags, RawDir, RenameFlags};

use crate::sys::processes::entries;
use crate::sys::removal::remove_tree;

pub const SHARED_MEMORY: &str = "/dev/shm";

/// It is short, since programs put sockets in such folders, and a socket's path holds only 107 bytes.
fn fresh_name(stem: &Path) -> PathBuf {
    stem.with_added_extension(format!("{:010x}", u64::from_le_bytes(crate::random()) >> 24))
}

pub fn make(stem: &Path, owner: u32) -> io::Result<PathBuf> {
    let path = fresh_name(stem);
    DirBuilder::new().mode(0o700).create(&path)?;
    std::os::unix::fs::lchown(&path, Some(owner), None).inspect_err(|_| _ = fs::remove_dir(&path))?;
    Ok(path)
}

pub fn remove(path: &Path) {
    if let Err(error) = remove_tree(path) {
        let _ = writeln!(io::stderr(), "cannot remove {}: {error}", path.display());
    }
}

pub fn remove_all(stems: &[PathBuf]) {
    for (parent, stem) in stems.iter().filter_map(|stem| stem.parent().zip(stem.file_name())) {
        let found = entries(parent)
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(stem.as_encoded_bytes()));
        found.for_each(|entry| remove(&entry.path()));
    }
}

/// An attempt's `TMPDIR`. The first launch that needs it makes it, on that launch's thread.
pub struct Temporary {
    stem: PathBuf,
    owner: u32,
    state: Mutex<State>,
}

enum State {
    Absent,
    /// Left as it was found by an earlier task of the same array. Renaming it costs a fifth of a new one.
    HandedOn(PathBuf),
    Ready(PathBuf),
}

impl Temporary {
    pub fn new(stem: PathBuf, owner: u32, handed_on: Option<PathBuf>) -> Self {
        Self { stem, owner, state: Mutex::new(handed_on.map_or(State::Absent, State::HandedOn)) }
    }

    /// The folder that it is in.
    pub fn scratch(&self) -> &Path {
        self.stem.parent().unwrap_or(&self.stem)
    }

    pub fn path(&self) -> io::Result<PathBuf> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let path = match &*state {
            State::Ready(path) => return Ok(path.clone()),
            State::Absent => make(&self.stem, self.owner)?,
            State::HandedOn(old) => {
                let new = fresh_name(&self.stem);
                let renamed = rustix::fs::renameat_with(CWD, old, CWD, &new, RenameFlags::NOREPLACE);
                renamed.map(|()| new).or_else(|_| (remove(old), make(&self.stem, self.owner)).1)?
            }
        };
        *state = State::Ready(path.clone());
        Ok(path)
    }

    /// For when no launch is left that could need it.
    pub fn take(&self) -> Option<PathBuf> {
        match std::mem::replace(
            &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner),
            State::Absent,
        ) {
            State::Absent => None,
            State::HandedOn(path) | State::Ready(path) => Some(path),
        }
    }
}

/// Whether it is still empty, private and its owner's.
pub fn is_as_new(path: &Path, owner: u32) -> bool {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let Ok(folder) = rustix::fs::open(path, flags, Mode::empty()) else { return false };
    // One that has been large stays slow to read.
    let is_private = |found: rustix::fs::Stat| {
        found.st_uid == owner && found.st_mode & 0o777 == 0o700 && found.st_size <= 4096
    };
    let mut buffer = [MaybeUninit::uninit(); 512];
    let mut listing = RawDir::new(&folder, &mut buffer);
    while let Some(entry) = listing.next() {
        if !entry.is_ok_and(|entry| [c".", c".."].contains(&entry.file_name())) {
            return false;
        }
    }
    rustix::fs::fstat(&folder).is_ok_and(is_private)
}
