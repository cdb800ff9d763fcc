//! `fairing usage`, against the jobs' own records.

use fairing_tests::harness::{Cluster, Job, wait_until};
use serde::Deserialize;

use super::submit;

#[derive(Debug, Deserialize, PartialEq)]
struct Row {
    period: Option<String>,
    user: Option<String>,
    project: Option<String>,
    attempts: u64,
    cpu_requested: f64,
    cpu_used: f64,
    memory_requested: f64,
    memory_used: f64,
    gpu_requested: f64,
}

fn usage(cluster: &Cluster, words: &str) -> Vec<Row> {
    cluster.fairing(format!("usage {words}")).json()
}

fn seconds(job: &Job) -> f64 {
    job.ended.unwrap() - job.started.unwrap()
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!(expected > 0.0 && (found / expected - 1.0).abs() < 1e-3, "{found} is not {expected}");
}

#[test]
fn what_was_asked_for_and_used_is_added_up_by_project_and_survives_a_restart() {
    let mut cluster = Cluster::start_with(1, 4, |host| host.config("gpus = 2"));
    let work = "i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done";
    let big = cluster.fairing("submit --wait -o /dev/null --project a -c 3 --mem 1G --gpus 2").sh(work).id();
    let array = submit(&cluster, "--wait --array 1-3 --project b -- true");
    submit(&cluster, "--hold --project c -- true");
    let (job, rows) = (cluster.job(big), usage(&cluster, "--by project"));

    let [a, b] = &rows[..] else { panic!("{rows:?}") };
    assert_eq!((a.project.as_deref(), a.attempts, &a.user, &a.period), (Some("a"), 1, &None, &None));
    assert_near(a.cpu_requested, 3.0 * seconds(&job));
    assert_near(a.cpu_used, job.cpu_time);
    assert_near(a.memory_requested, f64::from(1 << 30) * seconds(&job));
    assert_near(a.memory_used, job.peak_memory as f64 * seconds(&job));
    assert_near(a.gpu_requested, 2.0 * seconds(&job));
    assert_eq!((b.project.as_deref(), b.attempts, b.memory_requested), (Some("b"), 3, 0.0));
    assert_near(b.cpu_requested, cluster.tasks(array).iter().map(seconds).sum());

    cluster.restart("n1");
    assert_eq!(usage(&cluster, "--by project"), rows);
    let table = cluster.fairing("usage").ok();
    let cells: Vec<Vec<&str>> = table.lines().map(|line| line.split_whitespace().take(3).collect()).collect();
    assert_eq!((&cells[0][..], &cells[1][..2]), (&["USER", "ATTEMPTS", "CPU-H"][..], &[&job.user, "4"][..]));
    assert!(usage(&cluster, "--user somebody-else").is_empty());
}

#[test]
fn running_and_requeued_attempts_count() {
    let cluster = Cluster::start(1, 1);
    let id = submit(&cluster, "-- await go");
    cluster.await_state(id, "running");
    let first = usage(&cluster, "").remove(0);
    wait_until("the time to add up", || usage(&cluster, "")[0].cpu_requested > first.cpu_requested);
    cluster.fairing(format!("requeue {id}")).ok();
    wait_until("a second attempt", || cluster.job(id).attempt == 2);
    cluster.touch("go");
    cluster.fairing(format!("wait {id}")).ok();
    let both = usage(&cluster, "").remove(0);
    assert_eq!((first.attempts, both.attempts), (1, 2));
    assert!(both.cpu_requested > first.cpu_requested + seconds(&cluster.job(id)));
}

#[test]
fn periods_are_those_of_the_readers_time_zone() {
    let cluster = Cluster::start(1, 1);
    let started = cluster.job(submit(&cluster, "--wait -- true")).started.unwrap() as u64;
    for zone in ["EAST-13", "WEST+11"] {
        let date = |words: &str| cluster.command("date").env("TZ", zone).arg("-d").words(words).ok();
        let day = date(&format!("@{started} +%F"));
        let weekday: u8 = date(&format!("@{started} +%u")).trim().parse().unwrap();
        let monday = date(&format!("{}-{}days +%F", day.trim(), weekday - 1));
        for (by, begin) in [("day", day), ("week", monday), ("month", date(&format!("@{started} +%Y-%m-01")))]
        {
            let rows: Vec<Row> = cluster.fairing(format!("usage --by {by}")).env("TZ", zone).json();
            assert_eq!(rows[0].period.as_deref(), Some(begin.trim()), "{by} in {zone}");
        }
    }
    assert_eq!(usage(&cluster, "--since 1d").len(), 1);
    assert!(usage(&cluster, "--until 1d").is_empty() && usage(&cluster, "--since 2999-01-01").is_empty());
    for (words, complaint) in [
        ("--by day,week", "only one of"),
        ("--since 1d --until 2d", "--since is after --until"),
        ("--since 1970-01-01 --by day", "more than 1000 periods"),
    ] {
        cluster.fairing(format!("usage {words}")).run().complains(complaint);
    }
    cluster.fairing("usage --since yesterday").run().exits(2).says("such as 30d");
}
