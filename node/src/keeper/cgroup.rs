//! A cgroup for each job, below the agent's own, in the version 2 hierarchy.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use fairing_messages::JobId;
use rustix::fs::{Access, AtFlags, Mode, OFlags};
use rustix::io::Errno;

/// Where a keeper's cgroups would go, if this host has the hierarchy at all.
pub fn locate(name: &str) -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(memberships.lines().find_map(|line| line.strip_prefix("0::"))?);
    fs::read_to_string("/proc/self/mountinfo").ok()?.lines().find_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let [_, _, _, root, mount_point, ..] = mount.split(' ').collect::<Vec<_>>()[..] else { return None };
        let path = Path::new(mount_point).join(own.strip_prefix(root).ok()?);
        // A mount can be listed and yet be hidden by a later one.
        (file_system.starts_with("cgroup2 ") && path.join("cgroup.procs").exists()).then(|| path.join(name))
    })
}

pub struct Cgroups {
    path: PathBuf,
    root: OwnedFd,
    arrays: HashMap<JobId, Array>,
    lanes_made: u64,
}

/// Making and removing a cgroup costs a sixth of what a short task does. So a task of an array that
/// has left its cgroup empty passes it on to the next, for as long as any of them is running here.
#[derive(Default)]
struct Array {
    running: usize,
    vacant: Vec<PathBuf>,
}

impl Cgroups {
    /// Fails where this user may not move processes, or the kernel cannot kill a cgroup.
    pub fn create(path: &Path) -> io::Result<Self> {
        rustix::fs::access(path.with_file_name("cgroup.procs"), Access::WRITE_OK)?;
        fs::create_dir(path)?;
        rustix::fs::access(path.join("cgroup.kill"), Access::WRITE_OK)?;
        Ok(Self {
            path: path.into(),
            root: fs::File::open(path)?.into(),
            arrays: HashMap::new(),
            lanes_made: 0,
        })
    }

    /// Names a cgroup that a task of this array has to itself until [`Self::vacate`].
    pub fn occupy(&mut self, job: JobId) -> PathBuf {
        let array = self.arrays.entry(job).or_default();
        array.running += 1;
        array.vacant.pop().unwrap_or_else(|| {
            self.lanes_made += 1;
            format!("job-{job}.lane-{}", self.lanes_made).into()
        })
    }

    /// Like [`Self::destroy`]. Only a cgroup that has needed no killing, and has none below it, is kept.
    pub fn vacate(&mut self, job: JobId, name: &Path, may_keep: bool) -> bool {
        let keep = may_keep && self.is_empty(name);
        if !keep && !self.destroy(name) {
            return false;
        }
        let array = self.arrays.entry(job).or_default();
        array.vacant.extend(keep.then(|| name.into()));
        array.running -= 1;
        if array.running == 0 {
            self.arrays
                .remove(&job)
                .iter()
                .flat_map(|array| &array.vacant)
                .for_each(|name| _ = self.destroy(name));
        }
        true
    }

    fn is_empty(&self, name: &Path) -> bool {
        let (mut events, flags) = ([0; 64], OFlags::RDONLY | OFlags::CLOEXEC);
        let read = rustix::fs::openat(&self.root, name.join("cgroup.events"), flags, Mode::empty())
            .and_then(|file| rustix::io::read(file, &mut events));
        read.is_ok() && events.starts_with(b"populated 0\nfrozen 0\n")
    }

    /// Makes the cgroup, unless it is there.
    pub fn make(&self, name: &Path) -> io::Result<OwnedFd> {
        let open = || {
            rustix::fs::openat(
                &self.root,
                name,
                OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
            )
        };
        Ok(open().or_else(|_| {
            rustix::fs::mkdirat(&self.root, name, Mode::from_raw_mode(0o755)).and_then(|()| open())
        })?)
    }

    /// Says whether the cgroup is gone, which it can be only if it was empty.
    pub fn remove(&self, name: &Path) -> bool {
        matches!(rustix::fs::unlinkat(&self.root, name, AtFlags::REMOVEDIR), Ok(()) | Err(Errno::NOENT))
    }

    pub fn destroy(&self, name: &Path) -> bool {
        self.remove(name) || destroy(&self.path.join(name))
    }
}

/// Kills all that is in the cgroup and below it. Says whether it is gone; if not, ask again shortly.
pub fn destroy(path: &Path) -> bool {
    let _ = fs::write(path.join("cgroup.kill"), "1");
    remove_tree(path)
}

fn remove_tree(path: &Path) -> bool {
    let below = fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    below.for_each(|entry| _ = remove_tree(&entry.path()));
    fs::remove_dir(path).is_ok() || !path.exists()
}
