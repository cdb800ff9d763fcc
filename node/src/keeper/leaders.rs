//! Without cgroups, a note of each job's first process, by which the next keeper can find the job.
//!
//! A note is an empty file. It need not reach the disk, since no process outlives the machine.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, getppid, kill_process};

use super::LEASED;
use crate::home::Home;

pub struct Leaders {
    folder: PathBuf,
    boot: String,
}

/// Dropping it removes the note.
pub struct Note(PathBuf);

impl Drop for Note {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

struct Process {
    is_zombie: bool,
    parent: Option<Pid>,
    session: Option<Pid>,
    started: u64,
}

impl Process {
    fn read(pid: Pid) -> Option<Self> {
        let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The program's name comes before, and may hold anything.
        let rest = str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
        let pid_at = |at: usize| Pid::from_raw(fields.get(at)?.parse::<i32>().ok()?.max(0));
        let started = fields.get(19)?.parse().ok()?;
        Some(Self { is_zombie: fields[0] == "Z", parent: pid_at(1), session: pid_at(3), started })
    }
}

/// Every process but this one and its parent.
pub fn other_processes() -> impl Iterator<Item = Pid> {
    let (entries, own) = (fs::read_dir("/proc").into_iter().flatten(), [Some(getpid()), getppid()]);
    entries
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(move |&pid| !own.contains(&Some(pid)))
}

impl Leaders {
    pub fn of(home: &Home) -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self { folder: home.private().join("leaders"), boot: boot.trim().into() }
    }

    pub fn create(home: &Home) -> io::Result<Self> {
        let leaders = Self::of(home);
        fs::create_dir_all(&leaders.folder).map(|()| leaders)
    }

    /// A pid alone may have become somebody else's.
    fn path(&self, pid: Pid, process: &Process, ending: &str) -> PathBuf {
        self.folder.join(format!("{pid}.{}.{}{ending}", process.started, self.boot))
    }

    pub fn note(&self, pid: Pid, is_leased: bool) -> Option<Note> {
        let process = Process::read(pid).filter(|process| process.parent == Some(getpid()))?;
        let path = self.path(pid, &process, if is_leased { LEASED } else { "" });
        File::create(&path).ok().map(|_| Note(path))
    }

    pub fn kill_all(&self, give_up: Instant) {
        self.kill("", give_up);
    }

    pub fn kill_leased(&self, give_up: Instant) {
        self.kill(LEASED, give_up);
    }

    /// Kills the leaders whose notes' names end so, with their sessions and descendants.
    fn kill(&self, ending: &str, give_up: Instant) {
        let notes = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let notes: HashSet<PathBuf> = notes.filter(|note| note.to_string_lossy().ends_with(ending)).collect();
        if notes.is_empty() {
            return;
        }
        loop {
            let all: HashMap<Pid, Process> =
                other_processes().filter_map(|pid| Some((pid, Process::read(pid)?))).collect();
            let is_noted = |pid: &Pid| {
                ["", LEASED].iter().any(|ending| notes.contains(&self.path(*pid, &all[pid], ending)))
            };
            let leaders: HashSet<Pid> = all.keys().copied().filter(is_noted).collect();
            // Leaders go last: while they live, their orphans fall to them and so can be found.
            leaders.iter().for_each(|&pid| _ = kill_process(pid, Signal::STOP));
            let is_follower = |pid: &Pid| {
                let lineage = std::iter::successors(all.get(pid), |process| all.get(&process.parent?));
                let mut ties = lineage.take(all.len()).flat_map(|process| [process.parent, process.session]);
                !leaders.contains(pid) && ties.any(|tie| tie.is_some_and(|tie| leaders.contains(&tie)))
            };
            let kill = |pid: &Pid| kill_process(*pid, Signal::KILL).is_ok() && !all[pid].is_zombie;
            let is_late = give_up <= Instant::now();
            let mut killed = all.keys().copied().filter(is_follower).filter(kill).count();
            if killed == 0 || is_late {
                killed += leaders.iter().copied().filter(kill).count();
            }
            if killed == 0 || is_late {
                break;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        notes.into_iter().map(Note).for_each(drop);
    }
}
