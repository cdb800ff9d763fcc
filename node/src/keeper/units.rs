//! The process trees in the keeper's care: starting them, signalling them, and making sure they are gone.

use std::collections::{BTreeSet, HashMap};
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fairing_actors::exec::custody::Unit;
use fairing_messages::host::Tracking;
use fairing_messages::job::{Exit, LaunchError};
use fairing_messages::keeper::{Definition, Site};
use fairing_messages::step::Plan;
use fairing_messages::{AttemptId, JobId};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use super::cgroup::Cgroups;
use super::launch::{Launch, Surroundings, Template, unprepared};
use super::leaders::{Leaders, Note};
use super::legacy::{Legacy, SHARED_MEMORY};
use super::spawners::Spawners;
use crate::home::Home;
use crate::sys::spawn::Progress;
use crate::sys::{Doorbell, children};

/// How often to look again at a unit that is on its way out. Most wake the keeper sooner.
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// An orphan that has outlasted KILL by this much no longer holds up other jobs' ends.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(10);

/// Shared with the spawner thread.
#[derive(Default)]
struct Birth {
    progress: Progress,
    error: OnceLock<LaunchError>,
    note: OnceLock<Option<Note>>,
}

struct Tree {
    birth: Arc<Birth>,
    /// How its leader ended.
    exit: Option<Exit>,
    /// Still to be sent.
    signal: Option<Signal>,
    /// After TERM, the rest of the leader's process group may use the grace period too.
    in_grace: bool,
    cgroup: PathBuf,
    /// Its cgroup has had no steps in it, and has not been killed.
    is_untouched: bool,
    scratch: Option<TempDir>,
    template: Arc<Template>,
}

pub struct Units {
    home: Home,
    prefix: String,
    surroundings: Option<Arc<Surroundings>>,
    cgroups: Option<Cgroups>,
    /// Only without cgroups.
    notes: Option<Arc<Leaders>>,
    spawners: Spawners,
    doorbell: Doorbell,
    templates: HashMap<JobId, Arc<Template>>,
    trees: HashMap<Unit, Tree>,
    leaders: HashMap<Pid, Unit>,
    /// Units whose leader's pid is not in `leaders` yet.
    unborn: Vec<Unit>,
    /// Units that have a signal to be sent, or whose leader has ended.
    watched: BTreeSet<Unit>,
    /// When each orphan was first killed.
    orphans: HashMap<Pid, Instant>,
    steps_started: u64,
}

fn cgroup_of(AttemptId { task, number }: AttemptId) -> PathBuf {
    format!("job-{}.{}.{number}", task.job, task.index).into()
}

impl Units {
    pub fn new(home: Home, legacy: &Legacy) -> io::Result<Self> {
        let cgroups = legacy.cgroup.as_deref().and_then(|path| Cgroups::create(path).ok());
        Ok(Self {
            notes: cgroups.is_none().then(|| Leaders::create(&home)).transpose()?.map(Arc::new),
            home,
            prefix: legacy.prefix.clone(),
            surroundings: None,
            cgroups,
            spawners: Spawners::new(),
            doorbell: Doorbell::new()?,
            templates: HashMap::new(),
            trees: HashMap::new(),
            leaders: HashMap::new(),
            unborn: Vec::new(),
            watched: BTreeSet::new(),
            orphans: HashMap::new(),
            steps_started: 0,
        })
    }

    pub fn tracking(&self) -> Tracking {
        if self.cgroups.is_some() { Tracking::Cgroup } else { Tracking::Subreaper }
    }

    pub fn doorbell(&self) -> &Doorbell {
        &self.doorbell
    }

    pub fn site(&self) -> Option<&Site> {
        self.surroundings.as_ref().map(|surroundings| &surroundings.site)
    }

    pub fn is_empty(&self) -> bool {
        self.trees.is_empty()
    }

    pub fn configure(&mut self, site: Site) {
        let null = File::options().read(true).write(true).open("/dev/null");
        self.surroundings =
            null.ok().map(|null| Arc::new(Surroundings { home: self.home.clone(), site, null }));
    }

    pub fn forget(&mut self, job: JobId) {
        self.templates.remove(&job);
    }

