//! Workflow tools that ask without pause.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fairing_messages::JobId;
use fairing_messages::accounts::Grouping;
use fairing_messages::job::{JobSpec, OutputFiles, Program};
use fairing_messages::request::{Filter, PAGE, Query, Request, Scope};
use fairing_node::client::Client;
use fairing_tests::harness::{Cluster, wait_until};

use super::{client, submit};

const POLLERS: u32 = 50;

fn enqueue(client: &mut Client, name: String, held: bool) -> JobId {
    let files = Some(OutputFiles { stdout: "/dev/null".into(), ..OutputFiles::default() });
    let program =
        Program { arguments: vec!["/bin/true".into()], directory: "/".into(), ..Program::default() };
    client.submit(JobSpec { name, files, ..JobSpec::default() }, Some(program), held).unwrap()
}

/// Calls `each` so many times from each of several clients at once, with numbers that differ.
fn crowd<T: Send>(
    cluster: &Cluster,
    (clients, times): (usize, usize),
    each: impl Fn(&mut Client, usize) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let spawn = |at: usize| {
            let (mut client, each) = (client(cluster), &each);
            scope.spawn(move || Vec::from_iter((0..times).map(|time| each(&mut client, at * times + time))))
        };
        Vec::from_iter((0..clients).map(spawn))
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    })
}

fn median_time(mut work: impl FnMut()) -> Duration {
    let mut times = [(); 5].map(|()| {
        let began = Instant::now();
        work();
        began.elapsed()
    });
    times.sort();
    times[2]
}

/// Both times grow with the machine's load, and a submission that waited in line with the pages would take as long.
#[test]
fn a_submission_does_not_wait_behind_fifty_pollers() {
    let cluster = Cluster::start(1, 1);
    crowd(&cluster, (50, PAGE / 50), |client, number| enqueue(client, format!("job-{number}"), true));
    let poll = |client: &mut Client| {
        let query = Query { scope: Scope::Queue, filter: Filter::default(), summary: false, from: None };
        client.ask(Request::List(query)).unwrap();
    };
    let (begun, is_over) = (AtomicU32::new(0), AtomicBool::new(false));
    let (page, submission) = thread::scope(|scope| {
        for _ in 0..POLLERS {
            let (mut client, begun, is_over) = (client(&cluster), &begun, &is_over);
            scope.spawn(move || {
                begun.fetch_add(1, Ordering::Relaxed);
                while !is_over.load(Ordering::Relaxed) {
                    poll(&mut client);
                }
            });
        }
        let measure = scope.spawn(|| {
            wait_until("the pollers to begin", || begun.load(Ordering::Relaxed) == POLLERS);
            let mut client = client(&cluster);
            (median_time(|| poll(&mut client)), median_time(|| _ = enqueue(&mut client, "new".into(), true)))
        });
        let times = measure.join();
        is_over.store(true, Ordering::Relaxed);
        times.unwrap()
    });
    assert!(submission < page / 3, "a submission took {submission:?}, and a page {page:?}");
}

#[test]
fn a_job_is_in_the_queue_or_in_history_from_the_moment_that_it_has_an_id() {
    let cluster = Cluster::start(1, 16);
    let mut ids = crowd(&cluster, (20, 50), |client, number| {
        let (name, id) = (format!("job-{number}"), enqueue(client, format!("job-{number}"), false));
        let mut find = |scope| {
            let filter = Filter { names: vec![name.clone()], ..Filter::default() };
            client.search(scope, filter, false).unwrap().jobs.pop().filter(|job| job.record.id == id)
        };
        assert!(find(Scope::All).is_some(), "job {id} is unknown");
        wait_until("the job to leave the queue", || find(Scope::Queue).is_none());
        let ended = find(Scope::Ended).expect("the job is in neither");
        assert_eq!((ended.standing.succeeded, ended.tasks[0].ended.is_some()), (1, true));
        id.0
    });
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(1..=1000));
}

#[test]
fn sacct_knows_an_id_as_soon_as_sbatch_has_printed_it() {
    let cluster = Cluster::start(1, 4);
    let line =
        "for _ in $(seq 30); do sacct -nXP -o JobID -j $(sbatch --parsable -o /dev/null --wrap true); done";
    assert_eq!(cluster.shell(line).ok(), String::from_iter((1..=30).map(|id| format!("{id}\n"))));
}

/// Jobs in a long queue are packed, and both listings and totals come in parts.
#[test]
fn a_queue_of_several_pages_is_listed_changed_recovered_run_and_added_up() {
    let mut cluster = Cluster::start(1, 16);
    let blocker = submit(&cluster, "-c 16 -- await go");
    let count =
        crowd(&cluster, (50, 22), |client, number| enqueue(client, format!("job-{number}"), false)).len();
    let array = submit(&cluster, "--array 1-1100 -- true");
    let echo = cluster.fairing("submit -o said").env("WORD", "kept").sh("echo $WORD").id();
    cluster.fairing(format!("alter {echo} --name last")).ok();
    let listed = cluster.fairing("jobs").ok();
    assert_eq!(listed.lines().count(), count + 4);
    let names = BTreeSet::from_iter(cluster.jobs().into_iter().map(|job| job.name));
    assert!((0..count).all(|number| names.contains(&format!("job-{number}"))));
    assert!(listed.lines().last().is_some_and(|line| line.contains("last") && line.contains("behind job")));

    cluster.restart("n1");
    cluster.touch("go");
    cluster.fairing(format!("wait {blocker} {array} {echo}")).ok();
    cluster.await_idle();
    assert_eq!(cluster.read("said"), "kept\n");
    assert!(cluster.tasks(array).iter().map(|row| row.task).eq((1..=1100).map(Some)));
    let totals = client(&cluster).usage(Filter::default(), Grouping::default()).unwrap();
    assert_eq!(Vec::from_iter(totals.values().map(|totals| totals.attempts)), [count as u64 + 1102]);
}
