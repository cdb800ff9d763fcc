//! Placement, backfill, limits and dependencies, in virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fairing_actors::schedule::{HostRules, Limits, Quota, Rules};
use fairing_messages::host::Capacity;
use fairing_messages::job::{After, Array, Dependency, JobSpec, Needs, Resources, State};
use fairing_messages::request::{Alteration, JobRequest, Refusal, Reply, Target};
use fairing_messages::{JobId, Size, TaskId, Timestamp};
use fairing_tests::farm::{Farm, Script};
use proptest::prelude::*;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn at(count: u64) -> Timestamp {
    Timestamp(count * 1000)
}

fn hosts(slots: &[u32]) -> Vec<Capacity> {
    slots.iter().map(|&slots| Capacity { slots, memory: 8, gpus: 2, ..Capacity::default() }).collect()
}

/// Each job runs for its place in `lengths`, and later ones for the last.
fn farm(slots: &[u32], lengths: &'static [u64]) -> Farm {
    let length = move |task: TaskId| lengths[(task.job.0 as usize).min(lengths.len()) - 1];
    Farm::new(hosts(slots), Rules::default(), Box::new(move |task| (seconds(length(task)), true)))
}

fn job(ranks: u32, time: Option<u64>) -> JobSpec {
    JobSpec {
        resources: Resources { ranks, time: time.map(seconds), ..Resources::default() },
        ..JobSpec::default()
    }
}

fn array(tasks: u32, spec: JobSpec) -> JobSpec {
    JobSpec { array: Some(Array { indexes: (0..tasks).into(), limit: None }), ..spec }
}

#[test]
fn ranks_are_packed_or_spread_as_asked() {
    let placed = |ranks, hosts| {
        let mut farm = farm(&[4, 2, 2, 4], &[1]);
        farm.submit(
            1,
            JobSpec { resources: Resources { ranks, hosts, ..Resources::default() }, ..job(1, None) },
        )
        .unwrap();
        let seats = &farm.tasks.first_key_value().unwrap().1.seats;
        seats.iter().map(|seat| format!("{}:{} ", seat.host, seat.ranks)).collect::<String>()
    };
    assert_eq!(placed(1, None), "n2:1 ");
    assert_eq!(placed(3, None), "n1:3 ");
    assert_eq!(placed(9, None), "n1:4 n4:4 n2:1 ");
    assert_eq!(placed(7, Some(3)), "n1:3 n2:2 n4:2 ");
}

#[test]
fn only_what_cannot_delay_the_reservation_is_backfilled() {
    let mut farm = farm(&[4], &[100, 10, 1000, 1000, 50, 1000]);
    let [_, wide, long, endless, short] =
        [job(2, Some(100)), job(4, Some(10)), job(1, Some(1000)), job(1, None), job(1, Some(100))]
            .map(|spec| farm.submit(1, spec).unwrap());
    farm.run_until(at(200));
    assert_eq!([short, wide, long, endless].map(|id| farm.start_of(id)), [0, 100, 110, 110].map(Some));
}

#[test]
fn a_long_job_may_use_what_the_reservation_does_not_need() {
    let mut farm = farm(&[4], &[100, 10, 1000]);
    let [_, wide, first, second] = [job(2, Some(100)), job(3, None), job(1, None), job(1, None)]
        .map(|spec| farm.submit(1, spec).unwrap());
    farm.run_until(at(200));
    assert_eq!([first, wide, second].map(|id| farm.start_of(id)), [0, 100, 110].map(Some));
}

#[test]
fn without_backfill_nothing_passes_the_first_job() {
    let rules = Rules { backfill: false, ..Rules::default() };
    let mut farm = Farm::new(hosts(&[2]), rules, Box::new(|_| (seconds(10), true)));
    let [_, _, short] =
        [job(1, Some(99)), job(2, None), job(1, Some(10))].map(|spec| farm.submit(1, spec).unwrap());
    farm.run_until(at(100));
    assert_eq!(farm.start_of(short), Some(20));
}

