//! The report protocol's rules, one by one.

use fairing_messages::host::{Confinement, Enforcer, Hardware, Profile, Tracking};
use fairing_messages::job::{Exit, JobRecord, JobSpec, Loss, User};
use fairing_messages::keeper::{JobsReport, Order};
use fairing_messages::report::{FromHost, PROTOCOL, PackedPart, Part, ReportList};
use fairing_messages::settings::{HostSettings, Version};
use fairing_messages::{JobKey, TaskId, Timestamp};

use super::*;
use crate::host::admission;
use crate::settings::Timeouts;

const KEEPER: KeeperId = KeeperId(1, 1);
const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    host: ExecHost,
    now: Instant,
    incarnation: u64,
    sequence: u64,
    stored: HostRecord,
    verdicts: Vec<Result<(), Refused>>,
    sent: Vec<Directions>,
    events: Vec<HostEvent>,
}

fn settings(timeouts: Timeouts) -> Arc<Settings> {
    let hosts = HostSettings { version: Version(7), ..HostSettings::default() }.into();
    Settings { timeouts, hosts, ..Settings::default() }.into()
}

fn load(values: &[(&str, f64)]) -> Load {
    values.iter().map(|&(name, value)| (name.into(), value)).collect()
}

fn condition(version: u32) -> Part {
    let (memory, cpus) = (Enforcer::None, Enforcer::None);
    let confinement = Confinement { tracking: Tracking::Cgroup, memory, cpus, binding: false };
    Part::Condition(Some(Condition { version: Version(version), confinement, fault: None }))
}

fn census(seated: &[AttemptId]) -> Part {
    Part::Jobs(JobsReport { complete: Some(KEEPER), seated: seated.into(), ..JobsReport::default() })
}

fn success(attempt: AttemptId) -> Part {
    let outcome = Outcome { exit: Some(Exit::SUCCESS), cause: None };
    Part::Jobs(JobsReport { ended: vec![(attempt, outcome, Usage::default())], ..JobsReport::default() })
}

impl Rig {
    fn start(stored: HostRecord, timeouts: Timeouts) -> Self {
        let now = Instant::now();
        let (incarnation, sequence, verdicts, sent, events) = Default::default();
        let host = ExecHost::new(stored.clone(), settings(timeouts), now);
        Self { host, now, incarnation, sequence, stored, verdicts, sent, events }
    }

    fn up(timeouts: Timeouts) -> Self {
        let mut rig = Self::start(HostRecord::new("n1".parse().unwrap(), Vec::new()), timeouts);
        rig.call_in();
        rig.report(&[Part::FullLoad(load(&[("a", 1.0)])), condition(7), census(&[])]);
        rig
    }

    /// Keeps only what this step has given rise to.
    fn settle(&mut self) {
        (self.verdicts, self.sent, self.events) = Default::default();
        for effect in self.host.take_effects() {
            match effect {
                Effect::Send(ToHost::Admitted { incarnation }) => {
                    (self.incarnation, self.sequence) = (incarnation, 0)
                }
                Effect::Send(ToHost::Directions(directions)) => self.sent.push(directions),
                Effect::Event(event) => self.events.push(event),
                Effect::Store(record) => self.stored = record,
                Effect::Report(verdict) => self.verdicts.push(verdict),
                Effect::Gone => self.stored.public_key = b"gone".into(),
            }
        }
    }

    fn call_in(&mut self) {
        let address = "127.0.0.1:1".parse().unwrap();
        let profile = Profile { hardware: Hardware::default(), address, metrics: address };
        self.host.on_message(FromHost::CallIn(profile), self.now);
        self.settle();
    }

    fn list(&mut self, parts: &[Part]) -> ReportList {
        self.sequence += 1;
        let (host, parts) = (self.stored.name.clone(), parts.iter().map(Part::pack).collect());
        ReportList { protocol: PROTOCOL, host, incarnation: self.incarnation, sequence: self.sequence, parts }
    }

    fn send(&mut self, list: ReportList) {
        self.host.on_message(FromHost::Reports(list), self.now);
        self.settle();
    }

    fn report(&mut self, parts: &[Part]) {
        let list = self.list(parts);
        self.send(list);
    }

