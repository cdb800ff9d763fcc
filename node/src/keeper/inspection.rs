//! Whether the site's settings can work on this host. This touches its file systems, and so can block.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fairing_messages::job::{LaunchError, LaunchStage};
use fairing_messages::settings::HostSettings;
use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::geteuid;

use super::folders;
use super::launch::unprepared;

/// The agent's own temporary folder, unless that is closed to the users whose jobs it runs.
pub fn usual_scratch() -> PathBuf {
    Some(std::env::temp_dir()).filter(|own| check_scratch(own).is_ok()).unwrap_or_else(|| "/tmp".into())
}

/// `stem` is that of the temporary folders.
pub fn check(settings: &HostSettings, stem: &Path) -> Result<(), LaunchError> {
    for hook in settings.prolog.iter().chain(&settings.epilog).map(|hook| hook.as_path()) {
        let refusal = |error| LaunchError {
            stage: LaunchStage::Hook(None),
            ..unprepared(&hook.to_string_lossy(), &error)
        };
        check_hook(hook).map_err(refusal)?;
    }
    let scratch = stem.parent().unwrap_or(stem);
    let trial = check_scratch(scratch).and_then(|()| folders::make(stem, geteuid().as_raw()));
    trial.map(|folder| folders::remove(&folder)).map_err(|error| in_scratch(scratch, &error))
}

pub fn in_scratch(scratch: &Path, error: &io::Error) -> LaunchError {
    unprepared(&format!("a temporary folder in {}", scratch.display()), error)
}

fn require(holds: bool, otherwise: Errno) -> io::Result<()> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Whoever can change a hook can act as the agent.
pub fn check_hook(path: &Path) -> io::Result<()> {
    require(path.is_absolute(), Errno::INVAL)?;
    let file = path.metadata()?;
    require(file.is_file(), Errno::ACCESS)?;
    rustix::fs::access(path, Access::EXEC_OK)?;
    require([0, geteuid().as_raw()].contains(&file.uid()) && file.mode() & 0o002 == 0, Errno::PERM)
}

fn check_scratch(path: &Path) -> io::Result<()> {
    require(path.is_absolute(), Errno::INVAL)?;
    // Without the sticky bit, one user could put a folder of theirs in the place of another's.
    require(path.metadata()?.mode() & 0o1002 != 0o002, Errno::PERM)?;
    let is_open = |folder: &Path| folder.metadata().is_ok_and(|folder| folder.mode() & 0o001 != 0);
    require(!geteuid().is_root() || path.canonicalize()?.ancestors().all(is_open), Errno::ACCESS)
}

/// Whether a look at a folder there is sure to return.
pub fn is_local(path: &Path) -> bool {
    const ZFS: libc::c_long = 0x2fc1_2fc1;
    let local = [
        libc::TMPFS_MAGIC,
        libc::EXT4_SUPER_MAGIC,
        libc::XFS_SUPER_MAGIC,
        libc::BTRFS_SUPER_MAGIC,
        libc::OVERLAYFS_SUPER_MAGIC,
        ZFS,
    ];
    rustix::fs::statfs(path).is_ok_and(|system| local.contains(&system.f_type))
}
