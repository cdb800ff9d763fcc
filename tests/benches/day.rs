//! A day of a busy cluster of 10,000 hosts, through the real queue and scheduler in virtual time.
//!
//! 1,000 users submit at random, a tenth of them most of the work. Lengths are spread evenly on a log scale
//! from a minute to eight hours. Most jobs overstate their time by up to four times, and a tenth give none.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fairing_actors::schedule::Rules;
use fairing_messages::host::Capacity;
use fairing_messages::job::{Array, JobSpec, Resources};
use fairing_messages::{JobId, Timestamp};
use fairing_tests::farm::Farm;

const HOSTS: u32 = 10_000;
const SLOTS: u32 = 32;
const DAY: Timestamp = Timestamp(86_400_000);
/// The work that is offered, as a share of what the cluster can do.
const LOAD: f64 = 1.0;
/// Each kind's name, its share of the jobs, and its tasks, ranks and slots for each rank.
const KINDS: [(&str, f64, u32, u32, u32); 5] = [
    ("1 slot", 0.45, 1, 1, 1),
    ("8 slots", 0.35, 1, 1, 8),
    ("20 tasks of 4 slots", 0.1, 20, 1, 4),
    ("4 hosts", 0.097, 1, 4, SLOTS),
    ("256 hosts", 0.003, 1, 256, SLOTS),
];

fn length(job: JobId) -> Duration {
    Duration::from_secs(60).mul_f64(480f64.powf(fastrand::Rng::with_seed(job.0).f64()))
}

fn quantiles(mut values: Vec<Duration>, unit: Duration) -> String {
    values.sort_unstable();
    let at = |share: f64| values[((values.len() - 1) as f64 * share) as usize].div_duration_f64(unit);
    format!("{} | {:.1} | {:.1} | {:.1}", values.len(), at(0.5), at(0.99), at(1.0))
}

fn main() {
    let host = Capacity { slots: SLOTS, memory: 256 << 30, ..Capacity::default() };
    let script = Box::new(|task: fairing_messages::TaskId| (length(task.job), true));
    let mut farm = Farm::new(vec![host; HOSTS as usize], Rules::default(), script);
    let mean_slots: f64 =
        KINDS.iter().map(|&(_, share, tasks, ranks, cpus)| share * f64::from(tasks * ranks * cpus)).sum();
    let mean_gap = mean_slots * 60.0 * 479.0 / 480f64.ln() / (LOAD * f64::from(HOSTS * SLOTS));

    let (mut random, mut jobs, began) = (fastrand::Rng::with_seed(1), HashMap::new(), Instant::now());
    while farm.now < DAY {
        let (draw, below) =
            (random.f64(), |kind: usize| KINDS[..=kind].iter().map(|kind| kind.1).sum::<f64>());
        let kind = (0..KINDS.len()).find(|&kind| draw < below(kind)).unwrap_or(0);
        let ((_, _, tasks, ranks, cpus), id) = (KINDS[kind], JobId(jobs.len() as u64 + 1));
        let minutes = (length(id).as_secs_f64() * (1.0 + 3.0 * random.f64()) / 60.0).ceil() as u64;
        let time = (random.u8(..10) > 0).then(|| Duration::from_secs(60 * minutes));
        let resources =
            Resources { ranks, cpus, memory_per_slot: random.u64(1..8) << 30, time, ..Resources::default() };
        let array = (tasks > 1).then(|| Array { indexes: (0..tasks).into(), limit: None });
        let uid = if random.u8(..10) < 7 { random.u32(..100) } else { random.u32(100..1000) };
        jobs.insert(
            farm.submit(uid, JobSpec { resources, array, ..JobSpec::default() }).unwrap(),
            (kind, farm.now),
        );
        farm.run_until(farm.now.after(Duration::from_secs_f64(-mean_gap * (1.0 - random.f64()).ln())));
    }

    let (noon, mut busy, mut waits) = (DAY.0 / 2, 0, KINDS.map(|_| Vec::new()));
    for task in farm.tasks.values() {
        let (started, ended) = (task.started.unwrap().0, task.ended.unwrap_or(DAY).min(DAY).0);
        busy += ended.saturating_sub(started.max(noon))
            * task.seats.iter().map(|seat| u64::from(seat.slots)).sum::<u64>();
        let (kind, submitted) = jobs[&task.attempt.task.job];
        waits[kind].push(Duration::from_millis(started - submitted.0));
    }
    let waiting = farm.standings.values().filter(|standing| !standing.pending.is_empty()).count();
    println!(
        "{} jobs in {:.0?} of wall time, and {waiting} still waiting at the end",
        jobs.len(),
        began.elapsed()
    );
    println!(
        "Slots in use after noon: {:.1}%\n",
        100.0 * busy as f64 / (noon * u64::from(HOSTS * SLOTS)) as f64
    );
    println!("| | Count | Median | 99th percentile | Longest |\n|---|---|---|---|---|");
    KINDS.iter().zip(waits).for_each(|(kind, waits)| {
        println!("| Wait in seconds, {} | {} |", kind.0, quantiles(waits, Duration::from_secs(1)))
    });
    println!("| Scheduling pass in ms | {} |", quantiles(farm.passes, Duration::from_millis(1)));
}
