//! Each agent has a network of its own, and no name resolves.

use fairing_tests::harness::Toolchain::{Mpich, OpenMpi};
use fairing_tests::harness::{Cluster, Network, mpi_turn, wait_until};
use fairing_tests::scenarios::mpi::{self, EIGHT_ON_FOUR, eight_ranks};

#[test]
fn mpi_programs_run_across_namespaces() {
    let (_turn, mut network) = (mpi_turn(), Network::default());
    let cluster = Cluster::start_with(4, 2, |host| host.namespace(&network.add()));
    let networks = cluster.fairing("run -N 4 readlink /proc/self/ns/net").run().exits(0);
    assert!(networks.sorted_lines().is_sorted_by(|a, b| a < b), "{networks}");
    assert_eq!(cluster.fairing("run getent hosts n1 n2 n3 n4").run().exits(2).stdout, "");

    mpi::fences_go_round_the_ring(&cluster, OpenMpi);
    assert_eq!(eight_ranks(&cluster, Mpich, "").ok(), EIGHT_ON_FOUR);
    mpi::hpcc_passes(&cluster);
    mpi::mpi4py_passes(&cluster);
}

#[test]
fn a_fence_survives_a_broken_link() {
    let mut network = Network::default();
    let cluster = Cluster::start_with(4, 2, |host| host.namespace(&network.add()));
    let script = "fairing barrier; echo up; await go; fairing gather $FAIRING_HOST | xargs; fairing barrier";
    let mut runs =
        ["ring", "tree"].map(|fence| cluster.fairing(format!("run -N 4 --fence {fence}")).sh(script).spawn());
    runs.iter_mut().for_each(|run| run.await_lines("up", 4));

    let n3 = &network.members()[2];
    n3.cut();
    cluster.touch("go");
    cluster.await_why(1, "waiting for n3, which cannot be reached\n");
    // Until the connections are given up, TCP would repair the damage by itself.
    wait_until("n3 to lose its links", || {
        n3.command(&cluster).words("ss -Htn state established dst 198.18.0.0/24").ok().is_empty()
    });
    n3.heal();
    for run in runs {
        assert_eq!(run.finish().exits(0).sorted_lines(), [["n1 n2 n3 n4"; 4], ["up"; 4]].concat());
    }
    cluster.await_idle();
}
