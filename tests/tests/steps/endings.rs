//! However a step ends, it ends on every host.

use fairing_tests::harness::{Cluster, Running, Signal, wait_until};

/// Two ranks on each of two hosts, which have all run `prelude`, and now wait for the file `go`.
fn waiting_ranks(cluster: &Cluster, prelude: &str) -> Running {
    let script = format!("{prelude}\necho up; until [ -e go ]; do sleep 0.05; done");
    let mut run = cluster.fairing("run -N 2 -n 4").sh(script).spawn();
    run.await_lines("up", 4);
    run
}

#[test]
fn the_first_failing_rank_gives_the_status() {
    let cluster = Cluster::start(2, 2);
    for (ending, status, message) in [
        ("exit 3", 3, "rank 2 on n2 exited with status 3"),
        ("kill -SEGV $$", 139, "rank 2 on n2 was killed by signal 11 (SIGSEGV)"),
    ] {
        let script = format!("ulimit -c 0; trap '' TERM; [ $FAIRING_RANK = 2 ] && {ending}; await never");
        cluster.fairing("run -N 2 -n 4").sh(script).run().exits(status).complains(message);
        cluster.jobs().last().unwrap().assert_reason(message);
        cluster.await_idle();
    }
}

#[test]
fn ctrl_c_and_term_end_every_rank() {
    let cluster = Cluster::start(2, 2);
    for (signal, status) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143), (Signal::SIGHUP, 129)] {
        let mut run = waiting_ranks(&cluster, "");
        run.signal(signal);
        run.finish().exits(status).says(signal.as_str());
        cluster.await_idle();
    }
}

#[test]
fn ranks_that_ignore_ctrl_c_are_killed() {
    let cluster = Cluster::start(2, 2);
    let mut run = waiting_ranks(&cluster, "trap 'echo no' INT");
    run.signal(Signal::SIGINT);
    run.await_lines("no", 4);
    run.finish().fails().says("SIGINT");
    cluster.await_idle();
}

#[test]
fn a_user_signal_reaches_every_rank_and_ends_nothing() {
    let cluster = Cluster::start(2, 2);
    let mut run = waiting_ranks(&cluster, "trap 'echo caught' USR1");
    run.signal(Signal::SIGUSR1);
    run.await_lines("caught", 4);
    cluster.touch("go");
    run.finish().ok();
}

#[test]
fn a_killed_run_takes_its_job_along() {
    let cluster = Cluster::start(2, 2);
    waiting_ranks(&cluster, "trap '' TERM").kill();
    cluster.await_state(1, "cancelled").assert_reason("`fairing run` went away");
    cluster.await_idle();
}

#[test]
fn a_killed_run_inside_a_job_takes_only_its_step_along() {
    let cluster = Cluster::start(2, 1);
    cluster.write("rank.sh", "trap '' TERM; touch up$FAIRING_RANK; await never");
    let script = "fairing run sh rank.sh & await up0; await up1; kill -9 $!; await go; fairing run true";
    let id = cluster.fairing("submit -N 2").sh(script).id();
    cluster.await_file("up0");
    cluster.await_file("up1");
    wait_until("the step to be gone", || {
        let mut processes = cluster.processes().into_iter();
        !processes.any(|process| process.is_step_server() || process.arguments == ["sh", "rank.sh"])
    });
    cluster.touch("go");
    cluster.await_state(id, "completed");
    cluster.await_idle();
}

#[test]
fn a_killed_step_server_fails_the_step() {
    let cluster = Cluster::start(2, 2);
    let run = waiting_ranks(&cluster, "");
    cluster.processes().iter().find(|process| process.is_step_server()).unwrap().signal(Signal::SIGKILL);
    run.finish().fails().says("the step server on n");
    cluster.await_idle();
}

#[test]
fn a_killed_keeper_fails_the_step() {
    let cluster = Cluster::start(2, 2);
    let run = waiting_ranks(&cluster, "");
    cluster.agent("n2").keeper().signal(Signal::SIGKILL);
    run.finish().fails().says("n2");
    cluster.await_idle();
}

#[test]
fn cancel_and_time_limits_end_a_run() {
    let cluster = Cluster::start(2, 2);
    let run = waiting_ranks(&cluster, "");
    cluster.fairing("cancel 1").ok();
    run.finish().fails().says("job 1 cancelled by");
    cluster.fairing("run -N 2 --time 1s await never").run().complains("time limit of 1 s");
    assert_eq!(cluster.jobs().iter().map(|job| &*job.state).collect::<Vec<_>>(), ["cancelled", "timeout"]);

    let job = cluster.fairing("submit --wait -N 2 --output out");
    job.sh("fairing run --time 1s await never || fairing run true").ok();
    assert_eq!(cluster.read("out"), "fairing: the step reached its time limit of 1 s\n");
    cluster.await_idle();
}
