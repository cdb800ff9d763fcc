//! What the writer watches in the store's files, because SQLite does not.
//!
//! Closing any descriptor of a file drops this process's locks on it. So the database is never opened
//! here, and its index is never closed.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

use super::health::Damage;

/// Allocated past the end of the log, so that what was accepted can be stored when the disk has filled up.
/// It holds the largest submission twice.
const RESERVE: u64 = 32 << 20;
const RESERVE_STEP: u64 = 1 << 20;
/// The log's index takes about this part of the log's size.
const INDEX_SHARE: u64 = 256;
/// With less free space than this, new work is refused.
const LEAST_FREE: u64 = 1 << 20;

/// The database first, and then the log, its index and the witness.
pub(super) fn all(database: &Path) -> [PathBuf; 4] {
    ["db", "db-wal", "db-shm", "db-commits"].map(|extension| database.with_extension(extension))
}

pub(super) struct Files {
    database: PathBuf,
    /// The database's inode and size, when last seen.
    seen: (u64, u64),
    log: File,
    index: &'static File,
    /// Holds the number of the last commit. SQLite takes a damaged or missing log for one that a crash cut
    /// short, and drops the rest of it in silence. This is written after the sync, so it is never ahead.
    witness: File,
    commits: i64,
    /// How much of the log is allocated, unless no reserve is kept.
    reserved: Option<u64>,
}

impl Files {
    pub fn open(database: &Path, commits: i64, with_reserve: bool) -> Result<Self> {
        let [database, log, index, witness] = all(database);
        let witness = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(witness)?;
        let mut bytes = [0; 8];
        let missing =
            witness.read_exact_at(&mut bytes, 0).map_or(0, |()| i64::from_le_bytes(bytes) - commits);
        ensure!(missing <= 0, Damage::new(format!("its last {missing} commits are missing")));
        // Takes its block while there may be one.
        let _ = witness.write_all_at(&commits.to_le_bytes(), 0);
        let open = |path| OpenOptions::new().write(true).open(path);
        let (log, index) = (open(log)?, open(index)?);
        let reserved = log.metadata()?.blocks() * 512;
        // SQLite has just emptied the index.
        if with_reserve {
            let _ = fallocate(&index, FallocateFlags::KEEP_SIZE, 0, reserved / INDEX_SHARE);
        }
        Ok(Self {
            seen: database.metadata().map(|found| (found.ino(), found.len()))?,
            database,
            log,
            index: Box::leak(index.into()),
            witness,
            commits,
            reserved: with_reserve.then_some(reserved),
        })
    }

    /// SQLite would go on committing to files that no restart will find.
    pub fn check(&mut self) -> Result<()> {
        let found = self.database.metadata().ok().filter(|found| found.ino() == self.seen.0);
        let Some(found) = found else { bail!(Damage::new("the file has been removed or replaced")) };
        ensure!(found.len() >= self.seen.1, Damage::new("the file has been truncated"));
        ensure!(self.log.metadata()?.nlink() > 0, Damage::new("its log has been removed"));
        self.seen.1 = found.len();
        Ok(())
    }

    pub fn next_commit(&self) -> i64 {
        self.commits + 1
    }

    pub fn committed(&mut self) {
        self.commits += 1;
        let _ = self.witness.write_all_at(&self.commits.to_le_bytes(), 0);
    }

    fn free(&self) -> Result<u64> {
        let disk = fstatvfs(&self.log)?;
        // A file system without a size says that it has no blocks.
        Ok(if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) })
    }

    pub fn is_disk_full(&self) -> bool {
        self.free().is_ok_and(|free| free < LEAST_FREE)
    }

    /// Tops up the reserve behind the bytes of the log that are in use, and fails if the disk is full.
    pub fn ensure_room(&mut self, in_use: u64) -> Result<()> {
        let wanted = (in_use + RESERVE).next_multiple_of(RESERVE_STEP);
        let allocate = |file, size| fallocate(file, FallocateFlags::KEEP_SIZE, 0, size);
        let lacking = self.reserved.map_or(0, |reserved| wanted.saturating_sub(reserved));
        // An allocation that fails may keep what it got.
        if lacking > 0 && lacking <= self.free()? {
            match allocate(self.index, wanted / INDEX_SHARE).and_then(|()| allocate(&self.log, wanted)) {
                Ok(()) => self.reserved = Some(wanted),
                Err(Errno::NOSPC | Errno::DQUOT) => {}
                Err(_) => self.reserved = None,
            }
        }
        ensure!(
            !self.is_disk_full() && self.reserved.is_none_or(|reserved| reserved >= wanted),
            "the disk that holds {} is full; make room there, and new work is taken again",
            self.database.display()
        );
        Ok(())
    }
}
