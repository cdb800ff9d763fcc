//! Finding the keeper's own cgroups, and getting leave to put limits on those below them.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::Process;
use rustix::fs::Access;
use rustix::process::{Pid, getpid, getppid};
use serde::{Deserialize, Serialize};

use crate::sys::processes::listed_in;

/// Where the agent and the keeper go, so that the cgroup that was delegated to them holds no process.
const LEAF: &str = "fairing-agent";

/// Where one keeper's cgroups go, in each hierarchy that this host has.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Roots {
    /// Version 2.
    #[serde(rename = "cgroup")]
    pub unified: Option<PathBuf>,
    #[serde(rename = "memory_cgroup")]
    pub memory: Option<PathBuf>,
    #[serde(rename = "cpu_cgroup")]
    pub cpu: Option<PathBuf>,
}

impl Roots {
    pub fn locate(name: &str) -> Self {
        let delegated = |own: PathBuf| if own.ends_with(LEAF) { own.with_file_name("") } else { own };
        Self {
            unified: own_cgroup(None).map(|own| delegated(own).join(name)),
            memory: own_cgroup(Some("memory")).map(|own| own.join(name)),
            cpu: own_cgroup(Some("cpu")).map(|own| own.join(name)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.unified, &self.memory, &self.cpu].into_iter().flatten()
    }

    /// Makes them, and keeps those where this user may move processes.
    pub fn create(self) -> Self {
        let may_write = |file: PathBuf| rustix::fs::access(file, Access::WRITE_OK).is_ok();
        let make = |path: &PathBuf| {
            may_write(path.with_file_name("cgroup.procs")) && fs::create_dir_all(path).is_ok()
        };
        Self {
            unified: self.unified.filter(|path| make(path) && may_write(path.join("cgroup.kill"))),
            memory: self.memory.filter(make),
            cpu: self.cpu.filter(|path| make(path) && path.join("cpu.cfs_quota_us").exists()),
        }
    }
}

pub fn own_cgroup(controller: Option<&str>) -> Option<PathBuf> {
    cgroup_of(&Process::myself().ok()?, controller)
}

/// In the version 1 hierarchy that has this controller, or else in version 2.
pub fn cgroup_of(process: &Process, controller: Option<&str>) -> Option<PathBuf> {
    let membership = process.cgroups().ok()?.0.into_iter().find(|membership| match controller {
        Some(name) => membership.controllers.iter().any(|found| found == name),
        None => membership.hierarchy == 0,
    })?;
    process.mountinfo().ok()?.0.into_iter().find_map(|mount| {
        let is_it = match controller {
            Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            None => mount.fs_type == "cgroup2",
        };
        let path = mount.mount_point.join(Path::new(&membership.pathname).strip_prefix(&mount.root).ok()?);
        // A mount can be listed and yet be hidden by a later one.
        (is_it && path.join("cgroup.procs").exists()).then_some(path)
    })
}

/// Gives the cgroups below `root` this version 2 controller, and says whether they have it.
pub fn enable(root: &Path, controller: &str) -> bool {
    let Some(delegated) = root.parent() else { return false };
    let has = |cgroup: &Path| {
        let available = fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap_or_default();
        available.split_ascii_whitespace().any(|name| name == controller)
    };
    let hand_down =
        |cgroup: &Path| fs::write(cgroup.join("cgroup.subtree_control"), format!("+{controller}")).is_ok();
    (has(root) || has(delegated) && step_aside(delegated) && hand_down(delegated)) && hand_down(root)
}

/// Such a cgroup must stay able to hold a process. See [`super::scope`].
pub fn is_service(cgroup: &Path) -> bool {
    cgroup.extension().is_some_and(|kind| kind == "service")
}

/// Only the top cgroup may both hold processes and hand down controllers. Says whether this one now may.
fn step_aside(cgroup: &Path) -> bool {
    let members = || listed_in(cgroup.join("cgroup.procs"));
    if !cgroup.join("cgroup.type").exists() || members().is_empty() {
        return true;
    }
    let agent = getppid().map(Pid::as_raw_pid);
    let is_ours = |pid: &Pid| {
        let parent = Process::new(pid.as_raw_pid()).and_then(|process| process.stat()).map(|stat| stat.ppid);
        *pid == getpid()
            || Some(pid.as_raw_pid()) == agent
            || parent.ok().is_none_or(|parent| Some(parent) == agent)
    };
    let leaf = cgroup.join(LEAF);
    if is_service(cgroup) || !members().iter().all(is_ours) || fs::create_dir_all(&leaf).is_err() {
        return false;
    }
    // A second round is for a helper that the agent started during the first.
    for _ in 0..2 {
        members().iter().for_each(|pid| _ = fs::write(leaf.join("cgroup.procs"), pid.to_string()));
    }
    members().is_empty()
}