#[test]
fn a_wide_job_starts_soon_among_endless_small_ones_even_if_its_owner_has_used_more() {
    for (limit, small_jobs_owner) in [(None, 1), (None, 2), (Some(60), 2), (Some(86_400), 2)] {
        let length =
            |task: TaskId| if task.job == JobId(1) { 50 } else { 20 + u64::from(task.index * 7 % 31) };
        let mut farm =
            Farm::new(hosts(&[4; 4]), Rules::default(), Box::new(move |task| (seconds(length(task)), true)));
        farm.submit(1, job(16, None)).unwrap();
        farm.run_until(at(60));
        let small = farm.submit(small_jobs_owner, array(1_000_000, job(1, limit))).unwrap();
        farm.run_until(at(100));
        let wide = farm.submit(1, JobSpec { priority: 1, ..job(16, None) }).unwrap();
        farm.run_until(at(400));
        assert!(farm.start_of(wide).is_some_and(|start| start < 220), "{limit:?}: {:?}", farm.start_of(wide));
        assert!(farm.standings[&small].succeeded > 80, "the small jobs go on afterwards");
    }
}

#[test]
fn a_reservation_moves_away_from_a_task_that_never_ends() {
    let length = |task: TaskId| if task.job == JobId(2) { 1 << 30 } else { 20 + u64::from(task.index % 7) };
    let mut farm =
        Farm::new(hosts(&[2, 2]), Rules::default(), Box::new(move |task| (seconds(length(task)), true)));
    for spec in [array(3, job(1, None)), job(1, None), array(1_000_000, job(1, None))] {
        farm.run_until(farm.now.after(seconds(1)));
        farm.submit(1, spec).unwrap();
    }
    let resources = Resources { cpus: 2, ..Resources::default() };
    let whole_host = farm.submit(2, JobSpec { resources, ..job(1, None) }).unwrap();
    farm.run_until(at(3000));
    assert!(farm.start_of(whole_host).is_some());
}

#[test]
fn a_reservation_moves_away_from_a_suspended_task_whatever_its_time_limit() {
    let length = |task: TaskId| if task.job == JobId(1) { 1 << 30 } else { 20 + u64::from(task.index % 7) };
    let mut farm =
        Farm::new(hosts(&[2, 2]), Rules::default(), Box::new(move |task| (seconds(length(task)), true)));
    let paused = farm.submit(1, job(2, Some(10))).unwrap();
    farm.submit(1, array(1_000_000, job(1, Some(30)))).unwrap();
    let resources = Resources { cpus: 2, ..Resources::default() };
    let whole_host = farm.submit(2, JobSpec { resources, ..job(1, None) }).unwrap();
    farm.ask(1, JobRequest::Suspend(vec![paused.into()])).unwrap();
    farm.run_until(at(300));
    assert_eq!(farm.start_of(whole_host), Some(21));
}

#[test]
fn a_job_that_waits_for_a_licence_holds_up_no_other_and_is_not_starved() {
    let rules = Rules { consumables: [("licence".into(), 2)].into(), ..Rules::default() };
    let mut farm =
        Farm::new(hosts(&[8]), rules, Box::new(|task| (seconds(10 + u64::from(task.index % 2) * 5), true)));
    let licensed = |units| {
        let needs = Needs { consumables: [("licence".into(), units)].into(), ..Needs::default() };
        JobSpec { needs: Some(needs.into()), ..job(1, None) }
    };
    farm.submit(1, array(1000, licensed(1))).unwrap();
    farm.run_until(at(1));
    let [both, plain] = [licensed(2), job(4, None)].map(|spec| farm.submit(2, spec).unwrap());
    farm.run_until(at(100));
    assert_eq!([plain, both].map(|id| farm.start_of(id)), [Some(1), Some(15)]);
}

fn limited(slots: &[u32], quota: Quota, backfill: bool) -> Farm {
    let limits = Limits { projects: [("p".into(), quota)].into(), ..Limits::default() };
    let rules = Rules { limits, backfill, ..Rules::default() };
    Farm::new(hosts(slots), rules, Box::new(|task| (seconds(100 * task.job.0), true)))
}

fn in_project(resources: Resources) -> JobSpec {
    JobSpec { resources, project: Some("p".into()), ..JobSpec::default() }
}

