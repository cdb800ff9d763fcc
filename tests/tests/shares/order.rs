//! Who goes next.

use std::collections::BTreeSet;

use fairing_actors::share::ShareSettings;
use fairing_messages::job::Resources;
use fairing_messages::share::Edit;

use crate::rig::{Rig, cpu_only, tree};

/// Keeps the slots busy for `seconds`, with jobs of about the given lengths in milliseconds, and returns
/// each owner's part of the slot time.
fn contend(rig: &mut Rig, slots: usize, owners: &[(&str, u64)], seconds: u64) -> Vec<f64> {
    let (mut random, mut ends) = (fastrand::Rng::with_seed(slots as u64), BTreeSet::new());
    let (mut used, finish) = (vec![0; owners.len()], rig.now.0 + seconds * 1000);
    let mut waiting: Vec<_> = owners.iter().map(|(owner, _)| rig.submit(owner)).collect();
    while rig.now.0 < finish {
        while ends.len() < slots {
            let id = rig.start_next().unwrap();
            let who = waiting.iter().position(|&job| job == id).unwrap();
            let (owner, length) = owners[who];
            let end = rig.now.0 + random.u64(length * 9 / 10..=length * 11 / 10);
            used[who] += end.min(finish) - rig.now.0;
            ends.insert((end, id));
            waiting[who] = rig.submit(owner);
        }
        let (end, id) = ends.pop_first().unwrap();
        rig.now.0 = end;
        rig.end(id);
    }
    used.iter().map(|&time| time as f64 / used.iter().sum::<u64>() as f64).collect()
}

#[track_caller]
fn assert_split(found: &[f64], expected: &[f64], case: impl std::fmt::Debug) {
    let is_close = found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 0.03);
    assert!(is_close, "{case:?}: {found:?} is not {expected:?}");
}

#[test]
fn shares_of_three_and_one_split_the_slot_time_whatever_the_jobs_and_the_cluster() {
    for slots in [1, 2, 3, 4, 5, 6, 9, 32] {
        for (a, b) in [(20, 20), (100, 2000), (2000, 100), (3_600_000, 3_600_000), (180_000, 3_600_000)] {
            let mut rig = Rig::with_tree(ShareSettings::default(), "a=3 b=1");
            let split = contend(&mut rig, slots, &[("a", a), ("b", b)], a.max(b) * 50 / 1000);
            assert_split(&split, &[0.75, 0.25], (slots, a, b));
        }
    }
}

#[test]
fn groups_split_first_and_then_their_members() {
    let mut rig = Rig::with_tree(ShareSettings::default(), "lab=1 .a=3 .default=1 +chem=1");
    let owners = [("a", 900), ("b", 5000), ("c", 300), ("a@chem", 2000)];
    assert_split(&contend(&mut rig, 7, &owners, 600), &[0.3, 0.1, 0.1, 0.5], "nested");
}

#[test]
fn without_a_tree_users_are_equal_however_they_label_their_jobs() {
    let owners = [("a@x", 1000), ("a@y", 1000), ("a", 1000), ("b", 7000)];
    let split = contend(&mut Rig::new(ShareSettings::default()), 3, &owners, 600);
    assert_split(&split[3..], &[0.5], "labels");
}

#[test]
fn a_newcomer_takes_the_next_free_slot() {
    for (slots, seconds, others) in [(1, 1, 1), (4, 1, 1), (4, 100_000, 1), (64, 10, 500)] {
        let mut rig = Rig::with_tree(ShareSettings::default(), "default=1000 new=1");
        (0..1000).for_each(|job| _ = rig.submit(&format!("old{}", job % others)));
        // Until all of them have had a turn.
        for _ in 0..=others / slots {
            let running: Vec<_> = (0..slots).map(|_| rig.start_next().unwrap()).collect();
            rig.pass_seconds(seconds);
            running.into_iter().for_each(|id| rig.end(id));
        }
        let newcomer = rig.submit("new");
        assert_eq!(rig.start_next(), Some(newcomer), "{slots} slots, {seconds} s");
    }
}

#[test]
fn owners_without_a_place_come_after_those_without_shares() {
    let mut rig = Rig::with_tree(cpu_only(), "a=1 idle=0 +physics=1 .b=1");
    let [lost, stray, idle, a] = ["b", "a@physics", "idle", "a@label"].map(|owner| rig.submit(owner));
    assert_eq!(rig.line(), [a, idle, lost, stray]);
    assert_eq!(rig.shares.report(rig.now).unwrap().outsiders, ["a", "b"]);
}

#[test]
fn priority_counts_only_within_a_leaf() {
    let mut rig = Rig::new(cpu_only());
    let jobs = [("a", 0), ("a", -1), ("b", i32::MAX), ("a@label", 5), ("b", i32::MAX)];
    let ids = jobs.map(|(owner, priority)| rig.submit_with(owner, priority, Resources::default()));
    let line = rig.line();
    let of = |owner| line.iter().copied().filter(|&id| rig.owner(id) == owner).collect::<Vec<_>>();
    assert_eq!((of("a"), of("b")), (vec![ids[3], ids[0], ids[1]], vec![ids[2], ids[4]]));
    assert_ne!(rig.owner(line[0]), rig.owner(line[1]));
}

#[test]
fn a_pass_can_skip_a_job_or_a_leaf_and_the_next_pass_sees_them_again() {
    let mut rig = Rig::new(cpu_only());
    let [a1, a2, b1, b2, b3] = ["a", "a", "b", "b", "b"].map(|owner| rig.submit(owner));
    assert_eq!(rig.shares.offer(rig.now), Some(a1));
    rig.shares.skip_leaf();
    assert_eq!(rig.shares.offer(rig.now), Some(b1));
    rig.shares.skip();
    assert_eq!(rig.shares.offer(rig.now), Some(b2));
    rig.start(b2);
    assert_eq!(rig.shares.offer(rig.now), Some(b3));
    rig.shares.skip();
    assert_eq!(rig.shares.offer(rig.now), None);
    rig.shares.end_pass();
    assert_eq!(rig.shares.first(), Some(a1));
    assert_eq!(rig.line(), [a1, a2, b1, b3]);
}

#[test]
fn waiting_jobs_follow_a_change_of_tree() {
    let mut rig = Rig::with_tree(cpu_only(), "a=1");
    let [b, a] = ["b", "a"].map(|owner| rig.submit(owner));
    assert_eq!(rig.line(), [a, b]);
    rig.edit(tree("a=1 b=2"));
    assert_eq!(rig.line(), [b, a]);
    rig.edit(Edit::RemoveNodes(vec![vec!["b".into()]]));
    assert_eq!(rig.line(), [a, b]);
}

#[test]
fn ten_thousand_users_each_get_a_turn_before_anyone_gets_two() {
    let users: Vec<String> = (0..10_000).map(|user| format!("u{user}")).collect();
    let mut rig =
        Rig::with_tree(cpu_only(), &users.iter().map(|user| format!("{user}=1 ")).collect::<String>());
    users.iter().flat_map(|user| [user; 2]).for_each(|user| _ = rig.submit(user));
    let mut served = BTreeSet::new();
    for _ in &users {
        let id = rig.start_next().unwrap();
        assert!(served.insert(rig.owner(id).to_owned()));
        rig.now.0 += 1;
        rig.end(id);
    }
}