    pub fn spawn(
        &mut self,
        unit: Unit,
        definition: Arc<Definition>,
        gpus: Vec<u32>,
        plan: Option<Arc<Plan>>,
    ) {
        let program = self.trees.get_mut(&Unit { step: None, ..unit });
        let is_array_task = plan.is_none() && definition.record.spec.array.is_some();
        let mut cgroup = match (program, self.cgroups.as_mut().filter(|_| is_array_task)) {
            (Some(program), _) => {
                program.is_untouched = false;
                program.cgroup.clone()
            }
            (None, Some(cgroups)) => cgroups.occupy(definition.record.id),
            (None, None) => cgroup_of(unit.attempt),
        };
        let template = if plan.is_some() {
            self.steps_started += 1;
            cgroup.push(format!("step-{}", self.steps_started));
            Template::new(definition)
        } else {
            self.templates.entry(definition.record.id).or_insert_with(|| Template::new(definition)).clone()
        };
        let mut tree = Tree {
            birth: Arc::default(),
            exit: None,
            signal: None,
            in_grace: false,
            is_untouched: true,
            cgroup,
            scratch: None,
            template,
        };
        if let Err(error) = self.hand_to_spawner(&mut tree, unit.attempt, gpus, plan) {
            tree.birth.error.get_or_init(|| error);
        }
        self.trees.insert(unit, tree);
        self.unborn.push(unit);
    }

    fn hand_to_spawner(
        &self,
        tree: &mut Tree,
        attempt: AttemptId,
        gpus: Vec<u32>,
        plan: Option<Arc<Plan>>,
    ) -> Result<(), LaunchError> {
        let surroundings = self
            .surroundings
            .clone()
            .ok_or_else(|| unprepared("/dev/null", &io::ErrorKind::NotFound.into()))?;
        let make_cgroup = |cgroups: &Cgroups| -> io::Result<OwnedFd> {
            tree.cgroup.parent().filter(|_| plan.is_some()).map(|job| cgroups.make(job)).transpose()?;
            cgroups.make(&tree.cgroup)
        };
        let cgroup = self
            .cgroups
            .as_ref()
            .map(make_cgroup)
            .transpose()
            .map_err(|error| unprepared("the cgroup", &error))?;
        let template = tree.template.clone();
        let scratch =
            plan.as_ref().map(|_| self.make_scratch(template.definition.record.owner.uid)).transpose();
        tree.scratch = scratch.map_err(|error| unprepared(SHARED_MEMORY, &error))?;
        let step = plan.zip(tree.scratch.as_ref().map(|scratch| scratch.path().into()));

        let (launch, birth, doorbell) = (
            Launch { surroundings, template, attempt, gpus, cgroup, step },
            tree.birth.clone(),
            self.doorbell.clone(),
        );
        let notes = self.notes.clone();
        let spawner = self.spawners.run(move || {
            // Success needs no word: the kernel has written the pid, and SIGCHLD will follow.
            if let Err(error) = launch.run(&birth.progress) {
                birth.error.get_or_init(|| error);
                doorbell.ring();
            } else if let Some((notes, pid)) = notes.zip(birth.progress.pid()) {
                birth.note.get_or_init(|| notes.note(pid));
            }
        });
        spawner.map_err(|error| unprepared("a thread", &error))
    }

    fn make_scratch(&self, owner: u32) -> io::Result<TempDir> {
        let mut folder = tempfile::Builder::new();
        let folder = folder
            .prefix(&self.prefix)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(SHARED_MEMORY)?;
        std::os::unix::fs::lchown(folder.path(), Some(owner), None).map(|()| folder)
    }

    pub fn terminate(&mut self, unit: Unit) {
        self.signal(unit, Signal::TERM);
    }

    pub fn kill(&mut self, unit: Unit) {
        self.signal(unit, Signal::KILL);
    }

    fn signal(&mut self, unit: Unit, signal: Signal) {
        if let Some(tree) = self.trees.get_mut(&unit) {
            (tree.signal, tree.in_grace) = (Some(signal), signal == Signal::TERM);
            self.watched.insert(unit);
        }
    }

