use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_messages::host::{Confinement, Enforcer, Fault, Tracking};
use fairing_messages::job::{Exit, JobRecord, JobSpec, LaunchError, Program, Resources, State, Warning};
use fairing_messages::keeper::Site;
use fairing_messages::settings::Version;
use fairing_messages::step::{Layout, Outline};
use fairing_messages::{JobKey, StepId, TaskId, Timestamp};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const KEEPER: KeeperId = KeeperId(1, 1);
const SLOTS: u32 = 4;

fn attempt(job: u64) -> AttemptId {
    AttemptId { task: TaskId { job: JobId(job), index: 0 }, number: 1 }
}

fn unit(job: u64, role: Role) -> Unit {
    Unit { attempt: attempt(job), role }
}

fn error(stage: LaunchStage) -> LaunchError {
    LaunchError { stage, subject: "it".into(), errno: 5 }
}

fn with_hooks() -> HostSettings {
    HostSettings {
        version: Version(2),
        prolog: Some("/prolog".into()),
        epilog: Some("/epilog".into()),
        ..HostSettings::default()
    }
}

/// Stands in for the keeper's process, and checks what must hold whatever happens.
struct Rig {
    custody: Custody,
    now: Now,
    /// With the signals that each has had.
    alive: BTreeMap<Unit, Vec<u8>>,
    spawned: BTreeSet<Unit>,
    grants: BTreeMap<AttemptId, Arc<Grant>>,
    furnished: BTreeSet<AttemptId>,
    stopped: BTreeSet<AttemptId>,
    step_cores: Vec<Vec<Vec<u32>>>,
    /// Answers that the process owes.
    owed: Vec<Event>,
    seated: BTreeSet<AttemptId>,
    ended: BTreeMap<AttemptId, Outcome>,
    condition: Option<Condition>,
}

impl Rig {
    fn new(settings: HostSettings) -> Self {
        let able = Confinement {
            tracking: Tracking::Cgroup,
            memory: Enforcer::Sampling,
            cpus: Enforcer::None,
            binding: true,
        };
        let mut rig = Self {
            custody: Custody::new(KEEPER, User { uid: 0, gid: 0, name: "root".into() }, able, Vec::new()),
            now: Now { instant: Instant::now(), uptime: Uptime(SECOND) },
            alive: BTreeMap::new(),
            spawned: BTreeSet::new(),
            grants: BTreeMap::new(),
            furnished: BTreeSet::new(),
            stopped: BTreeSet::new(),
            step_cores: Vec::new(),
            owed: Vec::new(),
            seated: BTreeSet::new(),
            ended: BTreeMap::new(),
            condition: None,
        };
        let name = "n1".parse().unwrap();
        rig.send(ToKeeper::Site(Site {
            name,
            libpmix: "".into(),
            slots: SLOTS,
            gpus: None,
            addresses: Vec::new(),
            private: false,
        }));
        rig.send(ToKeeper::Settings(Arc::new(settings)));
        rig.answer();
        rig
    }

    fn send(&mut self, message: ToKeeper) {
        self.custody.on_message(message, self.now);
        self.perform();
    }

    fn order(&mut self, order: Order) {
        self.send(ToKeeper::Orders([order].into()));
    }

    fn event(&mut self, event: Event) {
        if let Event::Vacated(attempt, _) = event {
            self.furnished.remove(&attempt);
        }
        self.custody.on_event(event, self.now);
        self.perform();
    }

    fn answer(&mut self) {
        while let Some(event) = self.owed.pop() {
            self.event(event);
        }
    }

    fn gone(&mut self, unit: Unit, result: Result<Exit, LaunchError>) {
        assert!(self.alive.remove(&unit).is_some(), "{unit:?} is not running");
        self.event(Event::Gone(unit, result));
    }

    fn finish(&mut self, job: u64, role: Role, result: Result<Exit, LaunchError>) {
        self.gone(unit(job, role), result);
        self.answer();
    }

    fn pass(&mut self, time: Duration) {
        let until = self.now.instant + time;
        while self.now.instant < until {
            let next = self.custody.deadline().map_or(until, |at| at.clamp(self.now.instant, until));
            self.now = Now { instant: next, uptime: Uptime(self.now.uptime.0 + (next - self.now.instant)) };
            self.custody.tick(self.now);
            self.perform();
        }
    }

    fn lease(&mut self, time: Duration) {
        self.send(ToKeeper::Lease(Uptime(self.now.uptime.0 + time)));
    }

