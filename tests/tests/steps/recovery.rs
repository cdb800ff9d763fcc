//! Steps and their fences outlive agents.

use fairing_tests::harness::{Cluster, Signal, wait_until};

/// Restarts the hosts while a fence waits for rank 3, and lets that rank arrive while they are down.
fn a_fence_survives_the_restart_of(hosts: &[&str]) {
    let mut cluster = Cluster::start(4, 1);
    for (id, algorithm) in [(1, "ring"), (2, "tree")] {
        let script = "fairing barrier; echo up; [ $FAIRING_RANK != 3 ] || await go$FAIRING_JOB_ID
            echo calling; fairing gather $FAIRING_HOST | xargs; fairing barrier";
        let mut run =
            cluster.fairing(format!("run -N 4 --fence {algorithm} --fence-width 2")).sh(script).spawn();
        run.await_lines("up", 4);
        cluster.await_why(id, "waiting for rank 3 on n4\n");
        hosts.iter().for_each(|host| cluster.agent_mut(host).kill());
        cluster.touch(format!("go{id}"));
        hosts.iter().for_each(|host| cluster.restart(host));
        let run = run.finish().exits(0);
        assert_eq!(run.sorted_lines(), [["calling"; 4], ["n1 n2 n3 n4"; 4], ["up"; 4]].concat());
        cluster.await_idle();
    }
}

#[test]
fn a_fence_survives_the_restart_of_a_host_that_has_contributed() {
    a_fence_survives_the_restart_of(&["n2"]);
}

#[test]
fn a_fence_survives_the_restart_of_the_late_host() {
    a_fence_survives_the_restart_of(&["n4"]);
}

#[test]
fn a_fence_survives_the_restart_of_the_manager() {
    a_fence_survives_the_restart_of(&["n1"]);
}

#[test]
fn a_fence_survives_the_restart_of_every_agent() {
    a_fence_survives_the_restart_of(&["n4", "n3", "n2", "n1"]);
}

#[test]
fn a_stream_of_fences_and_output_survives_restarts_at_any_moment() {
    let mut cluster = Cluster::start(3, 1);
    let script = "for round in $(seq 60); do echo $FAIRING_RANK: $(fairing gather $round); done";
    for algorithm in ["ring", "tree"] {
        let mut run = cluster.fairing(format!("run -N 3 --fence {algorithm}")).sh(script).spawn();
        // The last turn comes after the last line, while the step is ending.
        for (turn, host) in (1..).zip(["n2", "n1", "n3", "n1", "n2", "n1"]) {
            run.await_lines(":", 30 * turn);
            cluster.restart(host);
        }
        let output = run.finish().ok();
        for rank in ["0: ", "1: ", "2: "] {
            let printed = output.lines().filter_map(|line| line.strip_prefix(rank));
            assert!(printed.eq((1..=60).map(|round| format!("{round} {round} {round}"))), "{output}");
        }
        cluster.await_idle();
    }
}

#[test]
fn a_new_agent_keeps_no_frames_for_a_step_that_has_ended_on_its_host() {
    let mut cluster = Cluster::start_with(2, 1, |host| host.config("kill_grace = '10m'"));
    let script = "[ $FAIRING_HOST = n2 ] || trap '' TERM; fairing gather data; await go";
    let mut run = cluster.fairing("run -N 2").sh(script).spawn();
    run.await_lines("data", 2);
    cluster.fairing("cancel 1").ok();
    wait_until("the step to end on n2", || cluster.agent("n2").metrics().get("fairing_steps") == 0.0);

    let sent = |cluster: &Cluster| cluster.agent("n1").metrics().get("fairing_fence_frames_sent_total");
    let before = sent(&cluster);
    cluster.restart("n2");
    wait_until("n1 to send its frame again", || sent(&cluster) > before);
    cluster.fairing_on("n2", "hosts").ok();

    cluster.touch("go");
    run.finish().fails();
    cluster.await_idle();
}

#[test]
fn a_timeout_blames_the_host_that_is_silent_and_not_those_behind_it() {
    let mut cluster = Cluster::start(4, 1);
    let script = "fairing barrier; echo up; await go
        [ $FAIRING_RANK != 1 ] || await resumed
        fairing barrier --timeout 3s 2>&1; fairing barrier";
    let mut run = cluster.fairing("run -N 4 --fence ring").sh(script).spawn();
    run.await_lines("up", 4);
    cluster.agent_mut("n2").signal(Signal::SIGSTOP);
    cluster.touch("go");
    run.await_lines("fence 1 timed out after 3 s: waiting for n2, which cannot be reached", 3);
    cluster.agent_mut("n2").signal(Signal::SIGCONT);
    cluster.touch("resumed");
    run.finish().ok();
    cluster.await_idle();
}
