//! Collectives in the simulator. Every run checks the invariants that `Violation` lists.

use std::time::Duration;

use fairing_actors::collective::Shape;
use fairing_messages::IndexSet;
use fairing_messages::fence::{Algorithm, FenceError, FenceOptions, Holdup};
use fairing_tests::sim::{
    self, Fault, Fence, Report, Sabotage, Scenario, Violation, for_each_seed, host_name,
};
use fastrand::Rng;

const TIMEOUT: Duration = Duration::from_secs(10);
const TOO_LONG: Duration = Duration::from_secs(60);
const RING: FenceOptions = FenceOptions { algorithm: Algorithm::Ring, width: None, timeout: None };

fn tree(width: u32) -> FenceOptions {
    FenceOptions { algorithm: Algorithm::Tree, width: Some(width), timeout: None }
}

fn run(scenario: &Scenario) -> Report {
    sim::run(scenario).unwrap_or_else(|violation| panic!("{violation:?} in {scenario:?}"))
}

/// Races need few hosts and many tries.
fn small(seed: u32, fences: usize) -> (Scenario, Rng) {
    let mut rng = Rng::with_seed(seed.into());
    (Scenario::random(rng.u32(2..=7), fences, &mut rng), rng)
}

fn with_every_fault(mut scenario: Scenario, rng: &mut Rng) -> Scenario {
    scenario.add_subsets(rng);
    scenario.add_deadlines(rng);
    scenario.add_outages(rng);
    scenario.add_panics(rng);
    if rng.u32(..4) == 0 {
        scenario.exits.insert(rng.u32(..scenario.layout.size()), rng.usize(..scenario.fences.len()));
    }
    scenario
}

fn assert_all_answered(scenario: &Scenario, report: &Report, fence: usize, error: Option<&FenceError>) {
    assert!(report.answers[fence].keys().copied().eq(scenario.fences[fence].ranks.iter()));
    for (rank, answer) in &report.answers[fence] {
        assert_eq!(answer.error.as_ref(), error, "rank {rank} in fence {fence} of {scenario:?}");
    }
}

fn assert_all_succeed(scenario: &Scenario) {
    let report = run(scenario);
    (0..scenario.fences.len()).for_each(|fence| assert_all_answered(scenario, &report, fence, None));
}

#[test]
fn a_quiet_fence_sends_no_more_frames_than_it_must() {
    for peers in (1..=12).chain([33, 64]) {
        let frames = |options| sim::one_fence(peers, options, 8).unwrap().counts.frames as u32;
        assert_eq!(frames(RING), peers * (peers - 1));
        assert_eq!([1, 2, 8].map(|width| frames(tree(width))), [2 * (peers - 1); 3]);
    }
}

#[test]
fn a_fence_waits_for_its_last_rank_at_every_place_and_width() {
    for peers in 1..=10 {
        for options in (1..=peers).map(tree).chain([RING]) {
            let mut scenario = Scenario::calm(peers, options);
            for late in 0..peers {
                let (bytes, late) = (0..=late as usize % 2, [(late, TOO_LONG)].into());
                scenario.fences.push(Fence { bytes, late, ..Fence::among(scenario.everyone()) });
            }
            assert_all_succeed(&scenario);
        }
    }
}

#[test]
fn without_deadlines_every_fence_outlasts_cuts_and_restarts() {
    for_each_seed(1000, |seed| {
        let (mut scenario, mut rng) = small(seed, 4);
        scenario.add_subsets(&mut rng);
        scenario.add_outages(&mut rng);
        assert_all_succeed(&scenario);
    });
}

#[test]
fn any_mix_of_faults_keeps_the_invariants() {
    for_each_seed(1000, |seed| {
        let (scenario, mut rng) = small(seed, 6);
        run(&with_every_fault(scenario, &mut rng));
    });
}

#[test]
fn every_size_up_to_64_peers_outlasts_cuts_and_restarts() {
    for_each_seed(64, |seed| {
        let mut rng = Rng::with_seed(seed.into());
        let mut scenario = Scenario::random(seed % 64 + 1, 2, &mut rng);
        scenario.add_outages(&mut rng);
        assert_all_succeed(&scenario);
    });
}

#[test]
fn every_size_up_to_64_peers_keeps_the_invariants_under_any_fault() {
    for_each_seed(64, |seed| {
        let mut rng = Rng::with_seed(seed.into());
        run(&with_every_fault(Scenario::random(seed % 64 + 1, 4, &mut rng), &mut rng));
    });
}

#[test]
fn late_ranks_are_named_and_the_next_fence_works() {
    for_each_seed(200, |seed| {
        let (mut scenario, mut rng) = small(seed, 3);
        let size = scenario.layout.size();
        let ranks: IndexSet = (0..rng.u32(1..size)).map(|_| rng.u32(..size)).collect();
        scenario.fences[1].late = ranks.iter().map(|rank| (rank, TOO_LONG)).collect();
        let hosts = scenario.hosts_of(&ranks).into_iter().map(host_name).collect();
        scenario.fences[1].timeout = Some(TIMEOUT);
        let (report, holdup) = (run(&scenario), Holdup { ranks, hosts, unreachable: Vec::new() });
        assert_all_answered(&scenario, &report, 1, Some(&FenceError::TimedOut { after: TIMEOUT, holdup }));
        [0, 2].into_iter().for_each(|fence| assert_all_answered(&scenario, &report, fence, None));
    });
}