    fn assign(&mut self, assignment: Assignment) {
        self.host.on_assignments(vec![assignment]);
        self.settle();
    }

    fn launch(&mut self, job: u64, rerun: bool) -> AttemptId {
        let attempt = AttemptId { task: TaskId { job: JobId(job), index: 0 }, number: 1 };
        let record = JobRecord {
            id: JobId(job),
            owner: User { uid: 0, gid: 0, name: "root".into() },
            origin: self.stored.name.clone(),
            submitted: Timestamp(0),
            spec: JobSpec { rerun, ..JobSpec::default() },
        };
        let definition = Definition { record, key: JobKey([0; 16]), program: None }.into();
        let launch = Launch {
            attempt,
            keeper: KEEPER,
            first: true,
            is_rerun: false,
            slots: 1,
            memory: 0,
            seats: Vec::new(),
            gpus: Vec::new(),
        };
        self.assign(Assignment::Launch { definition, launch });
        attempt
    }

    fn pass(&mut self, seconds: u32) {
        let until = self.now + seconds * SECOND;
        while let Some(deadline) = self.host.deadline().filter(|&deadline| deadline <= until) {
            self.host.tick(deadline);
        }
        self.now = until;
        self.settle();
    }

    fn losses(&self) -> Vec<(u64, Loss)> {
        let loss = |event: &HostEvent| match event {
            HostEvent::Ended(attempt, Outcome { cause: Some(Cause::Lost { how, .. }), .. }, _) => {
                Some((attempt.task.job.0, *how))
            }
            _ => None,
        };
        self.events.iter().filter_map(loss).collect()
    }

    fn state(&self) -> HostState {
        self.host.view().state
    }
}

#[test]
fn lists_are_refused_in_order_and_change_nothing() {
    let mut rig = Rig::up(Timeouts::default());
    let (good, other) = (rig.list(&[Part::FullLoad(load(&[("b", 2.0)]))]), "n2".parse().unwrap());
    let unsupported = ReportList { protocol: PROTOCOL + 1, ..good.clone() };
    assert_eq!(
        admission::check(&ReportList { parts: vec![], ..unsupported.clone() }, &other),
        Err(Refused::Empty)
    );
    assert_eq!(admission::check(&unsupported, &other), Err(Refused::NotAnExecHost));
    assert_eq!(admission::check(&unsupported, &good.host), Err(Refused::Version));
    assert_eq!(admission::check(&good, &good.host), Ok(()));

    let mut cut = good.clone();
    cut.parts.push(PackedPart { kind: 1, bytes: vec![9] });
    let before = rig.host.view();
    for (list, why) in [
        (ReportList { sequence: 1, ..good.clone() }, Refused::Old),
        (ReportList { incarnation: 0, sequence: 99, ..good.clone() }, Refused::Old),
        (cut, Refused::Malformed),
    ] {
        rig.send(list);
        assert_eq!((&rig.verdicts[..], rig.sent.len(), &rig.host.view()), (&[Err(why)][..], 0, &before));
    }
    rig.host.change(HostChange::Remove, "root").unwrap();
    rig.send(good);
    assert_eq!(rig.verdicts, [Err(Refused::UnknownHost)]);
}

#[test]
fn a_restarted_agent_is_heard_at_once_and_unknown_parts_are_skipped() {
    let mut rig = Rig::up(Timeouts::default());
    rig.sequence = u64::MAX - 1;
    rig.report(&[condition(7)]);
    rig.call_in();
    let mut list = rig.list(&[Part::FullLoad(load(&[("b", 2.0)]))]);
    list.parts.insert(0, PackedPart { kind: 999, bytes: vec![1, 2, 3] });
    rig.send(list);
    assert_eq!((&rig.verdicts[..], &*rig.host.view().load), (&[Ok(())][..], &load(&[("b", 2.0)])));
}

