//! The queue, an exec host and a keeper together, while messages are lost and each of them restarts.

use std::collections::{BTreeMap, VecDeque};

use std::sync::Arc;

use fairing_messages::host::{Capacity, Confinement, Enforcer, Hardware, HostRecord, Profile, Tracking};
use fairing_messages::job::{After, Array, Exit, OutputFiles, Program, User};
use fairing_messages::keeper::Definition;
use fairing_messages::peer::{RequestId, SessionId};
use fairing_messages::report::{FromHost, ToHost};
use fairing_messages::request::{JobRequest, Reply, Submission, Target};
use fairing_messages::settings::{HostSettings, Version};
use fairing_messages::{KeeperId, TaskId, Uptime};
use proptest::prelude::*;

use super::*;
use crate::exec::custody::{self, Custody, Event, Now, Unit};
use crate::exec::reporting::{self, Reporting};
use crate::host::{self, ExecHost};
use crate::job::Caller;
use crate::settings::Settings;

const SLOTS: u32 = 3;
const NOW: Timestamp = Timestamp(1);

#[derive(Default)]
struct Disk {
    jobs: BTreeMap<JobId, (Arc<Definition>, Standing)>,
    tasks: BTreeMap<TaskId, TaskRecord>,
}

impl Disk {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Submitted(job) => _ = self.jobs.insert(job.record.id, (job, Standing::default())),
            Change::Standing(id, standing) => self.jobs.get_mut(&id).unwrap().1 = standing,
            Change::Task(task) => _ = self.tasks.insert(task.attempt.task, task),
            Change::Altered(job) => self.jobs.get_mut(&job.record.id).unwrap().0 = job.clone(),
            Change::Requeued(task) => _ = self.tasks.remove(&task.attempt.task),
            Change::Shares(_)
            | Change::HostGone(_)
            | Change::Revoked(_)
            | Change::Host(_)
            | Change::Token(_) => {}
        }
    }

    fn recover(&self) -> Recovered {
        let live_tasks =
            |id| self.tasks.values().filter(move |task| task.attempt.task.job == id && task.ended.is_none());
        let (ended, live): (Vec<_>, Vec<_>) =
            self.jobs.values().cloned().partition(|(_, standing)| standing.ended.is_some());
        Recovered {
            last_id: self.jobs.len() as u64,
            live: live
                .into_iter()
                .map(|(job, standing)| {
                    (job.clone().into(), standing, live_tasks(job.record.id).cloned().collect())
                })
                .collect(),
            unsuccessful: ended
                .iter()
                .filter_map(|(job, standing)| Some((job.record.id, standing.failures()?)))
                .collect(),
            recent: self.jobs.values().map(|(job, _)| (NOW, 0, job.key, job.record.id)).collect(),
            hosts: vec![record()],
            ..Recovered::default()
        }
    }
}

fn record() -> HostRecord {
    let (capacity, address) =
        (Capacity { slots: SLOTS, ..Capacity::default() }, "127.0.0.1:1".parse().unwrap());
    let profile = Some(Profile { hardware: Hardware { capacity, processors: 1 }, address, metrics: address });
    HostRecord { profile, ..HostRecord::new("n1".parse().unwrap(), Vec::new()) }
}

/// Version 0 would tell the host's actor that a new keeper has them already.
fn settings() -> Arc<Settings> {
    let hosts = Arc::new(HostSettings { version: Version(1), ..HostSettings::default() });
    Arc::new(Settings { hosts, ..Settings::default() })
}

fn keeper(number: u32) -> Custody {
    let able = Confinement {
        tracking: Tracking::Cgroup,
        memory: Enforcer::Sampling,
        cpus: Enforcer::None,
        binding: false,
    };
    Custody::new(KeeperId(0, number), User { uid: 0, gid: 0, name: "root".into() }, able, Vec::new())
}

#[derive(Clone, Debug)]
enum Move {
    /// The same key again is a retry.
    Submit {
        key: u8,
        tasks: u32,
        after: Option<u64>,
        rerun: bool,
    },
    Cancel(u64, Option<u32>),
    Commit,
    CarryDown,
    CarryUp,
    Exit(usize, u8),
    BreakLink,
    RestartManager,
    ReplaceKeeper,
}