/// Gives the second fence a deadline, and has `fault` strike while only one rank of `first_host` is in it.
fn strike_the_second_fence(scenario: &mut Scenario, first_host: u32, fault: Fault) {
    let (fence, first) = (&mut scenario.fences[1], scenario.layout.ranks(first_host).start);
    fence.late = fence.ranks.iter().filter(|&rank| rank != first).map(|rank| (rank, TIMEOUT / 5)).collect();
    fence.faults.push((TIMEOUT / 10, fault));
    fence.timeout = Some(TIMEOUT);
}

#[test]
fn a_host_that_is_down_is_named_and_not_those_behind_it() {
    for_each_seed(200, |seed| {
        let (mut scenario, mut rng) = small(seed, 3);
        let host = rng.u32(..scenario.layout.host_count());
        strike_the_second_fence(
            &mut scenario,
            u32::from(host == 0),
            Fault::Restart { host, lasts: TOO_LONG },
        );
        let report = run(&scenario);
        let holdup = Holdup { unreachable: vec![host_name(host)], ..Holdup::default() };
        let expected = Some(FenceError::TimedOut { after: TIMEOUT, holdup });
        for (rank, answer) in &report.answers[1] {
            if !scenario.layout.ranks(host).contains(rank) {
                assert_eq!(answer.error, expected, "rank {rank} of {scenario:?}");
                assert!(answer.at < 2 * TIMEOUT);
            }
        }
        assert_all_answered(&scenario, &report, 2, None);
    });
}

#[test]
fn a_cut_link_is_blamed_on_one_of_its_ends() {
    for_each_seed(200, |seed| {
        let (mut scenario, mut rng) = small(seed, 3);
        let size = scenario.layout.host_count();
        let host = rng.u32(..size);
        let hosts = [host, Shape::new(host, size, scenario.options).neighbours()[0]];
        strike_the_second_fence(&mut scenario, hosts[1], Fault::Cut { hosts, lasts: TOO_LONG });
        let report = run(&scenario);
        let errors: Vec<_> = report.answers[1].values().filter_map(|answer| answer.error.as_ref()).collect();
        assert!(!errors.is_empty());
        for error in errors {
            let FenceError::TimedOut { holdup, .. } = error else { panic!("{error:?}") };
            let is_an_end = |name| hosts.map(host_name).contains(name);
            assert!(holdup.ranks.is_empty() && !holdup.unreachable.is_empty(), "{holdup:?} in {scenario:?}");
            assert!(holdup.unreachable.iter().all(is_an_end), "{holdup:?} in {scenario:?}");
        }
        assert_all_answered(&scenario, &report, 2, None);
    });
}

#[test]
fn an_exited_rank_fails_at_once_the_fences_that_need_it_and_no_other() {
    for_each_seed(200, |seed| {
        let (mut scenario, mut rng) = small(seed, 4);
        let gone = rng.u32(..scenario.layout.size());
        scenario.exits.insert(gone, 1);
        scenario.fences[3].ranks = scenario.everyone().iter().filter(|&rank| rank != gone).collect();
        let report = run(&scenario);
        let host = host_name(scenario.layout.host_of(gone).unwrap());
        let error = FenceError::RanksExited { ranks: (gone..gone + 1).into(), host };
        for answers in &report.answers[1..3] {
            assert_eq!(answers.len() as u32, scenario.layout.size() - 1);
            assert!(answers.values().all(|answer| answer.error.as_ref() == Some(&error)));
        }
        [0, 3].into_iter().for_each(|fence| assert_all_answered(&scenario, &report, fence, None));
        assert!(report.elapsed() < Duration::from_secs(1));
    });
}

#[test]
fn a_seed_gives_the_same_run_every_time_and_the_faults_bite() {
    let reports = || -> Vec<Report> {
        let scenarios = (0..20).map(|seed| small(seed, 6));
        scenarios.map(|(scenario, mut rng)| run(&with_every_fault(scenario, &mut rng))).collect()
    };
    let first = reports();
    assert_eq!(first, reports());

    let answers = || first.iter().flat_map(|report| &report.answers).flat_map(|answers| answers.values());
    assert!(answers().any(|answer| answer.error.is_none()));
    assert!(answers().any(|answer| matches!(answer.error, Some(FenceError::TimedOut { .. }))));
    assert!(answers().any(|answer| matches!(answer.error, Some(FenceError::Panicked { .. }))));
    assert!(answers().any(|answer| matches!(answer.error, Some(FenceError::RanksExited { .. }))));
    assert!(first.iter().any(|report| report.counts.dropped > 0 && report.counts.links_lost > 0));
}

#[test]
fn every_broken_rule_is_caught() {
    let assert_caught = |sabotage, is_its_symptom: fn(&Violation) -> bool| {
        let mut violations = (0..100).filter_map(|seed| {
            let (scenario, mut rng) = small(seed, 6);
            sim::run(&Scenario { sabotage: Some(sabotage), ..with_every_fault(scenario, &mut rng) }).err()
        });
        assert!(violations.any(|violation| is_its_symptom(&violation)), "{sabotage:?} went unnoticed");
    };
    assert_caught(Sabotage::SwallowResends, |violation| matches!(violation, Violation::Unanswered(_)));
    assert_caught(Sabotage::SwallowResets, |violation| matches!(violation, Violation::Unanswered(_)));
    assert_caught(Sabotage::DiscardUnexpected, |violation| matches!(violation, Violation::Unanswered(_)));
    assert_caught(Sabotage::SwallowStops, |violation| matches!(violation, Violation::ContextsAlive(_)));
    assert_caught(Sabotage::KeepBuffers, |violation| matches!(violation, Violation::BuffersOnLoan(_)));
    assert_caught(Sabotage::ReverseResults, |violation| matches!(violation, Violation::WrongBytes(_)));
    assert_caught(Sabotage::IgnoreMissingRanks, |violation| matches!(violation, Violation::Early(_)));
}