#[test]
fn changed_load_needs_a_full_report_since_the_last_silence() {
    let mut rig = Rig::up(Timeouts::default());
    rig.report(&[Part::ChangedLoad(load(&[("b", 2.0), ("c", f64::NAN)])), Part::ChangedLoad(Load::new())]);
    assert_eq!(*rig.host.view().load, load(&[("a", 1.0), ("b", 2.0)]));
    assert!(matches!(&rig.sent[..], [one] if one.acknowledged == [2, 2]));

    rig.pass(60);
    assert_eq!((rig.state(), rig.host.view().load.len()), (HostState::Unknown, 0));
    rig.report(&[Part::ChangedLoad(load(&[("b", 3.0)]))]);
    assert!(
        matches!(&rig.sent[..], [one] if one.acknowledged.is_empty() && one.wants_full_load && one.wants_census)
    );
    assert!(rig.host.view().load.is_empty());
    rig.report(&[census(&[])]);
    assert_eq!(rig.state(), HostState::Up);
}

#[test]
fn settings_go_once_for_a_list_and_hardware_only_when_it_changes() {
    let mut rig = Rig::up(Timeouts::default());
    rig.report(&[condition(7), Part::Hardware(Hardware::default())]);
    assert!(rig.sent.is_empty() && rig.events.is_empty());
    let capacity = Capacity { slots: 8, ..Capacity::default() };
    rig.report(&[condition(6), condition(5), Part::Hardware(Hardware { processors: 8, capacity })]);
    assert!(matches!(&rig.sent[..], [one] if one.settings.as_ref().unwrap().version == Version(7)));
    assert!(matches!(&rig.events[..], [HostEvent::Changed(status)] if status.capacity.slots == 8));
    assert_eq!(rig.stored.profile.unwrap().hardware.processors, 8);
}

#[test]
fn a_silent_host_keeps_its_jobs_for_as_long_as_each_allows() {
    let mut rig = Rig::up(Timeouts { lost: Some(3600 * SECOND), ..Timeouts::default() });
    let [_, _, cancelled] = [(1, false), (2, true), (3, true)].map(|(job, rerun)| rig.launch(job, rerun));
    rig.pass(600);
    assert_eq!(rig.losses(), []);
    rig.assign(Assignment::Stop { attempt: cancelled, cause: None, is_final: true });
    assert_eq!(rig.events[0], HostEvent::Ended(cancelled, Outcome::default(), None));
    rig.pass(62);
    assert_eq!(rig.losses(), [(2, Loss::Lease)]);
    rig.pass(3600 - 662);
    assert_eq!((rig.losses(), rig.stored.abandoned.len()), (vec![(1, Loss::Silence)], 3));
    assert_eq!(rig.host.deadline(), None);
}

#[test]
fn a_new_manager_waits_out_the_longest_lease_that_may_be_held() {
    let mut rig = Rig::up(Timeouts::default());
    let short = Timeouts { rerun: 10 * SECOND, ..Timeouts::default() };
    rig.host.reconfigure(settings(short), rig.now);
    rig.report(&[Part::ChangedLoad(Load::new())]);
    assert_eq!(rig.sent[0].lease, 10 * SECOND);

    let mut rig = Rig::start(rig.stored, short);
    rig.launch(1, true);
    rig.pass(600);
    assert_eq!(rig.losses(), []);
    rig.pass(62);
    assert_eq!(rig.losses(), [(1, Loss::Lease)]);
}

#[test]
fn only_a_complete_report_clears_an_abandoned_attempt_even_across_a_restart() {
    let mut rig = Rig::up(Timeouts::default());
    let attempt = rig.launch(1, true);
    rig.pass(700);
    let mut rig = Rig::start(rig.stored, Timeouts::default());
    rig.call_in();
    rig.report(&[census(&[attempt])]);
    assert!(matches!(rig.sent[0].orders[..], [Order::Stop(stopped, None)] if stopped == attempt));
    assert_eq!(rig.host.status().barred, [JobId(1)].into());

    rig.report(&[success(attempt)]);
    assert!(rig.events.is_empty() && rig.sent[0].wants_census && rig.stored.abandoned.len() == 1);
    rig.report(&[census(&[])]);
    assert!(rig.stored.abandoned.is_empty() && rig.host.status().barred.is_empty());
}