#[test]
fn a_job_is_refused_if_every_placement_is_over_a_limit() {
    let (any, none) = (Resources::default(), Quota::default());
    let (slots, gpus) =
        (|most| Quota { slots: Some(most), ..none }, |most| Quota { gpus: Some(most), ..none });
    for (resources, quota, excess) in [
        (Resources { is_exclusive: true, ..any }, slots(1), Some(2)),
        (Resources { is_exclusive: true, ..any }, slots(2), None),
        (Resources { is_exclusive: true, cpus: 3, ..any }, slots(3), Some(4)),
        (Resources { is_exclusive: true, ranks: 2, hosts: Some(2), ..any }, slots(5), Some(6)),
        (Resources { gpus: 1, ranks: 4, ..any }, gpus(1), None),
        (Resources { gpus: 1, ranks: 9, ..any }, gpus(2), Some(3)),
        (Resources { memory: 5, ranks: 5, ..any }, Quota { memory: Some(Size(9)), ..none }, Some(10)),
    ] {
        let mut farm = limited(&[2, 4, 4], quota, true);
        match farm.submit(1, in_project(resources)) {
            Ok(id) => assert_eq!((farm.start_of(id), excess), (Some(0), None), "{resources:?}"),
            Err(Refusal::OverQuota(over)) => assert_eq!(Some(over.wanted), excess, "{resources:?}"),
            Err(other) => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_job_that_is_over_a_limit_on_the_free_hosts_lets_others_have_them() {
    for backfill in [true, false] {
        let mut farm = limited(&[2, 4], Quota { slots: Some(2), ..Quota::default() }, backfill);
        let alone = Resources { is_exclusive: true, ..Resources::default() };
        let [_, over, other] =
            [job(1, None), in_project(alone), job(4, None)].map(|spec| farm.submit(1, spec).unwrap());
        farm.run_until(at(1000));
        assert_eq!([other, over].map(|id| farm.start_of(id)), [0, 100].map(Some));
    }
}

#[test]
fn a_job_cannot_be_moved_into_a_project_that_has_its_fill() {
    let mut farm = limited(&[1], Quota { jobs: Some(1), ..Quota::default() }, true);
    let [_, moved] =
        [in_project(Resources::default()), job(1, None)].map(|spec| farm.submit(1, spec).unwrap());
    let change = Alteration { project: Some("p".into()), ..Alteration::default() };
    let answer = farm.ask(1, JobRequest::Alter(vec![moved.into()], change.into()));
    assert!(
        matches!(&answer, Ok(Reply::Done(refused)) if matches!(refused[..], [(_, Refusal::OverQuota(_))]))
    );
    farm.run_until(at(1000));
    assert_eq!(farm.start_of(moved), Some(100));
}

fn with_slots_for_each_user(most: u64, script: Script) -> Farm {
    let users = [("default".into(), Quota { slots: Some(most), ..Quota::default() })].into();
    Farm::new(
        hosts(&[16]),
        Rules { limits: Limits { users, ..Limits::default() }, ..Rules::default() },
        script,
    )
}

#[test]
fn smaller_jobs_under_one_limit_do_not_starve_a_wide_one() {
    for limit in [None, Some(60), Some(86_400)] {
        let length = |task: TaskId| (seconds(20 + u64::from(task.index * 7 % 31)), true);
        let mut farm = with_slots_for_each_user(4, Box::new(length));
        let small = farm.submit(1, array(1_000_000, job(1, limit))).unwrap();
        farm.run_until(at(100));
        let wide = farm.submit(1, JobSpec { priority: 1, ..job(4, None) }).unwrap();
        let others = farm.submit(2, job(4, None)).unwrap();
        farm.run_until(at(2000));
        assert_eq!(farm.start_of(others), Some(100));
        assert!(farm.start_of(wide).is_some_and(|start| start < 800), "{limit:?}: {:?}", farm.start_of(wide));
        assert!(farm.standings[&small].succeeded > 100, "the small jobs go on afterwards");
    }
}

#[test]
fn an_exclusive_job_takes_the_hosts_that_keep_it_within_its_limit() {
    let users = [("default".into(), Quota { slots: Some(8), ..Quota::default() })].into();
    let rules = Rules { limits: Limits { users, ..Limits::default() }, ..Rules::default() };
    let mut farm = Farm::new(hosts(&[3, 6, 2, 12]), rules, Box::new(|_| (seconds(10), true)));
    let mut submit = |ranks, hosts| {
        let resources = Resources { ranks, hosts, is_exclusive: true, ..Resources::default() };
        farm.submit(1, JobSpec { resources, ..JobSpec::default() })
    };
    let accepted = [(2, Some(2)), (7, None), (6, Some(2))].map(|(ranks, hosts)| submit(ranks, hosts));
    assert!(matches!(&accepted[2], Err(Refusal::OverQuota(excess)) if excess.wanted == 9), "{accepted:?}");
    farm.run_until(at(100));
    assert_eq!(accepted.map(|id| farm.start_of(id.ok()?)), [Some(0), Some(10), None]);
}

#[test]
fn a_claim_on_a_limit_yields_to_what_is_brief_or_urgent_and_ends_with_its_job() {
    let mut farm = with_slots_for_each_user(4, Box::new(|_| (seconds(100), true)));
    let urgent = JobSpec { priority: 1, ..job(1, None) };
    let [_, wide, long, brief, urgent] =
        [job(1, Some(100)), job(4, None), job(1, Some(101)), job(1, Some(100)), urgent]
            .map(|spec| farm.submit(1, spec).unwrap());
    farm.run_until(at(7));
    assert_eq!([long, brief, urgent].map(|id| farm.start_of(id)), [None, Some(0), Some(0)]);
    farm.ask(1, JobRequest::Cancel(vec![wide.into()])).unwrap();
    assert_eq!(farm.start_of(long), Some(7));
}

#[test]
fn a_claim_that_has_been_passed_does_not_pass_in_turn() {
    let mut farm = with_slots_for_each_user(4, Box::new(|task| (seconds(10 * task.job.0), true)));
    let high = JobSpec { priority: 1, ..job(4, Some(3600)) };
    let [.., low, high] = [job(2, Some(10)), job(2, Some(20)), job(2, Some(3600)), high]
        .map(|spec| farm.submit(1, spec).unwrap());
    farm.run_until(at(1000));
    assert_eq!([high, low].map(|id| farm.start_of(id)), [Some(20), Some(60)]);
}

/// Each job runs for its place in `lengths`, and project `p` may have four slots.
fn four_slots_for_the_project(slots: &[u32], lengths: &'static [u64]) -> Farm {
    let projects = [("p".into(), Quota { slots: Some(4), ..Quota::default() })].into();
    let rules = Rules { limits: Limits { projects, ..Limits::default() }, ..Rules::default() };
    Farm::new(hosts(slots), rules, Box::new(|task| (seconds(lengths[task.job.0 as usize - 1]), true)))
}

fn on(hosts: &str, spec: JobSpec) -> JobSpec {
    JobSpec { needs: Some(Needs { hosts: Some(hosts.parse().unwrap()), ..Needs::default() }.into()), ..spec }
}

#[test]
fn a_claimant_that_waits_for_hosts_lets_jobs_pass_that_end_before_then() {
    let mut farm = four_slots_for_the_project(&[4, 8], &[900, 3, 10, 1, 1]);
    let charged = |ranks, time| in_project(job(ranks, Some(time)).resources);
    let mut submit = |(host, spec)| farm.submit(1, on(host, spec)).unwrap();
    let [.., wide] =
        [("n1", job(4, Some(900))), ("n2", charged(1, 3)), ("n1", charged(4, 60))].map(&mut submit);
    let [brief, long] = [("n2", charged(1, 100)), ("n2", charged(1, 1000))].map(submit);
    farm.run_until(at(2000));
    assert_eq!([brief, wide, long].map(|id| farm.start_of(id)), [3, 900, 910].map(Some));
}

#[test]
fn a_job_that_is_over_a_limit_on_large_hosts_starts_when_a_small_one_is_free() {
    let mut farm = four_slots_for_the_project(&[8, 2, 1], &[900, 4, 10]);
    let alone = in_project(Resources { is_exclusive: true, ..Resources::default() });
    let [.., alone] =
        [on("n3", in_project(Resources::default())), on("n2", job(1, None)), on("n1,n2", alone)]
            .map(|spec| farm.submit(1, spec).unwrap());
    farm.run_until(at(2000));
    assert_eq!(farm.start_of(alone), Some(4));
}

#[test]
fn a_wide_job_keeps_its_reservation_while_its_hosts_are_above_a_load_threshold() {
    let mut farm = farm(&[2, 2], &[10, 50, 10]);
    let [_, _, wide, small] = [job(2, None), job(2, None), job(4, None), array(100, job(1, None))]
        .map(|spec| farm.submit(1, spec).unwrap());
    for (time, host, is_cooling) in [(1, "n1", true), (2, "n2", true), (30, "n1", false), (90, "n2", false)] {
        farm.run_until(at(time));
        farm.set_cooling(host, hosts(&[2]).remove(0), is_cooling);
    }
    farm.run_until(at(1000));
    assert_eq!([wide, small].map(|id| farm.start_of(id)), [90, 100].map(Some));
}

#[test]
fn a_singleton_waits_for_every_earlier_job_of_its_name_and_owner() {
    let mut farm = farm(&[8], &[10]);
    let singleton = || JobSpec { is_singleton: true, ..job(1, None) };
    let [_, cancelled, second, renamed, third, others] = [
        (1, job(1, None)),
        (1, singleton()),
        (1, singleton()),
        (1, singleton()),
        (1, singleton()),
        (2, singleton()),
    ]
    .map(|(uid, spec)| farm.submit(uid, spec).unwrap());
    farm.ask(1, JobRequest::Cancel(vec![cancelled.into()])).unwrap();
    farm.run_until(at(3));
    let change = Alteration { name: Some("other".into()), ..Alteration::default() };
    farm.ask(1, JobRequest::Alter(vec![renamed.into()], change.into())).unwrap();
    farm.run_until(at(100));
    assert_eq!([others, renamed, second, third].map(|id| farm.start_of(id)), [0, 3, 10, 20].map(Some));
}

#[test]
fn priority_and_start_time_can_be_changed() {
    let mut farm = farm(&[1], &[10]);
    let [_, early, late, timed] = [0, 0, 0, 500]
        .map(|begin| farm.submit(1, JobSpec { begin: Some(at(begin)), ..job(1, None) }).unwrap());
    let mut alter = |id: JobId, change: Alteration| {
        farm.ask(1, JobRequest::Alter(vec![id.into()], change.into())).unwrap()
    };
    alter(late, Alteration { priority: Some(1), ..Alteration::default() });
    alter(timed, Alteration { begin: Some(at(77)), ..Alteration::default() });
    farm.run_until(at(1000));
    assert_eq!([late, early, timed].map(|id| farm.start_of(id)), [10, 20, 77].map(Some));
}

#[test]
fn a_chain_of_any_length_is_called_off_and_a_million_tasks_stay_ranges() {
    let mut farm = farm(&[1], &[10]);
    let after = |job: JobId, after| JobSpec {
        after: vec![Dependency { on: job.into(), after }],
        ..JobSpec::default()
    };
    let first = farm.submit(1, array(1_000_000, job(1, None))).unwrap();
    let mut last = farm.submit(1, array(1_000_000, after(first, After::EachTask))).unwrap();
    let second = last;
    for _ in 0..20_000 {
        last = farm.submit(1, after(last, After::Success)).unwrap();
    }
    farm.ask(1, JobRequest::Cancel(vec![first.into()])).unwrap();
    assert!(farm.standings[&last].ended.is_some() && farm.standings[&second].unsuccessful == 1_000_000);
    assert!(farm.tasks.len() <= 2);
}

fn specs() -> impl Strategy<Value = (u32, JobSpec)> {
    let sizes = (1u32..7, prop::option::of(1u32..4), 1u32..3, 0u64..6, 0u64..3, 0u32..3);
    let extras =
        (prop::option::of(1u64..40), prop::bool::weighted(0.1), 0u64..3, 0u64..3, prop::bool::weighted(0.2));
    let kinds = prop::sample::select(
        &[After::Success, After::Failure, After::Any, After::EachTask, After::EachTaskEnd][..],
    );
    let after = prop::collection::vec((1u64..12, prop::option::weighted(0.2, 0u32..3), kinds), 0..2);
    (1u32..4, sizes, extras, after).prop_map(|(uid, sizes, extras, after)| {
        let (
            (ranks, hosts, cpus, memory, memory_per_slot, gpus),
            (time, is_exclusive, disk, licence, is_fast),
        ) = (sizes, extras);
        let (hosts, time) = (hosts.map(|hosts| hosts.min(ranks)), time.map(seconds));
        let resources = Resources {
            ranks,
            hosts,
            cpus,
            memory,
            memory_per_slot,
            may_exceed_memory: false,
            gpus,
            time,
            is_exclusive,
            is_simulated: false,
        };
        let consumables =
            [("disk".into(), disk), ("licence".into(), licence)].into_iter().filter(|&(_, units)| units > 0);
        let features = is_fast.then(|| "fast".into()).into_iter().collect();
        let needs = Some(Needs { consumables: consumables.collect(), features, ..Needs::default() }.into());
        let after = after
            .into_iter()
            .map(|(job, index, after)| Dependency { on: Target { job: JobId(job), index }, after });
        let (project, priority) = ((ranks % 2 == 0).then(|| "p".into()), (memory % 2) as i32);
        (
            uid,
            array(
                3,
                JobSpec { resources, needs, project, priority, after: after.collect(), ..JobSpec::default() },
            ),
        )
    })
}

fn site() -> Rules {
    let host = |disk, features: &[&str]| HostRules {
        features: features.iter().map(|&name| name.into()).collect(),
        consumables: [("disk".into(), disk)].into(),
        ..HostRules::default()
    };
    Rules {
        hosts: [("n[1-9]".parse().unwrap(), host(3, &[])), ("n[2-3]".parse().unwrap(), host(3, &["fast"]))]
            .into(),
        consumables: [("licence".into(), 3)].into(),
        limits: Limits {
            users: [
                ("u1".into(), Quota { running: Some(2), ..Quota::default() }),
                ("u2".into(), Quota { slots: Some(7), ..Quota::default() }),
            ]
            .into(),
            projects: [("p".into(), Quota { slots: Some(8), ..Quota::default() })].into(),
        },
        ..Rules::default()
    }
}

proptest! {
    #[test]
    fn all_that_is_accepted_ends_and_nothing_is_overbooked_or_starts_too_soon(
        slots in prop::collection::vec(0u32..8, 1..6),
        jobs in prop::collection::vec((specs(), 0u64..8), 0..25),
    ) {
        let succeeds = |task: TaskId| !(task.job.0 + u64::from(task.index) * 3).is_multiple_of(7);
        let script = move |task: TaskId| (seconds(1 + (task.job.0 * 5 + u64::from(task.index)) % 13), succeeds(task));
        let (mut farm, mut accepted) = (Farm::new(hosts(&slots), site(), Box::new(script)), BTreeMap::new());
        for ((uid, spec), pause) in jobs {
            farm.run_until(farm.now.after(seconds(pause)));
            accepted.extend(farm.submit(uid, spec.clone()).ok().map(|id| (id, (uid, spec))));
        }
        farm.run_until(at(100_000));
        for id in accepted.keys() {
            let standing = &farm.standings[id];
            prop_assert!(standing.ended.is_some() && standing.succeeded + standing.unsuccessful == 3, "job {id}: {standing:?}");
        }

        let started = || farm.tasks.values().filter(|task| task.started.is_some());
        for task in started() {
            let (mut used, mut gpus) = (BTreeMap::<String, u64>::new(), BTreeSet::new());
            for other in started().filter(|other| other.started <= task.started && task.started < other.ended) {
                let (uid, spec) = &accepted[&other.attempt.task.job];
                let needs = spec.needs.as_ref().unwrap();
                let units = |name: &str| needs.consumables.get(name).copied().unwrap_or(0);
                let mut take = |what: String, amount, most| {
                    let all = used.entry(what.clone()).and_modify(|all| *all += amount).or_insert(amount);
                    assert!(*all <= most, "{what} is overbooked");
                };
                take("licence".into(), units("licence"), 3);
                take("u1".into(), u64::from(*uid == 1), 2);
                prop_assert_eq!(other.seats.iter().map(|seat| seat.ranks).sum::<u32>(), spec.resources.ranks);
                for seat in &other.seats {
                    let number: usize = seat.host.as_str()[1..].parse().unwrap();
                    let (all, asked) = (u64::from(slots[number - 1]), u64::from(seat.ranks * spec.resources.cpus));
                    take(format!("slots of {number}"), if spec.resources.is_exclusive { all } else { asked }, all);
                    take(format!("memory of {number}"), spec.resources.memory_for(asked), 8);
                    take(format!("disk of {number}"), units("disk"), 3);
                    prop_assert!(needs.features.is_empty() || matches!(number, 2 | 3));
                    prop_assert_eq!(seat.gpus.len() as u32, spec.resources.gpus);
                    prop_assert!(seat.gpus.iter().all(|&gpu| gpu < 2 && gpus.insert((number, gpu))));
                }
            }
        }

        // A task has run exactly if all its dependencies were met, and only after they were.
        for (&job, index) in accepted.keys().flat_map(|job| (0..3).map(move |index| (job, index))) {
            let start = farm.tasks.get(&TaskId { job, index }).and_then(|task| task.started);
            let mut are_met = true;
            for Dependency { on, after } in &accepted[&job].1.after {
                let only = if after.is_task_by_task() { Some(index) } else { on.index };
                let theirs = only.map_or(0..3, |index| index..index + 1).map(|index| farm.tasks.get(&TaskId { job: on.job, index }));
                prop_assert!(start.is_none() || theirs.clone().flatten().all(|task| task.ended <= start));
                let is_success = theirs.clone().all(|task| task.is_some_and(|task| task.outcome.as_ref().unwrap().state() == State::Completed));
                are_met &= matches!(after, After::Any | After::EachTaskEnd) || is_success != (*after == After::Failure);
            }
            prop_assert_eq!(start.is_some(), are_met, "task {}.{}", job, index);
        }
    }
}
