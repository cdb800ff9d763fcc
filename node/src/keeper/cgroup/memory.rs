//! The memory controller, in either version.

use std::fs::{self, File};
use std::io::{self, ErrorKind::NotFound};
use std::path::PathBuf;

use super::{peek, set};
use crate::sys::processes::value_of;

pub struct Memory {
    path: PathBuf,
    is_unified: bool,
    peak: File,
    /// Before Linux 5.19, version 2 tells only what is in use now.
    pub knows_peak: bool,
}

impl Memory {
    pub fn unified(path: PathBuf, limit: Option<u64>) -> io::Result<Self> {
        // `memory.oom.group` stays off. It would kill a child that still shares the keeper's memory, and
        // the keeper with it.
        if let Some(limit) = limit {
            set(&path, "memory.max", limit)?;
            // A kernel without this file has no swap.
            set(&path, "memory.swap.max", 0)
                .or_else(|error| if error.kind() == NotFound { Ok(()) } else { Err(error) })?;
        }
        let peak = File::open(path.join("memory.peak"));
        let knows_peak = peak.is_ok();
        let peak = peak.or_else(|_| File::open(path.join("memory.current")))?;
        Ok(Self { path, is_unified: true, peak, knows_peak })
    }

    pub fn separate(path: PathBuf, limit: Option<u64>) -> io::Result<Self> {
        if let Some(limit) = limit {
            set(&path, "memory.limit_in_bytes", limit)?;
            set(&path, "memory.memsw.limit_in_bytes", limit)
                .or_else(|_| set(&path, "memory.swappiness", 0))?;
            // A parent that has turned the killer off would leave the job hanging at its limit.
            if value_of("oom_kill_disable", &fs::read_to_string(path.join("memory.oom_control"))?) == Some(1)
            {
                set(&path, "memory.oom_control", 0)?;
            }
        }
        let peak = File::open(path.join("memory.max_usage_in_bytes"))?;
        Ok(Self { path, is_unified: false, peak, knows_peak: true })
    }

    /// In bytes, with the cache of files.
    pub fn peak(&self) -> u64 {
        peek(&self.peak, |text| text.trim().parse().ok()).unwrap_or(0)
    }

    /// The bytes of files that are cached now, which the kernel would give up before it killed anything.
    pub fn cache(&self) -> u64 {
        let statistics = self.read("memory.stat");
        ["active_file", "inactive_file"].iter().filter_map(|key| value_of(key, &statistics)).sum()
    }

    pub fn has_killed(&self) -> bool {
        let events = self.read(if self.is_unified { "memory.events" } else { "memory.oom_control" });
        value_of("oom_kill", &events).is_some_and(|kills| kills > 0)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path.join(file)).unwrap_or_default()
    }
}