struct World {
    clock: Instant,
    disk: Disk,
    queue: Queue,
    host: ExecHost,
    custody: Custody,
    keepers: u32,
    down: VecDeque<ToHost>,
    up: VecDeque<FromHost>,
    reporting: Reporting,
    running: Vec<Unit>,
    starts: BTreeMap<TaskId, u32>,
    exits: BTreeMap<TaskId, Exit>,
    ids: BTreeMap<SessionId, JobId>,
}

impl World {
    fn new() -> Self {
        let (clock, disk) = (Instant::now(), Disk::default());
        Self {
            queue: Queue::recover(&mut disk.recover(), &Settings::default(), NOW),
            host: ExecHost::new(record(), settings(), clock),
            custody: keeper(0),
            keepers: 0,
            down: VecDeque::new(),
            up: record().profile.map(FromHost::CallIn).into_iter().collect(),
            reporting: Reporting::new(record().name, record().profile.unwrap(), Uptime::default, clock),
            running: Vec::new(),
            starts: BTreeMap::new(),
            exits: BTreeMap::new(),
            ids: BTreeMap::new(),
            clock,
            disk,
        }
    }

    fn now(&self) -> Now {
        Now { instant: self.clock, uptime: Uptime::default() }
    }

    fn ask(&mut self, session: u8, request: JobRequest) {
        let (host, user) = (record().name, User { uid: 0, gid: 0, name: "root".into() });
        let ticket = Ticket {
            host: host.clone(),
            request: RequestId { session: SessionId(session.into()), number: 0 },
        };
        self.queue.on_request(
            ticket,
            &Caller { user, host, trusted: true, is_admin: true },
            request,
            NOW,
            self.clock,
        );
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::Submit { key, tasks, after, rerun } => {
                let array = Some(Array { indexes: (0..tasks).into(), limit: Some(2) });
                let (after, files) = (
                    after
                        .map(|job| Dependency { on: JobId(job).into(), after: After::Success })
                        .into_iter()
                        .collect(),
                    Some(OutputFiles { stdout: "/".into(), ..OutputFiles::default() }),
                );
                let spec = JobSpec { name: "job".into(), array, after, rerun, files, ..JobSpec::default() };
                let program = Some(
                    Program { arguments: vec!["true".into()], directory: "/".into(), ..Program::default() }
                        .into(),
                );
                self.ask(
                    key,
                    JobRequest::Submit(
                        Submission { key: JobKey([key; 16]), spec, program, held: false }.into(),
                    ),
                );
            }
            Move::Cancel(job, index) => {
                self.ask(u8::MAX, JobRequest::Cancel(vec![Target { job: JobId(job), index }]))
            }
            Move::Commit => self.commit(),
            Move::CarryDown => self
                .down
                .pop_front()
                .into_iter()
                .for_each(|message| self.reporting.on_manager(message, self.clock)),
            Move::CarryUp => {
                self.up.pop_front().into_iter().for_each(|message| self.host.on_message(message, self.clock))
            }
            Move::Exit(which, code) if !self.running.is_empty() => {
                let unit = self.running.swap_remove(which % self.running.len());
                self.exits.insert(unit.attempt.task, Exit::Code(code));
                self.custody.on_event(Event::Gone(unit, Ok(Exit::Code(code))), self.now());
            }
            Move::Exit(..) => {}
            Move::BreakLink => {
                (self.down, self.up) = Default::default();
                self.reporting.on_manager_link(true);
                self.host.on_link_lost();
            }
            Move::RestartManager => {
                (self.queue, self.host) = (
                    Queue::recover(&mut self.disk.recover(), &Settings::default(), NOW),
                    ExecHost::new(record(), settings(), self.clock),
                );
                self.commit();
                self.make(Move::BreakLink);
            }
            Move::ReplaceKeeper => {
                (self.keepers, self.running) = (self.keepers + 1, Vec::new());
                self.custody = keeper(self.keepers);
                self.reporting.on_keeper_link(false);
                self.reporting.on_keeper_link(true);
            }
        }
        self.pass_effects_on();
    }

    fn commit(&mut self) {
        let (Batch { changes, effects }, mut assignments) = (self.queue.take_batch(NOW), Vec::new());
        changes.into_iter().for_each(|change| self.disk.apply(change));
        for effect in effects {
            match effect {
                Effect::Answer(ticket, Ok(Reply::Submitted(id))) => {
                    assert!(self.disk.jobs.contains_key(&id), "an id was given before its job was stored");
                    assert_eq!(
                        *self.ids.entry(ticket.request.session).or_insert(id),
                        id,
                        "a retry made a second job"
                    );
                }
                Effect::Assign(_, assignment) => assignments.push(assignment),
                _ => {}
            }
        }
        self.host.on_assignments(assignments);
    }

    fn pass_effects_on(&mut self) {
        for effect in self.host.take_effects() {
            match effect {
                host::Effect::Send(message) => self.down.push_back(message),
                host::Effect::Event(event) => self.queue.on_host(&record().name, event, NOW),
                _ => {}
            }
        }
        for effect in self.custody.take_effects() {
            match effect {
                custody::Effect::Spawn(grant, work) => self
                    .start(Unit { attempt: grant.attempt, role: work.role() }, &grant.definition.record.spec),
                custody::Effect::Check(settings) => {
                    self.custody.on_event(Event::Checked(settings, Ok(())), self.now())
                }
                custody::Effect::Vacate(attempt) => {
                    self.custody.on_event(Event::Vacated(attempt, Default::default()), self.now())
                }
                custody::Effect::Tell(message) => self.reporting.on_keeper(message),
                _ => {}
            }
        }
        for effect in self.reporting.take_effects() {
            match effect {
                reporting::Effect::TellManager(message) => self.up.push_back(message),
                reporting::Effect::TellKeeper(message) => self.custody.on_message(message, self.now()),
                _ => {}
            }
        }
    }

    fn start(&mut self, unit: Unit, spec: &JobSpec) {
        let task = unit.attempt.task;
        let starts = self.starts.entry(task).or_default();
        *starts += 1;
        assert!(*starts == 1 || spec.rerun && *starts <= unit.attempt.number, "{task:?} ran twice");
        assert!(self.running.iter().all(|other| other.attempt.task != task), "two attempts at once");
        assert!(
            spec.after.iter().map(|dependency| &dependency.on.job).all(|id| self.disk.jobs[id]
                .1
                .ended
                .is_some()
                && self.disk.jobs[id].1.unsuccessful == 0)
        );
        self.running.push(unit);
        assert!(self.running.len() <= SLOTS as usize);
        assert!(self.running.iter().filter(|other| other.attempt.task.job == task.job).count() <= 2);
    }
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let submit = (0u8..12, 1u32..5, prop::option::weighted(0.3, 1u64..6), any::<bool>());
    let one = prop_oneof![
        3 => submit.prop_map(|(key, tasks, after, rerun)| Move::Submit { key, tasks, after, rerun }),
        1 => (1u64..8, prop::option::of(0u32..4)).prop_map(|(job, index)| Move::Cancel(job, index)),
        8 => Just(Move::Commit),
        10 => Just(Move::CarryDown),
        10 => Just(Move::CarryUp),
        4 => (any::<usize>(), prop_oneof![4 => Just(0), 1 => Just(3)]).prop_map(|(which, code)| Move::Exit(which, code)),
        1 => prop_oneof![Just(Move::BreakLink), Just(Move::RestartManager), Just(Move::ReplaceKeeper)],
    ];
    prop::collection::vec(one, 0..300)
}

proptest! {
    #[test]
    fn every_task_ends_once_with_its_own_status(moves in moves()) {
        let mut world = World::new();
        let calm = [Move::Commit, Move::CarryDown, Move::Exit(0, 0), Move::CarryUp].into_iter().cycle().take(1000);
        moves.into_iter().chain(calm).for_each(|next| world.make(next));

        prop_assert!(world.queue.jobs.is_empty() && world.custody.is_empty() && world.host.view().used_slots == 0);
        for (job, standing) in world.disk.jobs.values() {
            prop_assert!(standing.ended.is_some());
            prop_assert_eq!(standing.succeeded + standing.unsuccessful, job.record.spec.array.as_ref().unwrap().indexes.len());
        }
        for (task, record) in &world.disk.tasks {
            let outcome = record.outcome.as_ref().unwrap();
            prop_assert!(outcome.cause.is_some() || outcome.exit == Some(world.exits[task]));
            prop_assert!(outcome.state() != State::Lost || world.keepers > 0, "lost without cause");
        }
    }
}
