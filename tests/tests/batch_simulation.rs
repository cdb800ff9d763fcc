//! Batch jobs in the simulator. Every run checks the invariants that `Violation` lists.

use std::collections::BTreeSet;

use fairing_tests::sim::batch::{self, Report, Sabotage, Scenario, Violation};
use fairing_tests::sim::for_each_seed;

fn run(scenario: &Scenario) -> Report {
    batch::run(scenario).unwrap_or_else(|violation| panic!("{violation:?} in {scenario:?}"))
}

#[test]
fn restarts_and_broken_links_cost_no_job_its_run_or_its_status() {
    for_each_seed(30, |seed| _ = run(&Scenario::mild(seed)));
}

#[test]
fn the_promises_hold_under_every_fault() {
    for_each_seed(200, |seed| _ = run(&Scenario::harsh(seed)));
}

#[test]
fn a_seed_decides_everything_and_a_few_reach_every_ending() {
    let (mut states, mut set_aside) = (BTreeSet::new(), 0);
    for seed in 0..8 {
        let report = run(&Scenario::harsh(seed));
        assert_eq!(report, run(&Scenario::harsh(seed)));
        set_aside += report.set_aside;
        states.extend(report.endings.iter().map(|(_, outcome)| outcome.state().name()));
    }
    assert!(set_aside > 0);
    assert_eq!(states, ["cancelled", "completed", "failed", "lost", "timeout"].into());
}

#[test]
fn a_broken_rule_is_noticed() {
    let first_violation = |sabotage| {
        (0..200).find_map(|seed| {
            let mut scenario = Scenario::harsh(seed);
            scenario.sabotage = Some(sabotage);
            batch::run(&scenario).err()
        })
    };
    let found = [Sabotage::AnswersOutrunTheDisk, Sabotage::LeasesNeverRunOut, Sabotage::KeepersShareAnId];
    let found = found.map(first_violation);
    use Violation::*;
    assert!(matches!(found, [Some(IdNotOnDisk(_)), Some(Overlap(_)), Some(RanTwice(_))]), "{found:?}");
}
