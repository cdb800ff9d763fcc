//! Removing a tree that a user has made. The standard library would overflow its stack on a deep one,
//! give up on a read-only one, and go on into other file systems.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, fstat, openat, renameat, unlinkat};
use rustix::io::{Errno, Result};

/// A folder at this depth is moved to the top and removed from there, which bounds stack and descriptors.
const DEEPEST: u32 = 32;

/// Follows no symbolic link at the end of the path or below it.
pub fn remove_tree(path: &Path) -> Result<()> {
    let name = super::spawn::c_string(path.as_os_str().as_encoded_bytes());
    loop {
        match unlinkat(CWD, &name, AtFlags::REMOVEDIR) {
            Ok(()) | Err(Errno::NOENT) => return Ok(()),
            Err(Errno::NOTDIR) => return unlinkat(CWD, &name, AtFlags::empty()),
            Err(error @ (Errno::NOTEMPTY | Errno::EXIST)) => {
                let top = enter(CWD, &name)?;
                let mut sweep =
                    Sweep { top: top.as_fd(), device: fstat(&top)?.st_dev, has_progressed: false };
                sweep.empty(top.as_fd(), 0);
                if !sweep.has_progressed {
                    return unlinkat(CWD, &name, AtFlags::REMOVEDIR).or(Err(error));
                }
            }
            Err(error) => return Err(error),
        }
    }
}

fn enter(parent: BorrowedFd<'_>, name: &CStr) -> Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let handle = openat(parent, name, flags | OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())?;
    if !rustix::process::geteuid().is_root() {
        let _ = rustix::fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), Mode::RWXU);
    }
    openat(handle, c".", flags | OFlags::RDONLY, Mode::empty())
}

struct Sweep<'a> {
    top: BorrowedFd<'a>,
    device: u64,
    has_progressed: bool,
}

impl Sweep<'_> {
    fn empty(&mut self, folder: BorrowedFd<'_>, depth: u32) {
        for entry in Dir::read_from(folder).into_iter().flatten().map_while(Result::ok) {
            if ![c".", c".."].contains(&entry.file_name()) {
                self.has_progressed |= self.remove(folder, entry.file_name(), depth).is_ok();
            }
        }
    }

    fn remove(&mut self, parent: BorrowedFd<'_>, name: &CStr, depth: u32) -> Result<()> {
        match unlinkat(parent, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            other => return other,
        }
        let folder = enter(parent, name)?;
        let found = fstat(&folder)?;
        if found.st_dev != self.device {
            return Err(Errno::XDEV);
        }
        if depth == DEEPEST {
            let hoisted =
                CString::new(format!("{:x}", u128::from_le_bytes(crate::random()))).unwrap_or_default();
            return renameat(parent, name, self.top, &hoisted);
        }
        self.empty(folder.as_fd(), depth + 1);
        unlinkat(parent, name, AtFlags::REMOVEDIR)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_deep_tree_goes_and_what_its_links_name_stays() {
        let root = tempfile::tempdir().unwrap();
        let (tree, kept) = (root.path().join("tree"), root.path().join("kept"));
        [&tree, &kept].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        fs::write(kept.join("file"), "").unwrap();
        let mut folder = OwnedFd::from(fs::File::open(&tree).unwrap());
        for _ in 0..5000 {
            rustix::fs::symlinkat(&kept, &folder, "link").unwrap();
            rustix::fs::mkdirat(&folder, "deeper", Mode::RWXU).unwrap();
            rustix::fs::fchmod(&folder, Mode::RUSR | Mode::XUSR).unwrap();
            folder = openat(&folder, "deeper", OFlags::RDONLY, Mode::empty()).unwrap();
        }
        remove_tree(&tree).unwrap();
        symlink(&kept, &tree).unwrap();
        remove_tree(&tree).unwrap();
        assert!(tree.symlink_metadata().is_err() && kept.join("file").exists());
    }
}
