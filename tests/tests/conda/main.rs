//! Open MPI 5 and MPICH 5 from conda-forge.
#![cfg(feature = "conda")]

use fairing_tests::harness::Toolchain::{CondaMpich, CondaOpenMpi, OpenMpi};
use fairing_tests::harness::{Cluster, Toolchain, conda_prefix, mpi_turn};
use fairing_tests::scenarios::mpi::{self, EIGHT_ON_FOUR, eight_ranks};

fn with_condas_libpmix() -> Cluster {
    let library = conda_prefix("openmpi").join("lib/libpmix.so.2");
    let cluster = Cluster::start_with(4, 2, |host| host.env("FAIRING_LIBPMIX", &library));
    assert!(cluster.fairing("run printenv PMIX_VERSION").ok().starts_with("5."));
    cluster
}

fn check(cluster: &Cluster, library: Toolchain) {
    mpi::fences_go_round_the_ring(cluster, library);
    mpi::a_failing_rank_ends_the_step(cluster, library);
    mpi::spawning_fails_at_once(cluster, library);
}

#[test]
fn open_mpi_5() {
    let _turn = mpi_turn();
    check(&Cluster::start(4, 2), CondaOpenMpi);
}

#[test]
fn mpich_5() {
    let _turn = mpi_turn();
    check(&Cluster::start(4, 2), CondaMpich);
}

#[test]
fn libpmix_5_serves_every_library() {
    let (_turn, cluster) = (mpi_turn(), with_condas_libpmix());
    check(&cluster, CondaOpenMpi);
    mpi::a_fence_without_a_rank_that_left_early_fails(&cluster);
    let without_data = eight_ranks(&cluster, CondaOpenMpi, "").env("OMPI_MCA_pmix_base_collect_data", "0");
    assert_eq!(without_data.ok(), EIGHT_ON_FOUR);
    for library in [OpenMpi, CondaMpich] {
        assert_eq!(eight_ranks(&cluster, library, "--fence tree").ok(), EIGHT_ON_FOUR);
    }
    cluster.await_idle();
}

#[test]
fn open_mpi_5_never_runs_singletons_without_libpmix() {
    let _turn = mpi_turn();
    let cluster = Cluster::start_with(2, 1, |host| host.env("FAIRING_LIBPMIX", "/nonexistent"));
    let run = cluster.fairing("run -N 2").arg(CondaOpenMpi.build("mpi_check")).arg("1").run();
    assert_eq!(run.fails().says("install the package libpmix2").stdout, "");
}

#[test]
fn killed_ranks_leave_no_shared_memory() {
    let (_turn, cluster) = (mpi_turn(), Cluster::start(1, 4));
    let mpiexec = format!(
        "{} -launcher fork -hosts localhost -n 2",
        conda_prefix("mpich").join("bin/mpiexec").display()
    );
    mpi::killed_ranks_leave_no_shared_memory(&cluster, CondaMpich, ["fairing run", &mpiexec]);
}
