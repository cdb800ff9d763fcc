//! What one keeper leaves for the next: its id and the ends that it still held, or else what is to be cleared away.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use fairing_messages::job::Outcome;
use fairing_messages::{AttemptId, KeeperId};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::cgroup;
use super::leaders::{Leaders, other_processes};
use crate::home::{self, Home};
use crate::job_environment::JOB_ID;

pub const SHARED_MEMORY: &str = "/dev/shm";
const CLEAR_WITHIN: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct Legacy {
    pub id: KeeperId,
    /// Begins the names of its cgroup and of its folders in shared memory.
    pub prefix: String,
    pub cgroup: Option<PathBuf>,
    /// It ended in order, so `ended` is all that it held, and any other launch that was meant for it can
    /// go to its successor.
    is_replaceable: bool,
    /// Attempts whose end the manager may not have stored.
    #[serde(default)]
    pub ended: Vec<(AttemptId, Outcome)>,
    is_clean: bool,
}

fn path(home: &Home) -> PathBuf {
    home.private().join("keeper.json")
}

impl Legacy {
    /// Clears away what the last keeper left, and returns its legacy if its id can be used again.
    pub fn inherit(home: &Home) -> Option<Self> {
        let last: Self = serde_json::from_slice(&fs::read(path(home)).ok()?).ok()?;
        if !last.is_clean {
            last.clear(home, true);
        }
        last.is_replaceable.then_some(last)
    }

    pub fn begin(home: &Home) -> Result<Self> {
        let word = || u32::from_le_bytes(crate::random());
        let (id, ended) =
            Self::inherit(home).map_or((KeeperId(word(), word()), Vec::new()), |last| (last.id, last.ended));
        let prefix = format!("fairing-{:08x}", word());
        let legacy = Self {
            id,
            cgroup: cgroup::locate(&prefix),
            prefix,
            is_replaceable: false,
            ended,
            is_clean: false,
        };
        legacy.save(home)?;
        Ok(legacy)
    }

    pub fn end(mut self, home: &Home, ended: Vec<(AttemptId, Outcome)>, is_clean: bool) -> Result<()> {
        self.clear(home, !is_clean);
        (self.is_replaceable, self.ended, self.is_clean) = (true, ended, is_clean);
        self.save(home)
    }

    fn save(&self, home: &Home) -> Result<()> {
        home::write_file(&path(home), &serde_json::to_vec(self)?, 0o600)
    }

    fn clear(&self, home: &Home, has_processes: bool) {
        let give_up = Instant::now() + CLEAR_WITHIN;
        if has_processes {
            Leaders::of(home).kill_all(give_up);
        }
        let cleared =
            || self.cgroup.as_deref().is_none_or(cgroup::destroy) & (!has_processes || kill_jobs(home) == 0);
        while !cleared() && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(5));
        }
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let scratch = entries(Path::new(SHARED_MEMORY))
            .filter(|entry| entry.file_name().as_bytes().starts_with(self.prefix.as_bytes()));
        scratch.for_each(|folder| _ = fs::remove_dir_all(folder.path()));
        entries(&home.spool()).for_each(|script| _ = fs::remove_file(script.path()));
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
