//! Random trees and histories. A failure names its seed.

use std::collections::BTreeMap;
use std::time::Duration;

use fairing_actors::share::ShareSettings;
use fairing_messages::JobId;
use fairing_messages::job::Resources;
use fairing_messages::share::{Edit, MAX_DEPTH, Node, Row};
use fastrand::Rng;

use crate::rig::{Rig, assert_near, tree};

const USERS: [&str; 6] = ["a", "b", "c", "d", "e", "default"];
const PROJECTS: [&str; 4] = ["", "@p", "@q", "@label"];

/// Often unsound, in any of the ways that names and depths can be.
fn any_tree(random: &mut Rng) -> Edit {
    let mut depth = 0;
    let word = |at| {
        let name = match random.u8(..10) {
            0 => "+p".into(),
            1 => "+q".into(),
            2..5 => format!("group{at}"),
            _ => USERS[random.usize(..6)].into(),
        };
        let word = format!("{}{name}={} ", ".".repeat(depth), [0, 1, 2, 7, 50, u32::MAX][random.usize(..6)]);
        depth = if name.len() > 1 && random.u8(..4) > 0 { depth + 1 } else { random.usize(..=depth) };
        word
    };
    tree(&(0..8).map(word).collect::<String>())
}

/// Plays the seed's history, and calls `check` after each event.
fn play(seed: u64, restarts: bool, mut check: impl FnMut(&mut Rig)) -> Rig {
    println!("seed {seed}");
    let mut random = Rng::with_seed(seed);
    let mut rig = Rig::new(ShareSettings {
        halftime: Duration::from_secs([0, 30, 3600][random.usize(..3)]),
        compensation_factor: [0.0, 2.0, 5.0][random.usize(..3)],
        ..ShareSettings::default()
    });
    for _ in 0..120 {
        let job = rig.jobs.keys().copied().nth(random.usize(..12));
        match random.u8(..12) {
            0 => (0..3).for_each(|_| _ = rig.shares.edit(any_tree(&mut random), rig.now)),
            1..5 => {
                let owner = format!("{}{}", USERS[random.usize(..6)], PROJECTS[random.usize(..4)]);
                let (ranks, memory, gpus) = (random.u32(1..4), random.u64(..1 << 33), random.u32(..2));
                rig.submit_with(
                    &owner,
                    random.i32(-1..2),
                    Resources { ranks, memory, gpus, ..Default::default() },
                );
            }
            5..7 => job.filter(|id| rig.jobs[id].task.is_none()).into_iter().for_each(|id| _ = rig.start(id)),
            7..9 => job.into_iter().for_each(|id| rig.end(id)),
            9 if restarts => rig.restart(),
            _ => {}
        }
        rig.now.0 += random.u64(..20_000);
        check(&mut rig);
    }
    rig
}

#[test]
fn every_waiting_job_is_offered_once_and_a_pass_leaves_no_trace() {
    for seed in 0..60 {
        play(seed, true, |rig| {
            let first = rig.shares.offer(rig.now);
            rig.shares.end_pass();
            assert_eq!(rig.shares.first(), first);
            let waiting = rig.jobs.iter().filter(|(_, job)| job.task.is_none()).map(|(&id, _)| id);
            let waiting: Vec<JobId> = waiting.collect();
            for _ in 0..2 {
                let mut line = rig.line();
                line.sort();
                assert_eq!(line, waiting);
            }
        });
    }
}

#[test]
fn restarts_change_no_number() {
    let numbers = |row: &Row| {
        [row.usage, row.decayed.cpu, row.decayed.gpu, row.long_term.mem, row.long_target, row.short_target]
    };
    for seed in 0..200 {
        let [steady, restarted] = [false, true].map(|restarts| play(seed, restarts, |_| ()).rows());
        assert_eq!(steady.len(), restarted.len());
        for (a, b) in steady.iter().zip(&restarted) {
            assert_eq!((&a.path, a.running, a.pending), (&b.path, b.running, b.pending));
            numbers(a).into_iter().zip(numbers(b)).for_each(|(a, b)| assert_near(a, b));
        }
    }
}

