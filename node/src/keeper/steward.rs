//! Carries out what `Custody` decides about processes, cgroups and folders, and tells it what came of that.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_actors::exec::custody::{Event, Grant, PROBE, Role, Unit, Work};
use fairing_messages::host::{Confinement, Enforcer, Tracking};
use fairing_messages::job::LaunchError;
use fairing_messages::keeper::Site;
use fairing_messages::{AttemptId, JobId};
use rustix::process::{Pid, Signal, kill_process};

use super::binding::Binding;
use super::cgroup::{self, Cgroups};
use super::chores::Chores;
use super::guard::Guard;
use super::inspection::in_scratch;
use super::launch::{Launch, Surroundings, Template, unprepared};
use super::leaders::Leaders;
use super::legacy::Legacy;
use super::meter::Meter;
use super::quarters::{Housing, Quarters};
use super::scratch::Scratch;
use super::units::{Tree, Units};
use super::{folders, segments, suspension};
use crate::home::Home;
use crate::sys::children;
use crate::sys::processes::Whereabouts;
use crate::{Wording, hardware};

/// How often to look at jobs that have a memory limit, and to stop what a suspended job has started.
const WATCH_EVERY: Duration = Duration::from_millis(200);

pub struct Steward {
    home: Home,
    wording: Wording,
    surroundings: Option<Arc<Surroundings>>,
    binding: Binding,
    pub scratch: Scratch,
    housing: Housing,
    /// Only without cgroups.
    notes: Option<Arc<Leaders>>,
    templates: HashMap<JobId, Arc<Template>>,
    suspended: HashSet<AttemptId>,
    watch_at: Option<Instant>,
    events: Vec<Event>,
    pub units: Units,
    pub chores: Chores,
    pub guard: Guard,
}

impl Steward {
    pub fn new(home: Home, legacy: &Legacy, scratch: Scratch, wording: Wording) -> io::Result<Self> {
        let cgroups = Cgroups::create(legacy.cgroups.clone(), hardware::processors());
        let notes = (cgroups.tracking() == Tracking::Subreaper).then(|| Leaders::create(&home));
        Ok(Self {
            notes: notes.transpose()?.map(Arc::new),
            guard: Guard::new(home.clone(), legacy.prefix.clone()),
            home,
            wording,
            surroundings: None,
            binding: Binding::default(),
            scratch,
            housing: Housing::new(cgroups),
            templates: HashMap::new(),
            suspended: HashSet::new(),
            watch_at: None,
            events: Vec::new(),
            units: Units::default(),
            chores: Chores::new()?,
        })
    }

    pub fn able(&self) -> Confinement {
        let cgroups = &self.housing.cgroups;
        Confinement {
            tracking: cgroups.tracking(),
            memory: cgroups.memory,
            cpus: cgroups.cpus,
            binding: self.binding.is_possible(),
        }
    }

    pub fn is_private(&self) -> bool {
        self.surroundings.as_ref().is_some_and(|surroundings| surroundings.site.private)
    }

    pub fn configure(&mut self, site: Site) {
        self.binding = Binding::new(&site);
        let (home, wording, processors) = (self.home.clone(), self.wording, hardware::processors());
        let null = File::options().read(true).write(true).open("/dev/null");
        self.surroundings =
            null.ok().map(|null| Arc::new(Surroundings { home, site, null, processors, wording }));
    }

    pub fn forget(&mut self, job: JobId) {
        self.templates.remove(&job);
    }

    fn occupy(&mut self, grant: &Arc<Grant>) -> Result<&mut Quarters, LaunchError> {
        if grant.memory_limit().is_some() || grant.definition.record.spec.array.is_some() {
            self.watch_at.get_or_insert_with(|| Instant::now() + WATCH_EVERY);
        }
        let occupied = self.housing.occupy(grant, || self.scratch.place(&grant.settings));
        occupied.map_err(|error| unprepared("the cgroup", &error))
    }

