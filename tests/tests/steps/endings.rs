//! However a step ends, it ends on every host.

use fairing_tests::harness::{Cluster, Command, Running, Signal, wait_until};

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

fn client(cluster: &Cluster, program: &str) -> Command {
    cluster.command(program).env("FAIRING_DIR", cluster.agent("n1").folder())
}

#[test]
fn a_stalled_reader_does_not_outlast_an_interrupt() {
    let cluster = Cluster::start(1, 1);
    for signals in [&[Signal::SIGTERM][..], &[Signal::SIGINT, Signal::SIGTERM]] {
        let (_reader, pipe) = std::io::pipe().unwrap();
        let copy = || pipe.try_clone().unwrap();
        let mut run = cluster.fairing("run yes").with(|run| run.stdout(copy()).stderr(copy())).spawn();
        run.wait_for("a full pipe", |_| (!fairing_node::sys::has_room(&pipe)).then_some(()));
        signals.iter().for_each(|&signal| run.signal(signal));
        run.finish().exits(128 + signals[0] as i32);
        cluster.await_idle();
    }
}

#[test]
fn nohup_is_respected() {
    let cluster = Cluster::start(1, 1);
    let script = "trap 'exit 4' USR1; echo up; while :; do sleep 0.05; done";
    for words in ["fairing run", "fairing local -- fairing run"] {
        let mut run = client(&cluster, "nohup").words(words).sh(script).spawn();
        run.await_lines("up", 1);
        // The lower number is read first.
        run.signal(Signal::SIGHUP);
        run.signal(Signal::SIGUSR1);
        run.finish().exits(4).says("exited with status 4");
    }
}

#[test]
fn ctrl_c_at_a_terminal_stops_the_shell_too() {
    let cluster = Cluster::start(1, 1);
    for command in ["run", "local --"] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let script = format!("fairing {command} sh -c 'echo up; exec sleep 987'; echo went on");
        let shell = client(&cluster, "setsid").words("--ctty env --default-signal=INT bash -c").arg(script);
        let mut shell = shell.with(|shell| shell.stdin(terminal.slave.try_clone().unwrap())).spawn();
        shell.await_lines("up", 1);
        nix::unistd::write(&terminal.master, b"\x03").unwrap();
        assert_eq!(shell.finish().exits(130).stdout, "up\n");
        cluster.await_idle();
        assert_eq!(cluster.root().join("tmp").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn cancelling_a_script_sends_its_ranks_one_term() {
    let cluster = Cluster::start(1, 1);
    cluster.write("rank.sh", "trap 'echo TERM >> got' TERM; touch up; while :; do sleep 9 & wait; done");
    let id = cluster.fairing("submit").sh("trap : TERM; fairing run sh rank.sh").id();
    cluster.await_file("up");
    cluster.fairing(format!("cancel {id}")).ok();
    cluster.await_state(id, "cancelled");
    assert_eq!(cluster.read("got"), "TERM\n");
    cluster.await_idle();
}

#[test]
fn a_time_limit_does_not_wait_for_the_reader() {
    let cluster = Cluster::start(1, 1);
    let script = "set -o pipefail; fairing run --time 1h seq 100000 | (await go; wc -l)";
    let mut shell = client(&cluster, "bash").arg("-c").arg(script).spawn();
    shell.wait_for("the job", |_| cluster.jobs().pop());
    cluster.await_state(1, "completed");
    cluster.touch("go");
    assert_eq!(shell.finish().ok(), "100000\n");
    cluster.await_idle();
}
