//! The process trees in the keeper's care: signalling them, reaping them, and knowing when they have ended.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{PipeWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fairing_actors::exec::custody::{Role, Unit};
use fairing_messages::AttemptId;
use fairing_messages::job::{Exit, JobSignal, LaunchError, Reach};
use rustix::process::{Pid, Signal, getpgid, getsid, kill_process};

use super::launch::Template;
use super::leaders::Note;
use crate::sys::processes::{Whereabouts, is_fairing};
use crate::sys::spawn::Progress;
use crate::sys::{children, signal_numbered};

/// How often to look again at a unit that is on its way out. Most wake the keeper sooner.
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// An orphan that has outlasted KILL by this much holds up the end of its own unit only.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(2);
/// That wait for a launch which is blocked.
const MOST_SIGNALS: usize = 64;

/// Shared with the spawner thread.
#[derive(Default)]
pub struct Birth {
    pub progress: Progress,
    pub error: OnceLock<LaunchError>,
    /// Set once the program runs.
    pub note: OnceLock<Option<Note>>,
}

#[derive(Default)]
pub struct Tree {
    pub birth: Arc<Birth>,
    /// One that it has to itself. A batch program lives in its attempt's.
    pub cgroup: Option<PathBuf>,
    /// A step's folder in shared memory, and the way to signal its ranks.
    pub scratch: Option<PathBuf>,
    pub ranks: Option<PipeWriter>,
    /// Keeps the script in the spool.
    pub template: Option<Arc<Template>>,
    /// How its leader ended.
    exit: Option<Exit>,
    /// Still to be sent: the keeper's own, and the user's.
    ending: Option<Signal>,
    signals: Vec<(Signal, Reach)>,
    /// After TERM, the rest of the leader's process group may use the grace period too.
    in_grace: bool,
}

impl Tree {
    pub fn result(&self) -> Result<Exit, LaunchError> {
        self.birth.error.get().cloned().map_or(Ok(self.exit.unwrap_or(Exit::Code(1))), Err)
    }

    fn leader(&self) -> Option<Pid> {
        self.birth.progress.pid()
    }

    /// Says whether some are still to be sent.
    fn send_signals(&mut self, members: impl Fn(Pid) -> Whereabouts) -> bool {
        let Some(leader) = self.leader() else { return true };
        if !self.signals.is_empty() && self.birth.note.get().is_some() {
            // A `fairing run` would die of it, or pass it on to ranks that get it from their step server.
            let mut group = members(leader).list();
            group.retain(|&pid| getpgid(Some(pid)) == Ok(leader) && !is_fairing(pid));
            for (signal, reach) in self.signals.drain(..) {
                let reached = group.iter().filter(|&&pid| reach == Reach::All || pid == leader);
                reached.for_each(|&pid| _ = kill_process(pid, signal));
            }
        }
        self.ending.take().into_iter().for_each(|signal| children::signal(leader, signal));
        !self.signals.is_empty()
    }
}

struct Orphan {
    unit: Unit,
    first_killed: Option<Instant>,
}

#[derive(Default)]
pub struct Units {
    trees: BTreeMap<Unit, Tree>,
    leaders: HashMap<Pid, Unit>,
    /// Units whose leader's pid is not in `leaders` yet.
    unborn: Vec<Unit>,
    /// Units that have a signal to be sent, or whose leader has ended.
    watched: BTreeSet<Unit>,
    /// Only without cgroups.
    orphans: HashMap<Pid, Orphan>,
    /// The unit that a process was last reaped from.
    bereaved: Option<Unit>,
    /// When there was last news of `watched`. What will not die is looked at less and less often.
    stirred: Option<Instant>,
}

impl Units {
    pub fn is_empty(&self) -> bool {
        self.trees.is_empty()
    }

    pub fn get(&self, unit: Unit) -> Option<&Tree> {
        self.trees.get(&unit)
    }

    pub fn insert(&mut self, unit: Unit, tree: Tree) {
        self.trees.insert(unit, tree);
        self.unborn.push(unit);
    }

    pub fn remove(&mut self, unit: Unit) -> Option<Tree> {
        self.watched.remove(&unit);
        self.trees.remove(&unit)
    }

    /// With TERM or KILL.
    pub fn end(&mut self, unit: Unit, signal: Signal) {
        if let Some(tree) = self.trees.get_mut(&unit) {
            (tree.ending, tree.in_grace, self.stirred) = (Some(signal), signal == Signal::TERM, None);
            self.watched.insert(unit);
        }
    }

    pub fn signal(&mut self, unit: Unit, JobSignal { number, reach }: JobSignal) {
        match self.trees.get_mut(&unit) {
            Some(Tree { ranks: Some(ranks), .. }) => _ = ranks.write(&[number]),
            Some(tree) => {
                let signal = signal_numbered(number).filter(|_| tree.signals.len() < MOST_SIGNALS);
                tree.signals.extend(signal.map(|signal| (signal, reach)));
                self.watched.insert(unit);
            }
            None => {}
        }
    }

