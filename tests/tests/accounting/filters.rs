//! What the store leaves out of a listing.

use fairing_messages::request::{Filter, Page, Period, Scope, Target};
use fairing_messages::{JobId, Timestamp};
use fairing_tests::harness::{Cluster, Job, wait_until};

use super::{client, submit};

fn contents(page: Page) -> Vec<(u64, Vec<u32>)> {
    let indexes = |tasks: Vec<fairing_messages::job::TaskRecord>| {
        tasks.iter().map(|task| task.attempt.task.index).collect()
    };
    page.jobs.into_iter().map(|job| (job.record.id.0, indexes(job.tasks))).collect()
}

#[test]
fn jobs_are_found_by_owner_and_name() {
    let cluster = Cluster::start(1, 1);
    let [a, b, c, ended] = ["--hold --name a", "--hold --name b", "--hold --name c", "--wait --name a"]
        .map(|words| submit(&cluster, &format!("{words} -- true")));
    let ids = |words: &str| {
        let jobs: Vec<Job> = cluster.fairing(format!("jobs {words}")).json();
        jobs.into_iter().map(|job| job.id).collect::<Vec<_>>()
    };
    let me = cluster.job(a).user;
    assert_eq!(ids(&format!("--user {me}")), [a, b, c]);
    assert_eq!(ids(&format!("--all --user other,{me}")), [a, b, c, ended]);
    assert_eq!(ids(&format!("--all --user {me} --name a")), [a, ended]);
    assert_eq!(ids("--name c --name a"), [a, c]);
    assert!(ids("--all --user other").is_empty() && ids("--user other --name a").is_empty());
    cluster.fairing(format!("alter {b} --name a")).ok();
    assert_eq!(ids("--name a"), [a, b]);
}

#[test]
fn jobs_and_tasks_are_found_by_state_time_and_index() {
    let cluster = Cluster::start(1, 4);
    let early = submit(&cluster, "--wait -- true");
    let array =
        cluster.fairing("submit -o /dev/null --array 1-3").sh("[ $FAIRING_TASK_ID != 2 ] || await go").id();
    cluster.fairing(format!("wait {array}.1 {array}.3")).ok();
    let (held, mut client) = (submit(&cluster, "--hold -- true"), client(&cluster));
    let all = client.list(Scope::All, false).unwrap();
    let (first_end, last_submission) = (all.jobs[0].standing.ended.unwrap(), all.jobs[2].record.submitted);
    wait_until("the array to run", || cluster.tasks(array).len() == 3);

    let mut found = |scope, since, until| {
        let filter = Filter { period: Period { since, until }, ..Filter::default() };
        contents(client.search(scope, filter, false).unwrap())
    };
    let live = [(array, vec![2]), (held, vec![])];
    assert_eq!(found(Scope::Queue, None, None), live);
    assert_eq!(found(Scope::Ended, None, None), [(early, vec![0]), (array, vec![1, 3])]);
    assert_eq!(found(Scope::All, Some(first_end), None).len(), 3);
    assert_eq!(found(Scope::All, Some(Timestamp(last_submission.0 + 1)), None), live);
    assert_eq!(found(Scope::All, None, Some(all.jobs[0].record.submitted)), [(early, vec![0])]);

    let targets = [(array, Some(3)), (early, None)].map(|(id, index)| Target { job: JobId(id), index });
    assert_eq!(contents(client.list_targets(&targets, false).unwrap()), [(early, vec![0]), (array, vec![3])]);
}
