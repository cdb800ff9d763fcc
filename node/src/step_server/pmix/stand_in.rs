//! A process that connects to libpmix as a rank that has exited, and leaves again.
//!
//! libpmix reports a fence once every local rank has entered it or has hung up during it. A rank that left
//! before the fence began does neither, so without this the others would wait unseen and for ever.

#![expect(unsafe_code)]

use std::ffi::{CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use super::upcalls::Status;
use crate::sys;

pub const NAME: &str = "fairing-absent";

/// The step server reaps it with the ranks' orphans. One that fails is followed by another.
pub fn start(library: &Path, environment: &[CString]) {
    let variables = environment.iter().filter_map(|entry| {
        let mut parts = entry.to_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        parts.next().zip(parts.next())
    });
    let _ = sys::helper(NAME).arg(library).envs(variables).stdin(Stdio::null()).stderr(Stdio::null()).spawn();
}

pub fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).context("libpmix is not named")?;
    // SAFETY: both symbols have the types that pmix.h gives them, and take null for each pointer.
    // The library is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL)?));
        let init =
            library.get::<unsafe extern "C" fn(*mut c_void, *mut c_void, usize) -> Status>("PMIx_Init")?;
        let finalize = library.get::<unsafe extern "C" fn(*mut c_void, usize) -> Status>("PMIx_Finalize")?;
        ensure!(init(null_mut(), null_mut(), 0) == Status::SUCCESS, "cannot connect");
        finalize(null_mut(), 0);
    }
    Ok(())
}
