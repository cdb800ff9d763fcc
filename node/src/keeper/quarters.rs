//! What each attempt has on this host besides its processes: its cgroups and its temporary folder.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_actors::exec::custody::{Event, Grant};
use fairing_messages::job::LaunchError;
use fairing_messages::{AttemptId, JobId};

use super::cgroup::{Cell, Cgroups};
use super::chores::Chores;
use super::folders::{self, Folder, Temporary};
use super::meter::{Meter, TRIFLE};
use super::segments;

/// How near its limit a job must have come for a launch's lack of memory to be its own.
const NEAR_LIMIT: u64 = 1 << 20;
/// Longer than the manager takes to store some ends and send their successors.
const LINGER: Duration = Duration::from_millis(5);
/// With fewer, the slot that lingers would cost more than new quarters do.
const WORTH_LINGERING: usize = 4;

pub struct Quarters {
    pub grant: Arc<Grant>,
    pub cell: Arc<Cell>,
    pub temporary: Arc<Temporary>,
    pub meter: Meter,
    /// Its cell has had steps in it, or has been killed.
    pub is_worn: bool,
    /// Since when it has been outside [`Cell::joined_late`].
    pub unjoined_since: Option<Instant>,
    has_local_scratch: bool,
}

impl Quarters {
    pub fn kill(&mut self) {
        self.is_worn = true;
        self.cell.kill();
    }

    /// The peak, if the kernel has killed one of its processes for memory, or refused one its launch.
    pub fn starvation(&self, launch: Option<&LaunchError>) -> Option<u64> {
        let (limit, memory) = self.grant.memory_limit().zip(self.cell.memory.as_ref())?;
        let was_refused = launch.is_some_and(|error| [libc::ENOMEM, libc::E2BIG].contains(&error.errno))
            && memory.peak() + NEAR_LIMIT >= limit;
        (was_refused || memory.has_killed()).then(|| if memory.knows_peak { memory.peak() } else { limit })
    }
}

/// Quarters that nobody lives in.
struct Vacancy {
    /// Of the last to live there.
    grant: Arc<Grant>,
    cell: Arc<Cell>,
    cell_cpu: u64,
    folder: Option<Folder>,
}

impl Vacancy {
    fn demolish(self) {
        self.folder.iter().for_each(|folder| folders::remove(&folder.path));
        // Version 1 lets go of a process a moment after its parent has heard of its end.
        let mut pause = Duration::from_millis(1);
        while !self.cell.destroy() {
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }
}

/// Making and removing quarters costs as much as a short task does. So a task of an array that has
/// left them as it found them passes them on to the next, for as long as any of them is running here.
#[derive(Default)]
struct Array {
    running: usize,
    vacant: Vec<Vacancy>,
}

pub struct Housing {
    pub cgroups: Cgroups,
    pub occupied: HashMap<AttemptId, Quarters>,
    arrays: HashMap<JobId, Array>,
    /// Short tasks can all end before any successor arrives. The last then stays a moment, and its end is
    /// reported later, so that the others' quarters are kept and yet do not outlive the job.
    lingering: Vec<(AttemptId, Instant)>,
}

impl Housing {
    pub fn new(cgroups: Cgroups) -> Self {
        Self { cgroups, occupied: HashMap::new(), arrays: HashMap::new(), lingering: Vec::new() }
    }