    pub fn furnish(&mut self, grant: &Arc<Grant>) {
        let attempt = grant.attempt;
        match self.occupy(grant).map(|quarters| quarters.temporary.clone()) {
            Err(error) => self.events.push(Event::Furnished(attempt, Err(error))),
            Ok(folder) => self.chores.run(move || {
                let made = folder.path().map(drop).map_err(|error| in_scratch(folder.scratch(), &error));
                [Event::Furnished(attempt, made)]
            }),
        }
    }

    pub fn vacate(&mut self, attempt: AttemptId) {
        self.suspended.remove(&attempt);
        self.events.extend(self.housing.vacate(attempt, &self.chores));
    }

    pub fn spawn(&mut self, grant: Arc<Grant>, work: Work) {
        let (unit, mut tree) = (Unit { attempt: grant.attempt, role: work.role() }, Tree::default());
        let is_leased = grant.definition.is_leased() && unit.role.is_tenant();
        let started = self.prepare(grant, work, &mut tree).and_then(|launch| {
            let thread = self.chores.spawners.reserve().map_err(|error| unprepared("a thread", &error))?;
            let (birth, doorbell, notes) =
                (tree.birth.clone(), self.chores.doorbell.clone(), self.notes.clone());
            // Success needs no word: the kernel has written the pid, and SIGCHLD will follow.
            thread.run(move || match launch.run(&birth.progress) {
                Ok(()) => {
                    _ = birth.note.set(
                        notes.zip(birth.progress.pid()).and_then(|(notes, pid)| notes.note(pid, is_leased)),
                    )
                }
                Err(error) => (birth.error.set(error), doorbell.ring()).1,
            });
            Ok(())
        });
        if let Err(error) = started {
            tree.birth.error.get_or_init(|| error);
        }
        self.units.insert(unit, tree);
    }

    /// Does the part of a launch that cannot block. What must be undone afterwards goes into `tree`.
    fn prepare(&mut self, grant: Arc<Grant>, work: Work, tree: &mut Tree) -> Result<Launch, LaunchError> {
        let missing = || unprepared("/dev/null", &io::ErrorKind::NotFound.into());
        let (surroundings, role) = (self.surroundings.clone().ok_or_else(missing)?, work.role());
        let (is_step, record) = (matches!(role, Role::Step(_)), &grant.definition.record);
        let quarters = role.is_tenant().then(|| {
            let quarters = self.occupy(&grant)?;
            quarters.is_worn |= is_step;
            Ok((quarters.cell.clone(), quarters.temporary.clone()))
        });
        let (quarters, mut cgroup, mut signals) = (quarters.transpose()?, None, None);
        if role == Role::Program {
            tree.template = Some(self.templates.entry(record.id).or_default().clone());
        } else {
            let within = quarters.as_ref().map(|(cell, _)| &**cell);
            let tracker = self.housing.cgroups.tracker(within, if is_step { "step" } else { "helper" });
            (tree.cgroup, cgroup) = tracker.map_err(|error| unprepared("the cgroup", &error))?.unzip();
        }
        // A probe stands in for steps too.
        if is_step || grant.attempt == PROBE {
            let folder = folders::make(&self.scratch.shared_memory, record.owner.uid);
            tree.scratch = Some(folder.map_err(|error| unprepared(folders::SHARED_MEMORY, &error))?);
        }
        if is_step {
            let pipe = io::pipe().and_then(|(theirs, ours)| {
                rustix::io::ioctl_fionbio(&ours, true)?;
                Ok((OwnedFd::from(theirs), ours))
            });
            (signals, tree.ranks) = Some(pipe.map_err(|error| unprepared("a pipe", &error))?).unzip();
        }
        let affinities = match &work {
            Work::Step(_, ranks) => ranks.iter().map(|cores| self.binding.processors(cores)).collect(),
            Work::Program if !grant.cores.is_empty() => vec![self.binding.processors(&grant.cores)],
            _ => Vec::new(),
        };
        let (template, step) = (tree.template.clone(), tree.scratch.clone().zip(signals));
        Ok(Launch { surroundings, grant, work, template, quarters, cgroup, step, affinities })
    }

