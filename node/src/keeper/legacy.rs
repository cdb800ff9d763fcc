//! What one keeper leaves for the next: its id and the ends that it still held, or else what is to be cleared away.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use fairing_actors::exec::custody::Ending;
use fairing_messages::job::{Outcome, Usage};
use fairing_messages::{AttemptId, KeeperId};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::cgroup::{self, Roots};
use super::leaders::{Leaders, other_processes};
use super::{LEASED, folders};
use crate::home::{self, Home};
use crate::job_environment::JOB_ID;
use crate::sys::processes::entries;

const CLEAR_WITHIN: Duration = Duration::from_secs(30);
/// Bounds what a long row of keepers that were all killed passes on.
const MOST_STEMS: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Legacy {
    pub id: KeeperId,
    /// Begins the names of its cgroups and of its jobs' folders.
    pub prefix: String,
    #[serde(flatten)]
    pub cgroups: Roots,
    /// Of the folders that it or an earlier keeper may have made.
    #[serde(default)]
    pub stems: Vec<PathBuf>,
    /// It ended in order, so `ended` is all that it held, and any other launch that was meant for it can
    /// go to its successor.
    is_replaceable: bool,
    /// Attempts whose end the manager may not have stored.
    #[serde(default)]
    ended: Vec<Ended>,
    is_clean: bool,
}

#[derive(Serialize, Deserialize)]
struct Ended(AttemptId, Outcome, #[serde(default)] Usage);

fn path(home: &Home) -> PathBuf {
    home.private().join("keeper.json")
}

impl Legacy {
    pub fn read(home: &Home) -> Option<Self> {
        serde_json::from_slice(&fs::read(path(home)).ok()?).ok()
    }

    /// Clears away the last keeper's jobs. Their folders may be large, and are left to the caller, who
    /// must also save the result before it makes anything.
    pub fn succeed(home: &Home) -> Self {
        let word = || u32::from_le_bytes(crate::random());
        let (mut id, mut ended, mut stems) = (KeeperId(word(), word()), Vec::new(), Vec::new());
        if let Some(last) = Self::read(home) {
            last.clear(home);
            stems = last.stems[last.stems.len().saturating_sub(MOST_STEMS)..].into();
            if last.is_replaceable {
                (id, ended) = (last.id, last.ended);
            }
        }
        let prefix = format!("fairing-{:08x}", word());
        Self {
            id,
            cgroups: Roots::locate(&prefix),
            prefix,
            stems,
            is_replaceable: false,
            ended,
            is_clean: false,
        }
    }

    pub fn take_endings(&mut self) -> Vec<Ending> {
        self.ended.drain(..).map(|Ended(attempt, outcome, usage)| (attempt, outcome, usage)).collect()
    }

    pub fn note_stems(&mut self, home: &Home, stems: &[PathBuf]) -> Result<()> {
        let known = self.stems.len();
        let fresh: Vec<PathBuf> = stems.iter().filter(|stem| !self.stems.contains(stem)).cloned().collect();
        self.stems.extend(fresh);
        if self.stems.len() > known { self.save(home) } else { Ok(()) }
    }

    pub fn end(mut self, home: &Home, endings: Vec<Ending>, is_clean: bool) -> Result<()> {
        self.clear_up(home, !is_clean);
        folders::remove_all(&self.stems);
        self.stems.retain(|_| !is_clean);
        self.ended =
            endings.into_iter().map(|(attempt, outcome, usage)| Ended(attempt, outcome, usage)).collect();
        (self.is_replaceable, self.is_clean) = (true, is_clean);
        self.save(home)
    }

    fn save(&self, home: &Home) -> Result<()> {
        home::write_file(&path(home), &serde_json::to_vec(self)?, 0o600)
    }

    /// For a keeper that is gone: its jobs' processes, cgroups and scripts.
    pub fn clear(&self, home: &Home) {
        if !self.is_clean {
            self.clear_up(home, true);
        }
    }

    /// For a keeper that is alive, and will clear up when it goes on.
    pub fn kill_leased(&self, home: &Home) {
        let cells = self.cgroups.unified.iter().flat_map(entries).map(|entry| entry.path());
        cells.filter(|cell| cell.to_string_lossy().ends_with(LEASED)).for_each(|cell| cgroup::kill(&cell));
        Leaders::of(home).kill_leased(Instant::now() + CLEAR_WITHIN);
    }

    fn clear_up(&self, home: &Home, has_processes: bool) {
        let give_up = Instant::now() + CLEAR_WITHIN;
        if has_processes {
            Leaders::of(home).kill_all(give_up);
        }
        let cgroups_left = || self.cgroups.iter().filter(|root| !cgroup::destroy(root)).count();
        let processes_left = || if has_processes { kill_jobs(home) } else { 0 };
        while cgroups_left() + processes_left() > 0 && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(5));
        }
        entries(home.spool()).for_each(|script| _ = fs::remove_file(script.path()));
    }
}

/// Without a cgroup or a leader, only their environment still marks this host's jobs.
fn kill_jobs(home: &Home) -> usize {
    let (folder, job) = (
        [home::VARIABLE.as_bytes(), b"=", home.path().as_os_str().as_bytes()].concat(),
        format!("{JOB_ID}="),
    );
    let is_job = |pid: &Pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let entries = || environment.split(|&byte| byte == 0);
        entries().any(|entry| entry == folder) && entries().any(|entry| entry.starts_with(job.as_bytes()))
    };
    other_processes()
        .filter(is_job)
        .filter(|&pid| rustix::process::kill_process(pid, Signal::KILL).is_ok())
        .count()
}
