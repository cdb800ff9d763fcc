//! The shared memory that MPI libraries remove only when they are finalized, and so leave when they are killed.
//!
//! MPICH cannot be told where to put it, and its names do not tell the job. But ranks keep a segment mapped
//! for as long as they need it, so one that no process uses is nobody's.

use std::fs::{self, DirEntry, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use super::folders::SHARED_MEMORY;
use crate::sys::file_leases::is_sole_user;
use crate::sys::processes::entries;

/// MPICH's, Open MPI 4's and Open MPI 5's.
const NAMES: [&str; 6] =
    ["mpich_shm_", "mpich_vci_", "mpich_shar_tmp", "mpich_s_shar_tmp", "vader_segment.", "sm_segment."];

pub fn remove_abandoned(owner: u32) {
    let is_segment = |entry: &DirEntry| {
        NAMES.iter().any(|name| entry.file_name().as_encoded_bytes().starts_with(name.as_bytes()))
    };
    // An empty one may be in the making.
    let is_owners = |entry: &DirEntry| {
        entry.metadata().is_ok_and(|found| found.is_file() && found.uid() == owner && found.len() > 0)
    };
    for path in entries(SHARED_MEMORY).filter(is_segment).filter(is_owners).map(|entry| entry.path()) {
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&path);
        if file.as_ref().is_ok_and(is_sole_user) {
            let _ = fs::remove_file(path);
        }
    }
}
