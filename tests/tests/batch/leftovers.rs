//! With whichever way of tracking jobs this user gets here. The `root` group tries both.

use fairing_tests::harness::Cluster;
use fairing_tests::scenarios::leftovers;

#[test]
fn nothing_outlives_its_job() {
    leftovers::nothing_outlives_its_job(&mut Cluster::start(2, 1));
}

#[test]
fn clearing_one_job_spares_the_orphans_of_another() {
    leftovers::clearing_one_job_spares_the_orphans_of_another(&Cluster::start(1, 2));
}

#[test]
fn a_dead_keepers_jobs_are_killed_and_lost() {
    leftovers::a_dead_keepers_jobs_are_killed_and_lost(&Cluster::start(1, 1));
}

#[test]
fn what_an_arrays_tasks_hand_on_is_gone_by_the_time_that_it_has_ended() {
    let cluster = Cluster::start(1, 16);
    for tasks in [16, 17, 100] {
        cluster.fairing(format!("submit --wait --array 1-{tasks} --output /dev/null -- true")).ok();
        assert_eq!(cluster.agent("n1").job_files(), [] as [std::path::PathBuf; 0]);
    }
}
