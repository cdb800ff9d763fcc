//! The private folders that jobs are given. Every name begins with a stem that the keeper has noted for
//! its successor, and ends at random, so that no other user can have taken it first.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use super::segments;
use crate::sys::processes::entries;
use crate::sys::removal::remove_tree;

pub const SHARED_MEMORY: &str = "/dev/shm";
/// Twice the longest tick of the kernel's clock for files.
const CLOCK_GRAIN: Duration = Duration::from_millis(20);

/// Its name is short, since programs put sockets in such folders, and a socket's path holds only 107 bytes.
pub fn make(stem: &Path, owner: u32) -> io::Result<PathBuf> {
    let path = stem.with_added_extension(format!("{:010x}", u64::from_le_bytes(crate::random()) >> 24));
    DirBuilder::new().mode(0o700).create(&path)?;
    std::os::unix::fs::lchown(&path, Some(owner), None).inspect_err(|_| _ = fs::remove_dir(&path))?;
    Ok(path)
}

pub fn remove(path: &Path) {
    if let Err(error) = remove_tree(path) {
        let _ = writeln!(io::stderr(), "cannot remove {}: {error}", path.display());
    }
}

/// With what their owners' MPI libraries have left.
pub fn remove_all(stems: &[PathBuf]) {
    let mut owners = BTreeSet::new();
    for (parent, stem) in stems.iter().filter_map(|stem| stem.parent().zip(stem.file_name())) {
        let found = entries(parent)
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(stem.as_encoded_bytes()));
        for entry in found {
            owners.extend(entry.metadata().map(|folder| folder.uid()));
            remove(&entry.path());
        }
    }
    owners.into_iter().for_each(segments::remove_abandoned);
}

/// An attempt's `TMPDIR`. The first launch that needs it makes it, on that launch's thread.
pub struct Temporary {
    stem: PathBuf,
    owner: u32,
    folder: Mutex<Option<Folder>>,
}

impl Temporary {
    pub fn new(stem: PathBuf, owner: u32, handed_on: Option<Folder>) -> Self {
        Self { stem, owner, folder: Mutex::new(handed_on) }
    }

    /// The folder that it is in.
    pub fn scratch(&self) -> &Path {
        self.stem.parent().unwrap_or(&self.stem)
    }

    pub fn path(&self) -> io::Result<PathBuf> {
        let mut folder = self.folder.lock().unwrap_or_else(PoisonError::into_inner);
        match &*folder {
            Some(folder) => Ok(folder.path.clone()),
            None => Ok(folder
                .insert(Folder { path: make(&self.stem, self.owner)?, as_new_at: None })
                .path
                .clone()),
        }
    }

    /// For when no launch is left that could need it.
    pub fn take(&self) -> Option<Folder> {
        self.folder.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

pub struct Folder {
    pub path: PathBuf,
    /// Its inode and time of change when it was last found to be as new, which spares the next look.
    as_new_at: Option<(u64, i64, i64)>,
}

impl Folder {
    /// Whether it is still empty, private and its owner's.
    pub fn is_as_new(&mut self, owner: u32) -> bool {
        let Ok(found) = self.path.symlink_metadata() else { return false };
        let stamp = (found.ino(), found.ctime(), found.ctime_nsec());
        if self.as_new_at == Some(stamp) {
            return true;
        }
        // A change that follows another closely, or on a file system that counts seconds, may not show.
        let changed = UNIX_EPOCH + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
        let is_settled = found.ctime_nsec() != 0 && changed.elapsed().is_ok_and(|age| age > CLOCK_GRAIN);
        self.as_new_at = is_settled.then_some(stamp);
        let is_empty = || fs::read_dir(&self.path).is_ok_and(|mut entries| entries.next().is_none());
        found.is_dir() && found.uid() == owner && found.mode() & 0o777 == 0o700 && is_empty()
    }
}