    fn launch(&mut self, job: u64, spec: JobSpec, first: bool) {
        let (owner, slots) = (User { uid: 7, gid: 7, name: "ann".into() }, spec.resources.ranks);
        let memory = spec.resources.memory;
        let record =
            JobRecord { id: JobId(job), owner, origin: HostName::least(), submitted: Timestamp(0), spec };
        self.order(Order::Define(Arc::new(Definition {
            record,
            key: JobKey([1; 16]),
            program: Some(Arc::default()),
        })));
        self.order(Order::Launch(Launch {
            attempt: attempt(job),
            keeper: KEEPER,
            first,
            is_rerun: false,
            slots,
            memory,
            seats: Vec::new(),
            gpus: Vec::new(),
        }));
    }

    fn start_step(&mut self, job: u64, step: u64, ranks: u32) {
        let layout = Layout::from_counts([("n1".parse().unwrap(), ranks)]).unwrap();
        let outline = Outline {
            id: StepId(step),
            attempt: attempt(job),
            origin: HostName::least(),
            layout,
            fence: Default::default(),
        };
        let (key, program) = (JobKey([1; 16]), Program::default());
        self.send(ToKeeper::StartStep(Arc::new(Plan {
            outline: Arc::new(outline),
            key,
            program,
            cpus: 1,
            gpus: Vec::new(),
            raw_output: false,
            terminal: None,
            manner: Default::default(),
        })));
    }

    fn signals(&self, job: u64, role: Role) -> &[u8] {
        &self.alive[&unit(job, role)]
    }

    fn fault(&self) -> Option<&Fault> {
        self.condition.as_ref()?.fault.as_ref()
    }

    fn perform(&mut self) {
        for effect in self.custody.take_effects() {
            match effect {
                Effect::Check(settings) => self.owed.push(Event::Checked(settings, Ok(()))),
                Effect::Furnish(grant) => {
                    self.furnish(&grant);
                    self.owed.push(Event::Furnished(grant.attempt, Ok(())));
                }
                Effect::Spawn(grant, work) => self.spawn(&grant, work),
                Effect::Terminate(unit) => self.alive.get_mut(&unit).unwrap().push(15),
                Effect::Kill(unit) => self.alive.get_mut(&unit).unwrap().push(9),
                Effect::Signal(unit, signal) => self.alive.get_mut(&unit).unwrap().push(signal.number),
                Effect::Suspend(attempt, true) => assert!(self.stopped.insert(attempt)),
                Effect::Suspend(attempt, false) => assert!(self.stopped.remove(&attempt)),
                Effect::Vacate(attempt) => {
                    assert!(!self.alive.keys().any(|unit| unit.attempt == attempt));
                    self.owed.push(Event::Vacated(attempt, Usage::default()));
                }
                Effect::Tell(FromKeeper::Jobs(report)) => self.hear(report),
                Effect::Tell(FromKeeper::Condition(condition)) => self.condition = Some(condition),
                _ => {}
            }
        }
    }

    fn furnish(&mut self, grant: &Arc<Grant>) {
        let others = self.furnished.iter().filter(|&&other| other != grant.attempt);
        assert!(others.flat_map(|other| &self.grants[other].cores).all(|core| !grant.cores.contains(core)));
        self.furnished.insert(grant.attempt);
        self.grants.insert(grant.attempt, grant.clone());
    }

    fn spawn(&mut self, grant: &Arc<Grant>, work: Work) {
        let (attempt, role) = (grant.attempt, work.role());
        assert!(self.spawned.insert(Unit { attempt, role }) || attempt == PROBE, "{role:?} started twice");
        assert!(!self.ended.contains_key(&attempt) && !self.stopped.contains(&attempt));
        let mut others = self.alive.keys().filter(|unit| unit.attempt == attempt);
        assert!(others.all(|other| other.role.is_tenant() && role.is_tenant()));
        if role.is_tenant() {
            assert!(
                grant.settings.prolog.is_none()
                    || self.spawned.contains(&Unit { attempt, role: Role::Prolog })
            );
            self.furnish(grant);
        } else {
            assert!(!self.furnished.contains(&attempt));
        }
        if let Work::Step(_, cores) = work {
            self.step_cores.push(cores);
        }
        self.alive.insert(Unit { attempt, role }, Vec::new());
    }

    fn hear(&mut self, report: JobsReport) {
        assert!(!report.seated.contains(&PROBE) && !report.preparing.contains(&PROBE));
        self.seated.extend(report.seated);
        for (attempt, outcome, _) in report.ended {
            assert!(!self.alive.keys().any(|unit| unit.attempt == attempt) && attempt != PROBE);
            assert!(!self.furnished.contains(&attempt) && !self.stopped.contains(&attempt));
            if matches!(&outcome.cause, Some(Cause::NotStarted(error)) if error.is_hosts_fault()) {
                assert!(
                    !self
                        .spawned
                        .iter()
                        .any(|unit| unit.attempt == attempt && matches!(unit.role, Role::Step(_)))
                );
            }
            assert_eq!(*self.ended.entry(attempt).or_insert(outcome.clone()), outcome);
        }
    }
}

