//! What the keeper enforces, by whichever means this user has. The `root` group tries each of them.

mod hooks;
mod time;

use fairing_tests::harness::Cluster;
use fairing_tests::scenarios::limits;

fn cluster_with(hosts: u32, slots: u32, settings: &str) -> Cluster {
    Cluster::start_with(hosts, slots, |host| host.config(settings))
}

#[test]
fn a_job_that_passes_its_memory_limit_is_told_so() {
    limits::a_job_that_passes_its_memory_limit_is_told_so(&Cluster::start(2, 2));
}

#[test]
fn a_limit_too_small_to_start_under_is_not_the_hosts_fault() {
    let cluster = Cluster::start(1, 1);
    for _ in 0..3 {
        let id = cluster.fairing("submit --mem 1K -- await never").id();
        assert_eq!(cluster.await_state(id, "out_of_memory").attempt, 1);
        cluster.fairing("run --mem 1K await never").run().fails().says("ran out of memory");
    }
    assert_eq!(cluster.hosts()[0].state, "up");
    cluster.await_idle();
}

#[test]
fn usage_is_counted_while_a_job_runs_and_at_its_end() {
    limits::usage_is_counted_while_a_job_runs_and_at_its_end(&cluster_with(2, 2, "host_timeout = '6s'"));
}

#[test]
fn suspending_stops_every_process_of_a_job() {
    limits::suspending_stops_every_process_of_a_job(&Cluster::start(2, 2));
}

#[test]
fn a_signal_reaches_each_process_once() {
    limits::a_signal_reaches_each_process_once(&Cluster::start(2, 2));
}

#[test]
fn each_attempt_has_a_temporary_folder_that_goes_with_it() {
    limits::each_attempt_has_a_temporary_folder_that_goes_with_it(&Cluster::start(2, 2));
}

#[test]
fn a_keeper_that_dies_while_its_agent_is_down_takes_its_jobs_along() {
    limits::a_keeper_that_dies_while_its_agent_is_down_takes_its_jobs_along(&mut Cluster::start(2, 2));
}
