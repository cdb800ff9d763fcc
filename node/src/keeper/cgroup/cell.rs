//! The cgroups that hold all of one attempt's processes to its limits, and count what they use.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use fairing_actors::exec::custody::Grant;
use fairing_messages::host::Enforcer;

use super::memory::Memory;
use super::{Cgroups, destroy, kill, peek, set};
use crate::keeper::LEASED;
use crate::sys::processes::{Whereabouts, value_of};

const PERIOD_MICROS: u64 = 100_000;
/// Ranks that spin would otherwise all be stopped in every period for what their step server had used.
const HEADROOM_MICROS: u64 = 5_000;

/// On a host without cgroups, it is nothing at all.
#[derive(Default)]
pub struct Cell {
    made: Vec<PathBuf>,
    tracker: Option<Tracker>,
    /// The `tasks` file of each version 1 cgroup.
    controllers: Vec<File>,
    /// Version 1 cgroups cost a sixth of what a short task does. So an array task's program is moved
    /// into this one, which is the last of `controllers`, only once it has run for a while.
    pub joined_late: Option<PathBuf>,
    pub memory: Option<Memory>,
}

struct Tracker {
    path: PathBuf,
    folder: File,
    events: File,
    cpu: File,
}

impl Cgroups {
    pub fn cell(&mut self, grant: &Grant) -> io::Result<Cell> {
        let mut name = self.name(&format!("job-{}", grant.attempt.task.job));
        name.extend(grant.definition.is_leased().then_some(LEASED));
        let mut cell = Cell::default();
        self.build(&mut cell, &name, grant).inspect_err(|_| _ = cell.destroy())?;
        Ok(cell)
    }

    fn build(&self, cell: &mut Cell, name: &str, grant: &Grant) -> io::Result<()> {
        let slots = u64::from(grant.slots.max(1));
        // A job that has every processor needs no quota, and its ranks yield to others better without.
        let quota = (slots < self.processors.into()).then_some(slots * PERIOD_MICROS + HEADROOM_MICROS);
        if let Some(root) = &self.roots.unified {
            let path = cell.make(root.join(name))?;
            if self.memory == Enforcer::Cgroup2 {
                cell.memory = Some(Memory::unified(path.clone(), grant.memory_limit())?);
            }
            if self.cpus == Enforcer::Cgroup2 {
                set(&path, "cpu.weight", (100 * slots).min(10_000))?;
                quota.map(|quota| set(&path, "cpu.max", format!("{quota} {PERIOD_MICROS}"))).transpose()?;
            }
            let open = |file| File::open(path.join(file));
            cell.tracker = Some(Tracker {
                folder: open("")?,
                events: open("cgroup.events")?,
                cpu: open("cpu.stat")?,
                path,
            });
        }
        let is_array_task = grant.definition.record.spec.array.is_some();
        if let Some(root) =
            self.roots.memory.as_ref().filter(|_| !is_array_task || grant.memory_limit().is_some())
        {
            cell.memory =
                Some(Memory::separate(cell.make_controller(root.join(name))?, grant.memory_limit())?);
        }
        if let Some((root, quota)) = self.roots.cpu.as_ref().zip(quota) {
            let path = cell.make_controller(root.join(name))?;
            cell.joined_late = is_array_task.then(|| path.clone());
            set(&path, "cpu.shares", 1024 * slots)?;
            // Its period is the default. The kernel refuses a quota where a parent has a tighter one.
            let is_tighter_above = |error: &io::Error| error.kind() == io::ErrorKind::InvalidInput;
            set(&path, "cpu.cfs_quota_us", quota)
                .or_else(|error| if is_tighter_above(&error) { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }
}

impl Cell {
    fn make(&mut self, path: PathBuf) -> io::Result<PathBuf> {
        // Version 1 controllers can share a hierarchy.
        if !self.made.contains(&path) {
            fs::create_dir(&path)?;
            self.made.push(path.clone());
        }
        Ok(path)
    }

    fn make_controller(&mut self, path: PathBuf) -> io::Result<PathBuf> {
        let path = self.make(path)?;
        self.controllers.push(File::options().write(true).open(path.join("tasks"))?);
        Ok(path)
    }

    /// In version 2, as is [`Self::folder`].
    pub fn path(&self) -> Option<&Path> {
        self.tracker.as_ref().map(|tracker| &*tracker.path)
    }

    pub fn folder(&self) -> Option<BorrowedFd<'_>> {
        self.tracker.as_ref().map(|tracker| tracker.folder.as_fd())
    }

    pub fn controllers(&self, for_program: bool) -> Vec<BorrowedFd<'_>> {
        let late = usize::from(for_program && self.joined_late.is_some());
        self.controllers.iter().rev().skip(late).map(AsFd::as_fd).collect()
    }

    /// This waits for a lock of the kernel's that every fork takes.
    pub fn join_late(&self, processes: &Whereabouts) {
        if let Some(path) = &self.joined_late {
            processes.visit(Vec::new(), |pid| set(path, "cgroup.procs", pid).is_ok());
        }
    }

    /// Without version 2 it cannot tell, and the keeper's children do.
    pub fn is_empty(&self) -> bool {
        let is_empty = |events: &str| Some(events.starts_with("populated 0\n"));
        self.tracker.as_ref().is_none_or(|tracker| peek(&tracker.events, is_empty).unwrap_or(true))
    }

    /// Since it was made.
    pub fn cpu_micros(&self) -> Option<u64> {
        peek(&self.tracker.as_ref()?.cpu, |text| value_of("usage_usec", text))
    }

    pub fn kill(&self) {
        self.path().into_iter().for_each(kill);
    }

    /// Says whether it is gone; if not, ask again shortly.
    pub fn destroy(&self) -> bool {
        self.made.iter().filter(|path| !destroy(path)).count() == 0
    }
}