fn asking(resources: Resources) -> JobSpec {
    JobSpec { resources, ..JobSpec::default() }
}

fn timed(seconds: u32) -> JobSpec {
    let warning = Some(Warning { signal: 10.into(), before: 10 * SECOND });
    JobSpec { warning, ..asking(Resources { time: Some(seconds * SECOND), ..Resources::default() }) }
}

#[test]
fn the_clock_warns_terminates_and_kills_and_stands_still_while_suspended() {
    let mut rig = Rig::new(HostSettings::default());
    rig.launch(1, timed(60), true);
    rig.pass(49 * SECOND);
    for _ in 0..2 {
        rig.order(Order::Suspend(attempt(1), true));
        rig.pass(1000 * SECOND);
    }
    rig.order(Order::Suspend(attempt(1), false));
    for (wait, signals) in
        [(0, &[][..]), (1, &[10]), (9, &[10]), (1, &[10, 15]), (4, &[10, 15]), (1, &[10, 15, 9])]
    {
        rig.pass(wait * SECOND);
        assert_eq!(rig.signals(1, Role::Program), signals);
    }
    rig.finish(1, Role::Program, Ok(Exit::Signal(9)));
    rig.pass(5 * SECOND);
    assert_eq!((rig.signals(1, Role::Notice), rig.ended.len()), (&[9][..], 0));
    rig.finish(1, Role::Notice, Ok(Exit::Signal(9)));
    assert_eq!(rig.ended[&attempt(1)].state(), State::Timeout);
}

#[test]
fn a_lease_that_is_renewed_too_late_saves_nothing() {
    let (mut rig, rerun) = (Rig::new(HostSettings::default()), JobSpec { rerun: true, ..JobSpec::default() });
    rig.launch(1, rerun.clone(), true);
    assert_eq!((rig.ended[&attempt(1)].state(), rig.spawned.len()), (State::Lost, 0));
    rig.lease(10 * SECOND);
    rig.launch(2, rerun, true);
    rig.launch(3, JobSpec::default(), true);
    // The machine sleeps.
    rig.now.uptime.0 += 10 * SECOND;
    rig.lease(10 * SECOND);
    assert_eq!([2, 3].map(|job| rig.signals(job, Role::Program)), [&[9][..], &[]]);
    rig.finish(2, Role::Program, Ok(Exit::Signal(9)));
    assert!(matches!(rig.ended[&attempt(2)].cause, Some(Cause::Lost { how: Loss::Lease, .. })));
}

#[test]
fn no_job_starts_under_settings_that_could_not_be_applied() {
    let mut rig = Rig::new(HostSettings { version: Version(1), ..HostSettings::default() });
    let (settings, refusal) = (Arc::new(with_hooks()), error(LaunchStage::Hook(None)));
    rig.send(ToKeeper::Settings(settings.clone()));
    rig.owed.clear();
    rig.launch(1, JobSpec::default(), true);
    rig.event(Event::Checked(settings.clone(), Err(refusal.clone())));
    rig.launch(2, JobSpec::default(), true);
    assert!(rig.spawned.is_empty());
    assert_eq!(
        [1, 2].map(|job| rig.ended[&attempt(job)].cause.clone().unwrap()).to_vec(),
        vec![Cause::NotStarted(refusal.clone()); 2]
    );
    assert_eq!(
        (rig.fault(), rig.condition.as_ref().unwrap().version),
        (Some(&Fault::Settings(refusal)), Version(1))
    );

    rig.send(ToKeeper::Settings(settings));
    rig.launch(3, JobSpec::default(), true);
    rig.answer();
    assert_eq!(
        (rig.fault(), rig.condition.as_ref().unwrap().version, rig.seated.len()),
        (None, Version(2), 0)
    );
    rig.finish(3, Role::Prolog, Ok(Exit::SUCCESS));
    assert!(rig.seated.contains(&attempt(3)));
}

#[test]
fn only_three_faults_of_the_host_in_a_row_drain_it_until_a_probe_succeeds() {
    use LaunchStage::{Execute, Output, Prepare, User};
    let mut rig = Rig::new(with_hooks());
    for (job, stage) in
        (1..).zip([Execute, Output, User, Prepare, Prepare, Output, Prepare, Prepare, Prepare])
    {
        assert_eq!(rig.fault(), None);
        rig.launch(job, JobSpec::default(), true);
        rig.finish(job, Role::Prolog, Ok(Exit::SUCCESS));
        rig.finish(job, Role::Program, Err(error(stage)));
        rig.finish(job, Role::Epilog, Ok(Exit::SUCCESS));
    }
    for (pause, result) in [(1, Err(error(Prepare))), (2, Err(error(Prepare))), (4, Ok(Exit::SUCCESS))] {
        rig.pass(pause * SECOND - SECOND / 2);
        assert_eq!((rig.fault(), rig.alive.len()), (Some(&Fault::Launches(error(Prepare))), 0));
        rig.pass(SECOND / 2);
        rig.finish(0, Role::Program, result);
    }
    assert_eq!((rig.fault(), rig.custody.deadline()), (None, None));
}

