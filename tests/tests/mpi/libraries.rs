//! The same commands start programs of either library.

use fairing_tests::harness::Toolchain::{Mpich, OpenMpi};
use fairing_tests::harness::{Cluster, Sandbox, Signal, Toolchain, mpi_turn, wait_until};
use fairing_tests::scenarios::limits::states;
use fairing_tests::scenarios::mpi::{self, EIGHT_ON_FOUR, eight_ranks};

fn on_four_hosts(test: impl FnOnce(&mut Cluster)) {
    let _turn = mpi_turn();
    test(&mut Cluster::start(4, 2));
}

fn with_each_library(test: impl Fn(&mut Cluster, Toolchain)) {
    for library in [OpenMpi, Mpich] {
        println!("with {library:?}");
        on_four_hosts(|cluster| test(cluster, library));
    }
}

#[test]
fn fences_go_round_the_ring() {
    with_each_library(|cluster, library| mpi::fences_go_round_the_ring(cluster, library));
}

#[test]
fn on_a_private_cluster() {
    let (_turn, sandbox) = (mpi_turn(), Sandbox::default());
    for library in [OpenMpi, Mpich] {
        let local = sandbox.fairing("local --hosts 4 --slots 2 -- fairing run -N 4 -n 8");
        let run = local.arg(library.build("mpi_check")).arg("8").run().exits(0);
        assert_eq!((&*run.stdout, &*run.stderr), (EIGHT_ON_FOUR, ""));
    }
}

#[test]
fn any_layout_and_either_algorithm_gives_one_world() {
    with_each_library(|cluster, library| {
        for (ranks, hosts, algorithm) in [(1, 1, "auto"), (2, 1, "auto"), (5, 3, "ring"), (5, 4, "tree")] {
            let run = cluster.fairing(format!("run -n {ranks} -N {hosts} --fence {algorithm}"));
            let output = run.arg(library.build("mpi_check")).arg(ranks.to_string()).ok();
            assert_eq!(output, format!("mpi ok size={ranks} nodes={hosts}\n"));
        }
        cluster.await_idle();
    });
}

#[test]
fn open_mpi_works_without_data_in_its_fences() {
    on_four_hosts(|cluster| {
        let run = eight_ranks(cluster, OpenMpi, "").env("OMPI_MCA_pmix_base_collect_data", "0");
        assert_eq!(run.ok(), EIGHT_ON_FOUR);
        cluster.await_idle();
    });
}

#[test]
fn hpcc_passes() {
    on_four_hosts(|cluster| mpi::hpcc_passes(cluster));
}

#[test]
fn mpi4py_passes() {
    on_four_hosts(|cluster| mpi::mpi4py_passes(cluster));
}

#[test]
fn a_failing_rank_ends_the_step() {
    with_each_library(|cluster, library| mpi::a_failing_rank_ends_the_step(cluster, library));
}

#[test]
fn spawning_fails_at_once() {
    with_each_library(|cluster, library| mpi::spawning_fails_at_once(cluster, library));
}

#[test]
fn a_rank_that_never_reaches_mpi_init_is_named() {
    with_each_library(|cluster, library| {
        let run = |options: &str, instead: &str| {
            let script = format!("[ $FAIRING_RANK != 2 ] || {instead}; exec \"$0\" 4");
            cluster.fairing(format!("run -N 4 {options}")).sh(script).arg(library.build("mpi_check")).run()
        };
        run("", "exit 0").fails().says("fence 0 failed: rank 2 on n3 exited before it");
        run("--fence-timeout 4s", "await never")
            .fails()
            .says("timed out after 4 s: waiting for rank 2 on n3\n");
        cluster.await_idle();
    });
}

#[test]
fn a_running_job_ends_with_its_run_and_survives_its_agents() {
    with_each_library(|cluster, library| {
        let stalled = |cluster: &Cluster| {
            let mut run =
                cluster.fairing("run -N 2").arg(library.build("mpi_fault")).words("1 stall").spawn();
            run.await_lines("stalled", 1);
            run
        };
        for (signal, status) in [(Signal::SIGINT, 130), (Signal::SIGKILL, 137)] {
            let mut run = stalled(cluster);
            run.signal(signal);
            run.finish().exits(status);
            cluster.await_idle();
        }
        let run = stalled(cluster);
        cluster.restart("n1");
        cluster.restart("n2");
        cluster.touch("go");
        run.finish().ok();
        cluster.await_idle();
    });
}

#[test]
fn an_mpi_job_survives_being_suspended() {
    let (_turn, cluster) = (mpi_turn(), Cluster::start(2, 2));
    let program = "import os, time
from mpi4py import MPI
world = MPI.COMM_WORLD
world.barrier()
print('up', flush=True)
while world.allreduce(int(os.path.exists('go'))) < 4:
    time.sleep(0.01)";
    cluster.write("rounds.py", program);
    let mut run = cluster.fairing("run -N 2 -n 4 /usr/bin/python3 rounds.py").spawn();
    run.await_lines("up", 4);
    for _ in 0..3 {
        cluster.fairing("suspend 1").ok();
        wait_until("the ranks to stop", || states(&cluster, 1, "rounds.py") == "TTTT");
        cluster.fairing("resume 1").ok();
        wait_until("the ranks to go on", || !states(&cluster, 1, "rounds.py").contains('T'));
    }
    cluster.touch("go");
    assert_eq!(run.finish().exits(0).stderr, "");
    cluster.await_idle();
}
