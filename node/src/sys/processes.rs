//! Finding a job's processes, and what they have used so far.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fairing_messages::job::Usage;
use procfs::process::Process;
use rustix::process::Pid;

pub enum Whereabouts {
    /// In this cgroup, or one below it.
    Cgroup(PathBuf),
    /// These, and all that descend from them.
    Below(Vec<Pid>),
}

impl Whereabouts {
    /// Acts once on each process but the spared, and on those that are forked meanwhile.
    pub fn visit(&self, spared: Vec<Pid>, act: impl Fn(Pid) -> bool) {
        const MOST_ROUNDS: usize = 16;
        let mut seen: HashSet<Pid> = spared.into_iter().collect();
        for _ in 0..MOST_ROUNDS {
            if self.list().into_iter().filter(|&pid| seen.insert(pid) && act(pid)).count() == 0 {
                return;
            }
        }
    }

    /// Parents come before their children, unless pids have wrapped around within a cgroup.
    pub fn list(&self) -> Vec<Pid> {
        match self {
            Self::Cgroup(path) => {
                let mut members: Vec<Pid> =
                    subtree(path).iter().flat_map(|cgroup| listed_in(cgroup.join("cgroup.procs"))).collect();
                members.sort_unstable_by_key(|pid| pid.as_raw_pid());
                members
            }
            Self::Below(roots) => breadth_first(roots.clone(), |pid| {
                let threads = entries(format!("/proc/{pid}/task"));
                threads.flat_map(|thread| listed_in(thread.path().join("children"))).collect()
            }),
        }
    }
}

fn breadth_first<T>(mut found: Vec<T>, below: impl Fn(&T) -> Vec<T>) -> Vec<T> {
    let mut visited = 0;
    while let Some(next) = found.get(visited).map(&below) {
        found.extend(next);
        visited += 1;
    }
    found
}

pub fn entries<P: AsRef<Path>>(folder: P) -> impl Iterator<Item = fs::DirEntry> + use<P> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The folder and all below it, parents first.
pub fn subtree(folder: &Path) -> Vec<PathBuf> {
    breadth_first(vec![folder.to_owned()], |folder| {
        let below = entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        below.map(|entry| entry.path()).collect()
    })
}

pub fn listed_in(file: impl AsRef<Path>) -> Vec<Pid> {
    let list = fs::read_to_string(file).unwrap_or_default();
    list.split_ascii_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// Whether it runs the same program as this process, or a later one that was installed in its place.
pub fn is_fairing(pid: Pid) -> bool {
    let identify = |link: &str| {
        let path = fs::read_link(link).ok()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned();
        Some((path, fs::metadata(link).ok().map(|file| (file.dev(), file.ino()))?))
    };
    let both = identify(super::OWN_BINARY).zip(identify(&format!("/proc/{pid}/exe")));
    both.is_some_and(|(ours, theirs)| ours.0 == theirs.0 || ours.1 == theirs.1)
}

/// The CPU time and I/O of these, and of the children that they have waited for. Like the functions
/// below, it blocks on a process that is stuck in the kernel.
pub fn add_usage(pids: &[Pid], usage: &mut Usage) {
    for process in pids.iter().filter_map(|pid| Process::new(pid.as_raw_pid()).ok()) {
        let ticks =
            process.stat().map_or(0, |stat| stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64);
        usage.cpu_micros += ticks * 1_000_000 / procfs::ticks_per_second();
        if let Ok(io) = process.io() {
            usage.read += io.read_bytes;
            usage.written += io.write_bytes;
        }
    }
}

/// The bytes that these hold in memory or swap, less what the kernel could read again from a file.
/// Telling which pages they share is slow, so an answer of at most `exact_above` may count those twice.
pub fn memory_held(pids: &[Pid], exact_above: u64) -> u64 {
    let read = |pid: &Pid, file: &str, keys: [&str; 3]| {
        let text = fs::read(format!("/proc/{pid}/{file}")).ok()?;
        let text = String::from_utf8_lossy(&text);
        keys.iter().map(|key| Some(value_of(key, &text)? * 1024)).sum::<Option<u64>>()
    };
    let rough = |pid: &Pid| read(pid, "status", ["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0);
    let exact = |pid: &Pid| read(pid, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]);
    match pids.iter().map(rough).sum() {
        held if held <= exact_above || pids.len() == 1 => held,
        _ => pids.iter().map(|pid| exact(pid).unwrap_or_else(|| rough(pid))).sum(),
    }
}

/// In the kernel's files that have a key and a number on each line.
pub fn value_of(key: &str, text: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        words.next().filter(|word| *word == key).and(words.next())?.parse().ok()
    })
}