#[test]
fn a_memory_kill_explains_a_step_that_was_already_stopping() {
    let mut rig = Rig::new(HostSettings::default());
    rig.launch(1, asking(Resources { memory: 100, ..Resources::default() }), false);
    rig.answer();
    rig.start_step(1, 1, 1);
    rig.event(Event::Holding(attempt(1), 100));
    rig.order(Order::Stop(attempt(1), None));
    rig.event(Event::Starved(attempt(1), 120));
    assert_eq!(rig.signals(1, Role::Step(StepId(1))), [15, 9]);
    rig.finish(1, Role::Step(StepId(1)), Ok(Exit::Signal(9)));
    assert!(matches!(rig.ended[&attempt(1)].cause, Some(Cause::OutOfMemory { limit: 100, peak: 120, .. })));
}

#[test]
fn steps_that_run_together_get_different_cores_of_their_job() {
    let mut rig = Rig::new(HostSettings::default());
    rig.launch(1, JobSpec::default(), true);
    rig.launch(2, asking(Resources { ranks: 3, ..Resources::default() }), true);
    rig.start_step(2, 1, 2);
    rig.start_step(2, 2, 1);
    rig.finish(2, Role::Step(StepId(1)), Ok(Exit::SUCCESS));
    rig.start_step(2, 3, 1);
    assert_eq!(rig.step_cores, [vec![vec![1], vec![2]], vec![vec![3]], vec![vec![1]]]);
}

/// The rig checks each effect. At the end, every launch must have ended, and left nothing.
#[test]
fn anything_may_happen_in_any_order() {
    for seed in 0..500 {
        println!("seed {seed}");
        let (mut random, mut rig) = (fastrand::Rng::with_seed(seed), Rig::new(HostSettings::default()));
        let mut launched = BTreeSet::new();
        for turn in 0..200 {
            let job = random.u64(1..=1 + turn / 16);
            match random.u8(..16) {
                0..=2 => {
                    let resources = Resources { ranks: random.u32(1..3), memory: 100, ..timed(20).resources };
                    rig.launch(
                        job,
                        JobSpec { rerun: random.bool(), resources, ..timed(20) },
                        random.u8(..4) > 0,
                    );
                    launched.insert(attempt(job));
                }
                3 => rig.start_step(job, random.u64(..3), 1),
                4 => rig.order(Order::Suspend(attempt(job), random.bool())),
                5 if random.bool() => rig.order(Order::Stop(attempt(job), None)),
                5 => rig.event(Event::Holding(attempt(job), random.u64(..200))),
                6 => rig.order(Order::Signal(attempt(job), 10.into())),
                7 => rig.lease(random.u32(..60) * SECOND),
                8 => rig.pass(random.u32(..10) * SECOND),
                9 if random.bool() => rig.send(ToKeeper::Census),
                9 => rig.send(ToKeeper::Settings(Arc::new(if random.bool() {
                    with_hooks()
                } else {
                    HostSettings::default()
                }))),
                10..=12 if !rig.owed.is_empty() => match rig.owed.swap_remove(random.usize(..rig.owed.len()))
                {
                    Event::Checked(settings, _) if random.u8(..4) == 0 => {
                        rig.event(Event::Checked(settings, Err(error(LaunchStage::Prepare))))
                    }
                    Event::Furnished(attempt, _) if random.bool() => {
                        rig.event(Event::Furnished(attempt, Err(error(LaunchStage::Prepare))))
                    }
                    event => rig.event(event),
                },
                _ => {
                    let results = [
                        Ok(Exit::SUCCESS),
                        Ok(Exit::SUCCESS),
                        Ok(Exit::Code(1)),
                        Err(error(LaunchStage::Prepare)),
                    ];
                    if let Some(&unit) = random.choice(rig.alive.keys()) {
                        rig.gone(unit, random.choice(results).unwrap());
                    }
                }
            }
        }
        rig.custody.shut_down(rig.now.instant);
        rig.perform();
        rig.answer();
        while let Some((&unit, signals)) = rig.alive.first_key_value() {
            assert!(signals.contains(&9) || matches!(unit.role, Role::Notice | Role::Epilog));
            rig.gone(unit, Ok(Exit::Signal(9)));
            rig.answer();
        }
        assert!(launched.iter().all(|attempt| rig.ended.contains_key(attempt)));
        assert!(rig.custody.is_idle() && rig.custody.taken_cores.is_empty() && rig.furnished.is_empty());
        rig.ended.clone().into_keys().for_each(|attempt| rig.order(Order::Stored(attempt)));
        assert!(rig.custody.is_empty());
    }
}