    /// `scratch` gives the stem for its temporary folder, and whether that is on a local file system.
    pub fn occupy(
        &mut self,
        grant: &Arc<Grant>,
        scratch: impl FnOnce() -> (PathBuf, bool),
    ) -> io::Result<&mut Quarters> {
        let place = match self.occupied.entry(grant.attempt) {
            Entry::Occupied(quarters) => return Ok(quarters.into_mut()),
            Entry::Vacant(place) => place,
        };
        let (record, (stem, has_local_scratch)) = (&grant.definition.record, scratch());
        let fits = |vacancy: &mut Vacancy| {
            vacancy.grant.slots == grant.slots && Arc::ptr_eq(&vacancy.grant.settings, &grant.settings)
        };
        let (cell, cpu_before, folder) =
            match self.arrays.get_mut(&record.id).and_then(|array| array.vacant.pop_if(fits)) {
                Some(Vacancy { cell, cell_cpu, folder, .. }) => (cell, cell_cpu, folder),
                None => (Arc::new(self.cgroups.cell(grant)?), 0, None),
            };
        if record.spec.array.is_some() {
            self.arrays.entry(record.id).or_default().running += 1;
        }
        let quarters = Quarters {
            grant: grant.clone(),
            unjoined_since: cell.joined_late.as_ref().map(|_| Instant::now()),
            meter: Meter::new(cell.clone(), cpu_before),
            cell,
            temporary: Arc::new(Temporary::new(stem, record.owner.uid, folder)),
            is_worn: false,
            has_local_scratch,
        };
        Ok(place.insert(quarters))
    }

    /// Its processes are gone. The answer may come later, through `chores` or [`Self::advance`].
    pub fn vacate(&mut self, attempt: AttemptId, chores: &Chores) -> Option<Event> {
        let is_last_of_many = |array: &Array| array.running == 1 && array.vacant.len() >= WORTH_LINGERING;
        if self.arrays.get(&attempt.task.job).is_some_and(is_last_of_many) {
            self.lingering.push((attempt, Instant::now() + LINGER));
            return None;
        }
        self.move_out(attempt, chores)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.lingering.first().map(|&(_, until)| until)
    }

    pub fn advance(&mut self, now: Instant, chores: &Chores) -> Vec<Event> {
        let is_alone = |job| self.arrays.get(&job).is_some_and(|array| array.running == 1);
        let leaving =
            self.lingering.extract_if(.., |(attempt, until)| *until <= now || !is_alone(attempt.task.job));
        Vec::from_iter(leaving)
            .into_iter()
            .filter_map(|(attempt, _)| self.move_out(attempt, chores))
            .collect()
    }

    fn move_out(&mut self, attempt: AttemptId, chores: &Chores) -> Option<Event> {
        let Some(Quarters { grant, cell, temporary, meter, is_worn, has_local_scratch, .. }) =
            self.occupied.remove(&attempt)
        else {
            return Some(Event::Vacated(attempt, Default::default()));
        };
        let (reading, owner) = (meter.read(), grant.definition.record.owner.uid);
        let may_have_run_mpi = is_worn || grant.slots > 1;
        let mut vacancy = Vacancy { grant, cell, cell_cpu: reading.cell_cpu, folder: temporary.take() };
        let (mut rubble, mut litter) = (Vec::new(), None);
        match self.arrays.get_mut(&attempt.task.job) {
            Some(array) if array.running > 1 => {
                array.running -= 1;
                // A peak cannot be reset in every kernel, so the next task would inherit it.
                if is_worn || reading.cell_peak.is_none_or(|peak| peak > TRIFLE) {
                    rubble.push(vacancy);
                } else {
                    litter = vacancy.folder.take_if(|folder| !has_local_scratch || !folder.is_as_new(owner));
                    array.vacant.push(vacancy);
                }
            }
            _ => rubble.extend(
                self.arrays
                    .remove(&attempt.task.job)
                    .into_iter()
                    .flat_map(|array| array.vacant)
                    .chain([vacancy]),
            ),
        }
        let vacated = Event::Vacated(attempt, reading.usage);
        if rubble.is_empty() && litter.is_none() {
            return Some(vacated);
        }
        chores.run(move || {
            rubble.into_iter().for_each(Vacancy::demolish);
            litter.iter().for_each(|folder| folders::remove(&folder.path));
            if may_have_run_mpi {
                segments::remove_abandoned(owner);
            }
            [vacated]
        });
        None
    }
}