    fn whereabouts(&self, attempt: AttemptId) -> Whereabouts {
        let cgroup = self.housing.occupied.get(&attempt).and_then(|quarters| quarters.cell.path());
        cgroup.map_or_else(|| self.units.whereabouts(attempt), |path| Whereabouts::Cgroup(path.into()))
    }

    /// A job's units are only ever killed all together. None waits for its leader, which may outlast KILL.
    pub fn kill(&mut self, unit: Unit) {
        self.units.end(unit, Signal::KILL);
        match self.housing.occupied.get_mut(&unit.attempt) {
            Some(quarters) if quarters.cell.path().is_some() => quarters.kill(),
            _ => self
                .whereabouts(unit.attempt)
                .list()
                .into_iter()
                .for_each(|pid| _ = kill_process(pid, Signal::KILL)),
        }
    }

    pub fn suspend(&mut self, attempt: AttemptId, is_suspended: bool) {
        if is_suspended {
            self.suspended.insert(attempt);
            self.watch_at.get_or_insert_with(|| Instant::now() + WATCH_EVERY);
            suspension::stop(&self.whereabouts(attempt), self.units.step_servers(attempt));
        } else {
            self.suspended.remove(&attempt);
            suspension::resume(&self.whereabouts(attempt));
        }
    }

    pub fn sample(&self) {
        self.look(|_| true, |attempt, meter, live| Event::Used(attempt, meter.sample(live)));
    }

    fn look(&self, which: impl Fn(&Quarters) -> bool, at: fn(AttemptId, &Meter, &[Pid]) -> Event) {
        let chosen = self.housing.occupied.iter().filter(|(_, quarters)| which(quarters));
        let chosen: Vec<_> = chosen
            .map(|(&attempt, quarters)| (attempt, quarters.meter.clone(), self.whereabouts(attempt)))
            .collect();
        if !chosen.is_empty() {
            self.chores.run(move || {
                chosen.into_iter().filter_map(move |(attempt, meter, live)| {
                    meter.exclusively(|meter| at(attempt, meter, &live.list()))
                })
            });
        }
    }

    fn watch(&mut self, now: Instant) {
        let is_limited = |quarters: &Quarters| quarters.grant.memory_limit().is_some();
        if self.housing.cgroups.memory == Enforcer::Sampling {
            self.look(is_limited, |attempt, meter, live| Event::Holding(attempt, meter.held(live)));
        }
        let occupied = &self.housing.occupied;
        self.events.extend(
            occupied
                .iter()
                .filter_map(|(&attempt, quarters)| Some(Event::Starved(attempt, quarters.starvation(None)?))),
        );
        let needs_watching = |quarters: &Quarters| is_limited(quarters) || quarters.unjoined_since.is_some();
        self.watch_at = occupied.values().any(needs_watching).then_some(now + WATCH_EVERY);
        self.join_late(now);
        self.suspended.clone().into_iter().for_each(|attempt| self.suspend(attempt, true));
    }

    fn join_late(&mut self, now: Instant) {
        let due = self.housing.occupied.iter_mut().filter_map(|(&attempt, quarters)| {
            quarters.unjoined_since.take_if(|since| *since + WATCH_EVERY <= now)?;
            // The move could catch the processes of the next task.
            quarters.is_worn = true;
            Some((attempt, quarters.cell.clone()))
        });
        for (attempt, cell) in due.collect::<Vec<_>>() {
            // A launch that is blocked has yet to start the process that is to be moved.
            if !self.units.has_started(attempt) {
                self.housing
                    .occupied
                    .entry(attempt)
                    .and_modify(|quarters| quarters.unjoined_since = Some(now));
                continue;
            }
            let processes = self.whereabouts(attempt);
            self.chores.run(move || (cell.join_late(&processes), None).1);
        }
    }

