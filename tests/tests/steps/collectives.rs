//! `fairing gather` and `fairing barrier`.

use fairing_tests::harness::{Cluster, wait_until};

const ALGORITHMS: [&str; 2] = ["--fence ring", "--fence tree --fence-width 2"];

#[test]
fn gather_gives_every_rank_every_value_in_rank_order() {
    let cluster = Cluster::start(4, 2);
    let script = "for round in a b c; do fairing gather $round$FAIRING_RANK; fairing barrier; done | xargs";
    let expected = "a0 a1 a2 a3 a4 a5 b0 b1 b2 b3 b4 b5 c0 c1 c2 c3 c4 c5\n".repeat(6);
    for algorithm in ALGORITHMS {
        assert_eq!(cluster.fairing(format!("run -N 4 -n 6 {algorithm}")).sh(script).ok(), expected);
    }
    cluster.await_idle();
    for metrics in cluster.agents().iter().map(|agent| agent.metrics()) {
        assert_eq!((metrics.fences("ring"), metrics.fences("tree")), (6.0, 6.0));
    }
    assert_eq!(cluster.fairing("run fairing gather alone").ok(), "alone\n");
}

#[test]
fn gather_takes_standard_input_of_any_size() {
    let cluster = Cluster::start(4, 1);
    let mut random = fastrand::Rng::with_seed(1);
    let parts = [6 << 20, 0, 1, 300_000].map(|size| (0..size).map(|_| random.u8(..)).collect::<Vec<u8>>());
    parts.iter().enumerate().for_each(|(rank, part)| cluster.write(format!("part{rank}"), part));
    cluster.write("whole", parts.concat());
    for algorithm in ALGORITHMS {
        let run = cluster.fairing(format!("run -N 4 {algorithm}"));
        run.sh("fairing gather < part$FAIRING_RANK | cmp - whole").ok();
    }
    cluster.await_idle();
}

#[test]
fn a_rank_that_has_exited_fails_the_fence_without_a_deadline() {
    let cluster = Cluster::start(4, 1);
    for algorithm in ALGORITHMS {
        let run = cluster.fairing(format!("run -N 4 {algorithm}"));
        let run = run.sh("[ $FAIRING_RANK = 2 ] || fairing barrier 2>&1 | cat").run().exits(0);
        assert_eq!(run.stdout, "fairing: fence 0 failed: rank 2 on n3 exited before it\n".repeat(3));
    }
    cluster.await_idle();
}

#[test]
fn after_a_timeout_the_next_barrier_works() {
    let cluster = Cluster::start(4, 2);
    // Ranks 6 and 7 make their call only once it has timed out for the others.
    let script = "fairing barrier
        [ $FAIRING_RANK -lt 6 ] || await timed-out
        fairing barrier --timeout 3s 2>&1 && exit 1
        touch timed-out
        fairing barrier && fairing gather $FAIRING_RANK | xargs";
    for algorithm in ALGORITHMS {
        let run = cluster.fairing(format!("run -N 4 -n 8 {algorithm}")).sh(script).run().exits(0);
        let sentence = "fairing: fence 1 timed out after 3 s: waiting for ranks 6-7 on n4";
        assert_eq!(run.sorted_lines(), [["0 1 2 3 4 5 6 7"; 8], [sentence; 8]].concat());
        std::fs::remove_file(cluster.path("timed-out")).unwrap();
    }
    cluster.await_idle();
    assert!(cluster.agents().iter().all(|agent| agent.metrics().get("fairing_fence_resets_total") > 0.0));
}

#[test]
fn why_names_the_rank_that_a_fence_waits_for() {
    let cluster = Cluster::start(4, 2);
    for algorithm in ALGORITHMS {
        cluster.write("rank.sh", "[ $FAIRING_RANK != 3 ] || await go$FAIRING_JOB_ID; fairing barrier");
        let id = cluster.fairing(format!("submit -N 4 -n 8 -- fairing run {algorithm} sh rank.sh")).id();
        let sentence = cluster.await_why(id, ": waiting for rank 3 on n2\n");
        assert!(sentence.starts_with(&format!("job {id}: fence 0 ")), "{sentence}");
        cluster.touch(format!("go{id}"));
        cluster.await_state(id, "completed");
    }
}

#[test]
fn a_cancelled_fence_returns_its_buffers() {
    let cluster = Cluster::start(3, 1);
    let script = "[ $FAIRING_RANK != 1 ] || await never; head -c 1000000 /dev/zero | fairing gather";
    let id = cluster.fairing("submit -N 3 -- fairing run").sh(script).id();
    cluster.await_why(id, "waiting for rank 1 on n2\n");
    wait_until("a loan", || cluster.agent("n2").metrics().get("fairing_pool_loans") > 0.0);
    cluster.fairing(format!("cancel {id}")).ok();
    cluster.await_idle();
}
