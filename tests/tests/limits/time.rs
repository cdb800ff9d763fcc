//! Time limits and leases.

use std::time::{Duration, Instant};

use fairing_tests::harness::{Cluster, Signal, wait_until};
use fairing_tests::scenarios::limits::states;

use crate::cluster_with;

#[test]
fn a_job_is_warned_terminated_and_killed_while_its_agent_is_down() {
    let mut cluster = cluster_with(1, 1, "kill_grace = '1s'");
    let script = "exec 2>/dev/null; trap 'echo warned' USR1; trap 'echo terminated' TERM; touch up
        while :; do sleep 600 & wait; done";
    let id = cluster.fairing("submit --time 4s --signal USR1@1s --output out").sh(script).id();
    cluster.await_file("up");
    cluster.agent_mut("n1").kill();
    wait_until("the notice", || cluster.read("out").contains("limit"));
    assert_eq!(
        cluster.read("out"),
        format!("warned\nterminated\nfairing: job {id} reached its time limit of 4 s\n")
    );
    cluster.restart("n1");
    assert_eq!(cluster.await_state(id, "timeout").exit_code, Some(137));
    cluster.await_idle();
}

#[test]
fn ranks_on_every_host_get_the_warning_and_the_whole_grace() {
    let cluster = cluster_with(2, 1, "kill_grace = '10m'");
    // They take longer over TERM than the usual grace allows.
    let rank =
        "trap 'echo warned' USR1; trap 'sleep 7; echo saved; exit' TERM; while :; do sleep 600 & wait; done";
    let run = cluster.fairing("run -N 2 --time 4s --signal USR1@1s").sh(rank).run();
    assert_eq!(run.fails().says("time limit").sorted_lines(), ["saved", "saved", "warned", "warned"]);
    cluster.await_idle();
}

#[test]
fn a_notice_that_cannot_be_written_holds_up_nothing() {
    let cluster = Cluster::start(1, 2);
    cluster.command("mkfifo").arg("pipe").ok();
    let id = cluster.fairing("submit --time 1s --output pipe -- true").id();
    cluster.await_state(id, "running");
    cluster.fairing("run true").ok();
    cluster.await_state(id, "timeout");
    cluster.await_idle();
}

#[test]
fn the_time_limit_stands_still_while_a_job_is_suspended() {
    let mut cluster = Cluster::start(1, 2);
    let id = cluster.fairing("submit --time 4s -- sleep 987").id();
    wait_until("the job", || states(&cluster, id, "987") == "S");
    cluster.fairing(format!("suspend {id}")).ok();
    wait_until("the job to stop", || states(&cluster, id, "987") == "T");
    cluster.restart("n1");
    let later = cluster.fairing("submit --time 4s -- sleep 988").id();
    cluster.await_state(later, "timeout");
    assert_eq!((cluster.job(id).state, states(&cluster, id, "987")), ("suspended".into(), "T".into()));
    let resumed = Instant::now();
    cluster.fairing(format!("resume {id}")).ok();
    cluster.await_state(id, "timeout");
    assert!(resumed.elapsed() > Duration::from_secs(1));
}

#[test]
fn only_a_job_that_may_be_rerun_is_killed_when_the_lease_runs_out() {
    let mut cluster = cluster_with(1, 2, "host_timeout = '3s'\nrerun_timeout = '3s'");
    let rerun = cluster.fairing("submit --rerun --output out").sh("trap '' TERM; echo began; await go").id();
    let once = cluster.fairing("submit -- await go").id();
    let is_running =
        |cluster: &Cluster, id| cluster.processes().iter().any(|process| process.job == Some(id));
    wait_until("the jobs", || is_running(&cluster, once) && !states(&cluster, rerun, "go").is_empty());
    cluster.agent_mut("n1").kill();
    wait_until("the lease to run out", || !is_running(&cluster, rerun));
    assert!(is_running(&cluster, once));
    cluster.touch("go");
    cluster.restart("n1");
    assert_eq!([rerun, once].map(|id| cluster.await_state(id, "completed").attempt), [2, 1]);
    assert_eq!(cluster.read("out"), "began\nbegan\n");
}

#[test]
fn a_keeper_that_is_terminated_hands_on_what_its_jobs_used() {
    let mut cluster = Cluster::start(1, 1);
    let id = cluster
        .fairing("submit")
        .sh("dd if=/dev/zero of=/dev/null bs=50M count=1; touch up; await never")
        .id();
    cluster.await_file("up");
    let keeper = cluster.agent("n1").keeper();
    cluster.agent_mut("n1").kill();
    keeper.signal(Signal::SIGTERM);
    wait_until("the keeper to go", || cluster.processes().is_empty());
    cluster.restart("n1");
    let job = cluster.await_state(id, "lost");
    assert!(job.peak_memory >= 50 << 20 && job.cpu_time > 0.0, "{job:?}");
}
