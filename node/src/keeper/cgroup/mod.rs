//! Cgroups below the keeper's own. Version 2 tracks a job's processes, and either version limits them.

mod cell;
mod hierarchy;
mod memory;
pub mod scope;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fairing_messages::host::{Enforcer, Tracking};
use rustix::process::Signal;

pub use self::cell::Cell;
pub use self::hierarchy::Roots;
use crate::sys::processes::{Whereabouts, subtree};

pub struct Cgroups {
    roots: Roots,
    pub memory: Enforcer,
    pub cpus: Enforcer,
    processors: u32,
    made: u64,
}

impl Cgroups {
    pub fn create(roots: Roots, processors: u32) -> Self {
        let roots = roots.create();
        let enforcer = |controller, first_version: &Option<PathBuf>, otherwise| match &roots.unified {
            Some(root) if hierarchy::enable(root, controller) => Enforcer::Cgroup2,
            _ if first_version.is_some() => Enforcer::Cgroup1,
            _ => otherwise,
        };
        let memory = enforcer("memory", &roots.memory, Enforcer::Sampling);
        let cpus = enforcer("cpu", &roots.cpu, Enforcer::None);
        Self { roots, memory, cpus, processors, made: 0 }
    }

    pub fn tracking(&self) -> Tracking {
        if self.roots.unified.is_some() { Tracking::Cgroup } else { Tracking::Subreaper }
    }

    /// A cgroup that only tracks, within a job's cell or else beside them all.
    pub fn tracker(&mut self, within: Option<&Cell>, kind: &str) -> io::Result<Option<(PathBuf, File)>> {
        let name = self.name(kind);
        let parent = within.map_or(self.roots.unified.as_deref(), Cell::path);
        let make =
            |path: PathBuf| fs::create_dir(&path).and_then(|()| File::open(&path)).map(|file| (path, file));
        parent.map(|parent| make(parent.join(name))).transpose()
    }

    fn name(&mut self, kind: &str) -> String {
        self.made += 1;
        format!("{kind}.{}", self.made)
    }
}

/// Kills all that is in the cgroup and below it.
pub fn kill(path: &Path) {
    let by_kernel =
        File::options().write(true).open(path.join("cgroup.kill")).and_then(|file| file.write_at(b"1", 0));
    if by_kernel.is_err() {
        let members = Whereabouts::Cgroup(path.into()).list();
        members.into_iter().for_each(|pid| _ = rustix::process::kill_process(pid, Signal::KILL));
    }
}

/// Kills what it must to remove the cgroup. Says whether it is gone; if not, ask again shortly.
pub fn destroy(path: &Path) -> bool {
    let remove = |path: &Path| fs::remove_dir(path).is_ok() || !path.exists();
    remove(path) || {
        kill(path);
        subtree(path).iter().rev().fold(false, |_, cgroup| remove(cgroup))
    }
}

/// Reads the beginning of a file that is kept open, for a fraction of what opening it costs.
fn peek<T>(file: &File, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut text = [0; 128];
    let length = file.read_at(&mut text, 0).ok()?;
    parse(str::from_utf8(&text[..length]).ok()?)
}

/// Unlike `fs::write`, it says that a file which this kernel lacks is not found.
fn set(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    File::options().write(true).open(cgroup.join(file))?.write_all_at(value.to_string().as_bytes(), 0)
}
