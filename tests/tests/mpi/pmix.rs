//! PMIx fences, seen from programs that call libpmix themselves.

use std::thread;
use std::time::Duration;

use fairing_tests::harness::Toolchain::Pmix;
use fairing_tests::harness::{Cluster, Command, Signal, mpi_turn};
use fairing_tests::scenarios::mpi;

fn probe(cluster: &Cluster, options: &str, arguments: &str) -> Command {
    cluster.fairing(format!("run {options}")).arg(Pmix.build("pmix_probe")).words(arguments)
}

#[test]
fn a_fence_waits_for_its_late_rank_in_every_shape() {
    // The last rank sleeps for a second. So on the machine's clock, no rank can leave the fence until
    // a second after that rank began, however busy the machine is.
    const TIMED: &str = "read began _ </proc/uptime; \"$0\" \"$@\" >&2; read ended _ </proc/uptime
        echo $FAIRING_RANK $began $ended";
    let trees = (1..=6).map(|width| format!("--fence tree --fence-width {width}"));
    let shapes: Vec<String> = trees.chain(["--fence ring".into()]).collect();
    let cluster = Cluster::start(5, 2 * shapes.len() as u32);
    for hosts in [2, 5] {
        let start = |shape: &String, data| {
            let run = cluster.fairing(format!("run -N {hosts} {shape}")).sh(TIMED);
            run.arg(Pmix.build("fence_waits")).words(data).spawn()
        };
        let runs: Vec<_> =
            shapes.iter().flat_map(|shape| [start(shape, ""), start(shape, "collect")]).collect();
        for run in runs.into_iter().map(|run| run.finish().exits(0)) {
            let times = |line: &str| line.split(' ').skip(1).map(|time| time.parse().unwrap()).collect();
            let ranks: Vec<Vec<f64>> = run.sorted_lines().into_iter().map(times).collect();
            assert_eq!(run.stderr.matches("SUCCESS").count(), hosts, "{run}");
            assert!(ranks.iter().all(|rank| rank[1] - ranks[hosts - 1][0] > 0.98), "{run}");
        }
    }
    cluster.await_idle();
}

#[test]
fn two_hundred_launches_with_back_to_back_fences_and_a_slow_host() {
    let (_turn, mut cluster) = (mpi_turn(), Cluster::start(4, 4));
    for _ in 0..50 {
        let mut runs = ["ring", "ring", "ring", "tree"]
            .map(|algorithm| probe(&cluster, &format!("-N 4 --fence {algorithm}"), "rounds 4 2").spawn());
        // Its neighbours get a whole fence ahead of an agent that runs in fits and starts.
        runs[0].wait_for("the step's end", |run| {
            cluster.agent_mut("n3").signal(Signal::SIGSTOP);
            thread::sleep(Duration::from_millis(fastrand::u64(..5)));
            cluster.agent_mut("n3").signal(Signal::SIGCONT);
            run.stdout().contains("ok").then_some(())
        });
        runs.into_iter().for_each(|run| assert_eq!(run.finish().ok(), "ok\n".repeat(4)));
    }
    cluster.await_idle();
    for metrics in cluster.agents().iter().map(|agent| agent.metrics()) {
        assert_eq!(metrics.get("fairing_fences_total"), 200.0 * 9.0);
        assert_eq!(metrics.get("fairing_fence_resets_total"), 0.0);
    }
}

#[test]
fn a_rank_that_has_exited_fails_the_step_without_a_deadline() {
    let cluster = Cluster::start(4, 2);
    for (options, culprit) in [("-N 4 --fence ring", "n3"), ("-N 4 --fence tree", "n3"), ("-N 2 -n 4", "n2")]
    {
        let run = probe(&cluster, options, "exit 2").run().fails();
        assert_eq!(run.says(&format!("fence 1 failed: rank 2 on {culprit} exited before it")).stdout, "");
        cluster.await_idle();
    }
}

#[test]
fn so_does_one_that_left_before_the_others_on_its_host_began_the_fence() {
    mpi::a_fence_without_a_rank_that_left_early_fails(&Cluster::start(1, 3));
}

#[test]
fn a_fence_that_does_not_need_the_rank_that_left_goes_on() {
    let cluster = Cluster::start(1, 3);
    // Long enough for the step server to have looked for deserted fences, which shows nowhere.
    let script = "[ $FAIRING_RANK != 2 ] || { sleep 4; touch go; } & exec \"$0\" outlast";
    assert_eq!(cluster.fairing("run -n 3").sh(script).arg(Pmix.build("pmix_probe")).ok(), "ok\n".repeat(3));
    cluster.await_idle();
}

/// libpmix then calls up as if the host's remaining ranks were all of them.
#[test]
fn a_fence_does_not_complete_without_a_rank_that_is_dying() {
    let cluster = Cluster::start(2, 2);
    let run = probe(&cluster, "-N 2 -n 4", "hang-up 2").run();
    assert!(!run.stderr.contains("round-1"), "a rank got past the fence\n{run}");
    run.exits(5).says("rank 2 on n2 exited with status 5");
    cluster.await_idle();
}

#[test]
fn a_rank_that_sleeps_is_named_at_the_deadline() {
    let cluster = Cluster::start(4, 2);
    let runs = ["ring", "tree"].map(|algorithm| {
        probe(&cluster, &format!("-N 4 --fence {algorithm} --fence-timeout 5s"), "stall 2").spawn()
    });
    for run in runs {
        let run = run.finish().fails().says("fence 1 timed out after 5 s: waiting for rank 2 on n3\n");
        assert_eq!(run.stdout, "stalled\n");
    }
    cluster.await_idle();
}

#[test]
fn a_waiting_fence_is_explained_and_survives_restarts() {
    let mut cluster = Cluster::start(4, 1);
    let mut run = probe(&cluster, "-N 4", "stall 2").spawn();
    run.await_lines("stalled", 1);
    for host in ["n1", "n2", "n3"] {
        cluster.await_why(1, "waiting for rank 2 on n3\n");
        cluster.restart(host);
    }
    cluster.touch("go");
    assert_eq!(run.finish().ok(), format!("stalled\n{}", "ok\n".repeat(4)));
    cluster.await_idle();
}

#[test]
fn subsets_that_share_their_first_rank_are_different_fences() {
    let cluster = Cluster::start(4, 2);
    for options in ["-N 4 --fence ring", "-N 4 --fence tree", "-N 2 -n 4"] {
        probe(&cluster, options, "subsets").ok();
        std::fs::remove_file(cluster.path("trio")).unwrap();
    }
    cluster.await_idle();
}

#[test]
fn data_that_no_fence_collected_is_fetched_from_its_host() {
    let cluster = Cluster::start(3, 2);
    assert_eq!(probe(&cluster, "-N 3 -n 6", "modex").ok(), "ok\n".repeat(6));
    cluster.await_idle();
}

#[test]
fn requests_that_are_not_served_say_so() {
    let output = probe(&Cluster::start(1, 1), "", "unserved").ok();
    assert_eq!(output, "spawn: NOT-SUPPORTED\npublish: NOT-SUPPORTED\nok\n");
}
