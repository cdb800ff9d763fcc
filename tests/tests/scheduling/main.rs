//! Placement, backfill, limits and dependencies, in virtual time.

mod limits;
mod properties;

use std::time::Duration;

use fairing_actors::schedule::Rules;
use fairing_messages::host::Capacity;
use fairing_messages::job::{After, Array, Dependency, JobSpec, Needs, Resources};
use fairing_messages::request::{Alteration, JobRequest};
use fairing_messages::{JobId, TaskId, Timestamp};
use fairing_tests::farm::Farm;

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
