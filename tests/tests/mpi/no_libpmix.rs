//! Hosts without libpmix run everything that does not need it.

use fairing_tests::harness::Toolchain::{Mpich, OpenMpi};
use fairing_tests::harness::{Cluster, Host, mpi_turn};

#[test]
fn open_mpi_names_the_package_and_never_runs_singletons() {
    let _turn = mpi_turn();
    let cluster = Cluster::start_with(2, 2, |host| host.config("libpmix = '/nonexistent/libpmix.so.2'"));
    // A rank that went on alone would be content with a world of 1, and say so.
    let run = cluster.fairing("run -N 2 -n 4").arg(OpenMpi.build("mpi_check")).arg("1").run();
    assert_eq!(run.fails().says("install the package libpmix2").stdout, "");

    assert_eq!(cluster.fairing("run -N 2 -n 4 echo hello").ok(), "hello\n".repeat(4));
    let run = cluster.fairing("run -N 2 -n 4").arg(Mpich.build("mpi_check")).arg("4");
    assert_eq!(run.ok(), "mpi ok size=4 nodes=2\n");
    cluster.await_idle();
}

#[test]
fn the_one_host_that_lacks_it_is_named() {
    let _turn = mpi_turn();
    let cluster =
        Cluster::of([Host::new("n1", 1), Host::new("n2", 1).env("FAIRING_LIBPMIX", "/nonexistent")]);
    let run = cluster.fairing("run -N 2").arg(OpenMpi.build("mpi_check")).arg("2").run();
    run.fails().says("n2 has no usable libpmix");
    cluster.await_idle();
}
