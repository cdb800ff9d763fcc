//! Limits on users and projects, and claims on them.

use fairing_actors::schedule::{Limits, Quota, Rules};
use fairing_messages::job::{JobSpec, Needs, Resources};
use fairing_messages::request::{Alteration, JobRequest, Refusal, Reply};
use fairing_messages::{Size, TaskId};
use fairing_tests::farm::{Farm, Script};

use crate::{array, at, hosts, job, seconds};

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