#[test]
fn children_add_up_to_their_parent() {
    for seed in 0..60 {
        play(seed, false, |rig| {
            let (rows, weights) = (rig.rows(), rig.settings.weights);
            for (at, row) in rows.iter().enumerate() {
                let below = rows[at + 1..].iter().take_while(|other| other.depth > row.depth);
                let children: Vec<&Row> = below.filter(|other| other.depth == row.depth + 1).collect();
                let sum = |of: fn(&Row) -> f64| children.iter().map(|&child| of(child)).sum::<f64>();
                assert_eq!(row.leaf, children.is_empty());
                assert!(row.long_target > 0.0 || row.short_target == 0.0);
                assert!(row.running + row.pending > 0 || row.long_target == 0.0);
                let is_project = row.project.as_deref() == row.path.rsplit('/').next();
                if is_project || row.leaf {
                    let own = row.decayed.cpu * weights.cpu
                        + row.decayed.mem * weights.mem
                        + row.decayed.gpu * weights.gpu;
                    assert_near(row.usage, own / (weights.cpu + weights.mem + weights.gpu));
                } else {
                    assert_near(row.usage, sum(|child| child.usage));
                }
                if !row.leaf {
                    assert_near(sum(|child| child.running as f64), row.running as f64);
                    assert_near(sum(|child| child.pending as f64), row.pending as f64);
                }
                if children.iter().any(|child| child.shares > 0) {
                    assert_near(sum(|child| child.total), row.total);
                }
                if children.iter().any(|child| child.long_target > 0.0) {
                    assert_near(sum(|child| child.long_target), row.long_target);
                    assert_near(sum(|child| child.short_target), row.short_target);
                }
            }
        });
    }
}

/// Between two siblings with equal shares, the exception for the neediest agrees with the tickets.
#[test]
fn the_line_is_in_the_order_of_tickets() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let mut rig =
            Rig::with_tree(ShareSettings::default(), "x=1 .a=1 .b=1 y=1 .z=1 ..c=1 ..default=1 .d=1");
        for user in &USERS[..5] {
            let job = rig.run(user);
            rig.now.0 += random.u64(100_000..900_000);
            rig.end(job);
        }
        (0..40).for_each(|_| _ = rig.submit(USERS[random.usize(..5)]));
        let tickets: BTreeMap<JobId, f64> = rig.shares.tickets(rig.now).pending.into_iter().collect();
        let line = rig.line();
        assert!(line.is_sorted_by(|a, b| tickets[a] >= tickets[b]), "seed {seed}: {line:?} {tickets:?}");
    }
}

#[test]
fn no_list_of_nodes_does_harm() {
    let mut rig = Rig::with_tree(ShareSettings::default(), "a=1");
    let job = rig.submit("a");
    let node = |depth, name: &str| Node { depth, name: name.into(), shares: 1, marked_project: false };
    let chain = |levels| (0..=levels).map(|depth| node(depth, "a")).collect::<Vec<_>>();
    let wide = [node(0, "r")].into_iter().chain((0..60_000).map(|at| node(1, &format!("u{at}")))).collect();
    let shapes = [
        vec![node(1, "a")],
        vec![node(0, "a"); 2],
        vec![node(0, "r"), node(2, "a")],
        vec![node(u32::MAX, "a")],
    ];
    let names = ["", "a b", "a/b", "\x1b[2J", &"n".repeat(129)].map(|name| vec![node(0, "r"), node(1, name)]);
    for nodes in [chain(100_000), wide].into_iter().chain(shapes).chain(names) {
        assert!(rig.shares.edit(Edit::SetTree { nodes, add_projects: false }, rig.now).is_err());
        assert_eq!(rig.rows().len(), 2);
    }
    let too_deep = Edit::SetNodes { shares: vec![(vec!["x".into(); 100_000], 1)], add: true };
    assert!(rig.shares.edit(too_deep, rig.now).is_err());
    rig.edit(Edit::SetTree { nodes: chain(MAX_DEPTH), add_projects: false });
    assert_eq!((rig.line(), rig.shares.tickets(rig.now).pending[&job]), (vec![job], 1.0));
}
