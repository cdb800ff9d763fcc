//! What the fair-share order costs, apart from the rest of the queue. Run it with `--release`.

use std::collections::VecDeque;
use std::time::Instant;

use fairing_actors::share::{FairShare, Holding};
use fairing_messages::share::{Edit, Node};
use fairing_messages::{AttemptId, JobId, TaskId, Timestamp};

const SLOTS: usize = 256;
const STARTS: u64 = 100_000;
const TASKS_PER_MILLISECOND: u64 = 3;
const SKIPS: u32 = 100;

fn main() {
    println!("users  queued   µs/task  µs/skip  tree ms  report ms");
    for (users, queued) in [(1, 1), (1000, 1000), (1000, 1_000_000), (10_000, 1_000_000)] {
        measure(users, queued);
    }
}

fn micros(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e6
}

/// A task is a submission, a pass, a start, an end and what they add to a commit.
fn measure(users: u64, queued: u64) {
    let (mut shares, mut now) = (FairShare::default(), Timestamp(1));
    let names: Vec<String> = (0..users).map(|user| format!("user{user}")).collect();
    let accounts: Vec<_> = names.iter().map(|name| shares.account(name, None)).collect();
    let account = |job: JobId| accounts[(job.0 % users) as usize];
    (0..queued).map(JobId).for_each(|job| shares.set_ready(job, account(job), 0, true));
    let node = |depth, name: &str| Node {
        depth,
        name: name.into(),
        shares: fastrand::u32(1..10),
        marked_project: false,
    };
    let nodes = [node(0, "Root")].into_iter().chain(names.iter().map(|name| node(1, name))).collect();
    let tree = micros(|| shares.edit(Edit::SetTree { nodes, add_projects: false }, now).unwrap());

    let mut running = VecDeque::new();
    let draining = micros(|| {
        for start in 0..STARTS {
            now.0 = start / TASKS_PER_MILLISECOND;
            let job = shares.offer(now).unwrap();
            let attempt = AttemptId { task: TaskId { job, index: 0 }, number: 1 };
            shares.started(attempt, account(job), Holding { slots: 1, ..Holding::default() }, now);
            shares.set_ready(job, account(job), 0, false);
            shares.offer(now);
            shares.end_pass();
            let replacement = JobId(job.0 + queued);
            let payer = shares.account(&names[(job.0 % users) as usize], None);
            shares.set_ready(replacement, payer, 0, true);
            running.push_back(attempt);
            if running.len() > SLOTS {
                shares.ended(running.pop_front().unwrap(), now);
            }
            shares.take_change();
        }
    });
    let mut skips = 0;
    let skipping = micros(|| {
        for _ in 0..1000 {
            skips += (0..SKIPS).map_while(|_| shares.offer(now).map(|_| shares.skip())).count();
            shares.end_pass();
        }
    });
    let report = micros(|| drop(shares.report(now).unwrap()));
    let (task, skip) = (draining / STARTS as f64, skipping / skips as f64);
    println!("{users:<6} {queued:<8} {task:<8.2} {skip:<8.2} {:<8.1} {:.1}", tree / 1e3, report / 1e3);
}