#[test]
fn a_keeper_holds_an_abandoned_attempt_until_its_loss_is_stored() {
    let mut rig = Rig::up(Timeouts { lost: Some(SECOND * 100), ..Timeouts::default() });
    let attempt = rig.launch(1, false);
    [60, 40].into_iter().for_each(|seconds| rig.pass(seconds));
    assert_eq!(rig.losses(), [(1, Loss::Silence)]);
    for part in [census(&[]), census(&[attempt]), success(attempt)] {
        rig.report(&[part]);
        assert!(rig.sent.is_empty() && rig.stored.abandoned.len() == 1, "{:?}", rig.sent);
    }
    rig.assign(Assignment::Stored(attempt));
    assert!(matches!(rig.sent[0].orders[..], [Order::Stored(_)]) && rig.sent[0].wants_census);
    rig.report(&[census(&[])]);
    assert!(rig.host.is_empty());
}

#[test]
fn a_definition_that_crosses_a_census_is_not_left_on_the_keeper() {
    let mut rig = Rig::up(Timeouts::default());
    rig.host.defined.insert(JobId(1));
    rig.report(&[census(&[])]);
    assert!(matches!(rig.sent[0].orders[..], [Order::Forget(JobId(1))]) && rig.host.is_empty());
}

#[test]
fn a_launch_is_repeated_only_to_its_own_keeper_and_an_end_counts_once() {
    let mut rig = Rig::up(Timeouts::default());
    let [first, _] = [1, 2].map(|job| rig.launch(job, false));
    rig.report(&[census(&[first])]);
    let launches = rig.sent[0].orders.iter().filter(|order| matches!(order, Order::Launch(_)));
    assert_eq!(launches.count(), 1);
    rig.report(&[success(first), success(first)]);
    assert!(rig.events.len() == 1 && rig.sent.is_empty(), "it is acknowledged only once it is stored");
    rig.report(&[Part::Jobs(JobsReport { complete: Some(KeeperId(2, 2)), ..JobsReport::default() })]);
    assert_eq!((rig.losses(), rig.sent.len()), (vec![(2, Loss::Restart)], 0));
}

#[test]
fn removal_spares_a_busy_host_and_waits_for_leases() {
    let mut rig = Rig::up(Timeouts::default());
    let attempts = [(1, false), (2, true)].map(|(job, rerun)| rig.launch(job, rerun));
    assert!(matches!(
        rig.host.change(HostChange::Remove, "root"),
        Err(Refusal::HostIsBusy { running: 2, .. })
    ));
    rig.host.on_link_lost();
    rig.host.change(HostChange::Remove, "root").unwrap();
    rig.assign(Assignment::Released);
    assert_eq!(rig.losses(), [(1, Loss::Removal)]);
    rig.pass(662);
    assert_eq!(rig.losses(), [(2, Loss::Lease)]);
    attempts.into_iter().for_each(|attempt| rig.assign(Assignment::Stored(attempt)));
    assert_eq!(rig.stored.public_key, b"gone");
}

#[test]
fn a_host_with_thresholds_takes_no_work_before_its_first_reading() {
    let mut rig = Rig::up(Timeouts::default());
    rig.host.thresholds = load(&[(LOAD_1, 2.0), ("sensed_elsewhere", 1.0)]);
    rig.call_in();
    rig.report(&[Part::FullLoad(Load::new()), condition(7), census(&[])]);
    assert_eq!((rig.host.status().keeper, rig.host.view().state), (None, HostState::Unknown));
    for (value, keeper) in [(3.0, None), (1.0, Some(KEEPER))] {
        rig.report(&[Part::ChangedLoad(load(&[(LOAD_1, value)]))]);
        assert_eq!(rig.host.status().keeper, keeper);
    }
}

#[test]
fn a_load_counts_as_its_tasks_doing_until_ten_minutes_after_the_last() {
    let mut rig = Rig::up(Timeouts::default());
    rig.host.thresholds = load(&[(LOAD_1, 2.0)]);
    let high = || Part::ChangedLoad(load(&[(LOAD_1, 3.0)]));
    rig.report(&[high()]);
    assert!(!rig.host.status().is_cooling);
    let attempt = rig.launch(1, false);
    rig.report(&[success(attempt)]);
    rig.assign(Assignment::Stored(attempt));
    for is_cooling in [true, false] {
        rig.now += COOLING / 2;
        rig.report(&[high()]);
        assert_eq!((rig.host.status().keeper, rig.host.status().is_cooling), (None, is_cooling));
    }
}