    pub fn reap(&mut self) {
        while let Some(pid) = children::next_ended() {
            let unit = match self.units.led_by(pid) {
                None if self.notes.is_some() && self.guard.pid() != Some(pid) => self.units.adopt(pid),
                unit => unit,
            };
            let owner = unit.map_or_else(
                || self.owner_of_cgroup(pid),
                |unit| unit.role.is_tenant().then_some(unit.attempt),
            );
            let (exit, usage) = children::collect(pid);
            owner
                .and_then(|owner| self.housing.occupied.get_mut(&owner))
                .into_iter()
                .for_each(|quarters| quarters.meter.add(usage));
            self.units.on_reaped(pid, exit);
            self.guard.on_reaped(pid);
        }
    }

    fn owner_of_cgroup(&self, pid: Pid) -> Option<AttemptId> {
        let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        let path =
            memberships.lines().find_map(|line| line.strip_prefix("0::"))?.trim_end_matches(" (deleted)");
        let is_within = |cell: &Path| Path::new(path).iter().any(|name| Some(name) == cell.file_name());
        let mut occupied = self.housing.occupied.iter();
        occupied
            .find(|(_, quarters)| quarters.cell.path().is_some_and(is_within))
            .map(|(&attempt, _)| attempt)
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        [self.units.deadline(now), self.watch_at, self.guard.deadline(), self.housing.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Sends signals and clears up. Returns all that has happened since the last call.
    pub fn advance(&mut self, now: Instant) -> Vec<Event> {
        if self.watch_at.is_some_and(|at| at <= now) {
            self.watch(now);
        }
        let cgroup_of = |attempt| Some(self.housing.occupied.get(&attempt)?.cell.path()?.to_owned());
        let mut ending = self.units.advance(cgroup_of, now);
        if !ending.is_empty() && self.notes.is_some() {
            self.units.kill_orphans(&mut ending, self.guard.pid(), now);
        }
        ending.into_iter().for_each(|unit| _ = self.clear(unit));
        self.events.extend(self.housing.advance(now, &self.chores));
        self.events.extend(self.chores.events());
        std::mem::take(&mut self.events)
    }

    /// Nothing, while some of its processes are still dying.
    fn clear(&mut self, unit: Unit) -> Option<()> {
        let quarters = self.housing.occupied.get_mut(&unit.attempt);
        let has_killed = match (&self.units.get(unit)?.cgroup, quarters) {
            (Some(own), _) => cgroup::destroy(own).then_some(true)?,
            (None, Some(quarters)) if unit.role == Role::Program && !quarters.cell.is_empty() => {
                quarters.kill();
                return None;
            }
            (None, quarters) => quarters.is_some_and(|quarters| quarters.is_worn),
        };
        if has_killed {
            // What those have used is known only once they are reaped.
            self.reap();
        }
        let tree = self.units.remove(unit)?;
        let (result, quarters) = (tree.result(), self.housing.occupied.get(&unit.attempt));
        let starvation = quarters.and_then(|quarters| quarters.starvation(result.as_ref().err()));
        self.events.extend(starvation.map(|peak| Event::Starved(unit.attempt, peak)));
        // A job may go on for long after a step that was killed.
        if let Some(quarters) = quarters.filter(|_| matches!(unit.role, Role::Step(_))) {
            let owner = quarters.grant.definition.record.owner.uid;
            self.chores.run(move || (segments::remove_abandoned(owner), None).1);
        }
        let gone = Event::Gone(unit, result);
        match tree.scratch.filter(|folder| fs::remove_dir(folder).is_err()) {
            Some(folder) => self.chores.run(move || (folders::remove(&folder), [gone]).1),
            None => self.events.push(gone),
        }
        Some(())
    }
}