    pub fn reap(&mut self) {
        while let Some((pid, exit)) = children::reap() {
            if !self.leaders.contains_key(&pid) {
                self.register_births();
            }
            self.orphans.remove(&pid);
            if let Some(unit) = self.leaders.remove(&pid)
                && let Some(tree) = self.trees.get_mut(&unit)
            {
                tree.exit = Some(exit);
                self.watched.insert(unit);
            }
        }
    }

    fn register_births(&mut self) {
        self.unborn.retain(|unit| {
            let Some(Tree { birth, exit, .. }) = self.trees.get_mut(unit) else { return false };
            // In this order: once there is an error, the pid no longer changes.
            match (birth.error.get(), birth.progress.pid()) {
                (_, Some(pid)) => _ = self.leaders.insert(pid, *unit),
                (Some(error), None) => {
                    *exit = Some(error.exit());
                    self.watched.insert(*unit);
                }
                (None, None) => return true,
            }
            false
        });
    }

    pub fn deadline(&self) -> Option<Instant> {
        (!self.watched.is_empty()).then(|| Instant::now() + LOOK_EVERY)
    }

    /// Sends signals and clears up. Returns the units of which nothing remains.
    pub fn advance(&mut self, now: Instant) -> Vec<(Unit, Result<Exit, LaunchError>)> {
        self.register_births();
        let mut ending = Vec::new();
        self.watched.retain(|unit| {
            let Some(tree) = self.trees.get_mut(unit) else { return false };
            let leader = tree.birth.progress.pid();
            if tree.exit.is_none() {
                leader.into_iter().for_each(|leader| {
                    tree.signal.take().into_iter().for_each(|signal| children::signal(leader, signal))
                });
                return tree.signal.is_some();
            }
            tree.in_grace &=
                leader.is_some_and(|leader| rustix::process::test_kill_process_group(leader).is_ok());
            let explained = !tree.birth.progress.has_failed() || tree.birth.error.get().is_some();
            ending.extend((!tree.in_grace && explained).then_some(*unit));
            true
        });
        if !ending.is_empty() && self.cgroups.is_none() && self.kill_orphans(now) {
            return Vec::new();
        }
        ending.into_iter().filter_map(|unit| Some((unit, self.clear(unit)?))).collect()
    }

    /// Every leader inherits its own orphans while it lives. So any child of the keeper that is not a
    /// leader belongs to a unit that has ended. Says whether there are some to wait for.
    fn kill_orphans(&mut self, now: Instant) -> bool {
        let mut found = children::list();
        self.register_births();
        let graced = self.watched.iter().filter_map(|unit| self.trees.get(unit)).filter(|tree| tree.in_grace);
        let graced: Vec<Option<Pid>> = graced.map(|tree| tree.birth.progress.pid()).collect();
        found.retain(|&pid| {
            !self.leaders.contains_key(&pid) && !graced.contains(&rustix::process::getsid(Some(pid)).ok())
        });
        found.iter().for_each(|&pid| children::signal(pid, Signal::KILL));
        found
            .into_iter()
            .filter(|&pid| now < *self.orphans.entry(pid).or_insert(now) + ORPHAN_PATIENCE)
            .count()
            > 0
    }

    fn clear(&mut self, unit: Unit) -> Option<Result<Exit, LaunchError>> {
        if let Some(cgroups) = &mut self.cgroups {
            let tree = self.trees.get_mut(&unit)?;
            let is_gone = if unit.step.is_none() && tree.template.definition.record.spec.array.is_some() {
                cgroups.vacate(unit.attempt.task.job, &tree.cgroup, std::mem::take(&mut tree.is_untouched))
            } else {
                cgroups.destroy(&tree.cgroup)
            };
            is_gone.then_some(())?;
            if unit.step.is_some()
                && !self.trees.keys().any(|other| other.attempt == unit.attempt && *other != unit)
            {
                cgroups.remove(&cgroup_of(unit.attempt));
            }
        }
        self.watched.remove(&unit);
        let tree = self.trees.remove(&unit)?;
        tree.birth.error.get().cloned().map(Err).or(tree.exit.map(Ok))
    }
}