    fn living(&self, attempt: AttemptId) -> impl Iterator<Item = (Role, Pid)> {
        let trees =
            self.trees.range(Unit { attempt, role: Role::Program }..Unit { attempt, role: Role::Notice });
        trees
            .filter(|(_, tree)| tree.exit.is_none())
            .filter_map(|(unit, tree)| Some((unit.role, tree.leader()?)))
    }

    /// Without cgroups, where the attempt's own processes are.
    pub fn whereabouts(&self, attempt: AttemptId) -> Whereabouts {
        let orphans = self.orphans.iter().filter(|(_, orphan)| orphan.unit.attempt == attempt);
        Whereabouts::Below(
            self.living(attempt).map(|(_, pid)| pid).chain(orphans.map(|(&pid, _)| pid)).collect(),
        )
    }

    /// Whether its program, if it has one here, has a process.
    pub fn has_started(&self, attempt: AttemptId) -> bool {
        self.get(Unit { attempt, role: Role::Program }).is_none_or(|tree| tree.leader().is_some())
    }

    pub fn step_servers(&self, attempt: AttemptId) -> Vec<Pid> {
        self.living(attempt).filter(|&(role, _)| role != Role::Program).map(|(_, pid)| pid).collect()
    }

    pub fn led_by(&mut self, pid: Pid) -> Option<Unit> {
        if !self.leaders.contains_key(&pid) {
            self.register_births();
        }
        self.leaders.get(&pid).copied()
    }

    /// Without cgroups, the unit of a child that the keeper did not start. Every leader inherits its own
    /// orphans while it lives, so this is of one that has ended: by its session, or else the latest.
    pub fn adopt(&mut self, pid: Pid) -> Option<Unit> {
        if !self.orphans.contains_key(&pid) {
            let session = getsid(Some(pid)).ok();
            let mut ended = self.watched.iter().copied().filter(|unit| self.trees[unit].exit.is_some());
            let unit = ended.clone().find(|unit| self.trees[unit].leader() == session);
            let latest =
                self.bereaved.filter(|unit| self.trees.get(unit).is_some_and(|tree| tree.exit.is_some()));
            self.orphans.insert(pid, Orphan { unit: unit.or(latest).or(ended.next())?, first_killed: None });
        }
        self.orphans.get(&pid).map(|orphan| orphan.unit)
    }

    pub fn on_reaped(&mut self, pid: Pid, exit: Exit) {
        let leader_of = self.leaders.remove(&pid);
        self.bereaved = leader_of.or(self.orphans.remove(&pid).map(|orphan| orphan.unit)).or(self.bereaved);
        self.stirred = None;
        if let Some(unit) = leader_of
            && let Some(tree) = self.trees.get_mut(&unit)
        {
            tree.exit = Some(exit);
            self.watched.insert(unit);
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

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let waited = self.stirred.map_or(Duration::ZERO, |since| now - since);
        (!self.watched.is_empty()).then(|| now + (waited / 16).clamp(LOOK_EVERY, 25 * LOOK_EVERY))
    }

    /// Sends signals. Returns the units whose leader has ended, and whose grace is over.
    pub fn advance(&mut self, cgroup_of: impl Fn(AttemptId) -> Option<PathBuf>, now: Instant) -> Vec<Unit> {
        self.register_births();
        let mut ending = Vec::new();
        self.watched.retain(|unit| {
            let Some(tree) = self.trees.get_mut(unit) else { return false };
            if tree.exit.is_none() {
                let below = |leader| Whereabouts::Below(vec![leader]);
                return tree.send_signals(|leader| {
                    cgroup_of(unit.attempt).map_or(below(leader), Whereabouts::Cgroup)
                });
            }
            tree.in_grace = tree.in_grace
                && tree
                    .leader()
                    .is_some_and(|leader| rustix::process::test_kill_process_group(leader).is_ok());
            let explained = !tree.birth.progress.has_failed() || tree.birth.error.get().is_some();
            ending.extend((!tree.in_grace && explained).then_some(*unit));
            true
        });
        self.stirred = self.stirred.or(Some(now)).filter(|_| !self.watched.is_empty());
        ending
    }

    /// Without cgroups, kills what ended units have left. Keeps in `ending` those of which nothing remains.
    pub fn kill_orphans(&mut self, ending: &mut Vec<Unit>, guard: Option<Pid>, now: Instant) {
        for pid in children::list() {
            if Some(pid) == guard || self.led_by(pid).is_some() {
                continue;
            }
            let unit = self.adopt(pid);
            let is_graced = |tree: &Tree| tree.in_grace && getsid(Some(pid)).ok() == tree.leader();
            if unit.and_then(|unit| self.trees.get(&unit)).is_some_and(is_graced) {
                continue;
            }
            children::signal(pid, Signal::KILL);
            // Whose it is may be a guess, so at first it holds up all of them.
            let killed = self.orphans.get_mut(&pid).map(|orphan| *orphan.first_killed.get_or_insert(now));
            ending
                .retain(|&other| Some(other) != unit && killed.is_none_or(|at| at + ORPHAN_PATIENCE <= now));
        }
    }
}
