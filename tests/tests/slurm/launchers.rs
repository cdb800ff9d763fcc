//! MPI programs under `srun`. Their own launchers need host names, so the root group has those.

use fairing_tests::harness::Toolchain::{Mpich, OpenMpi};
use fairing_tests::harness::{Cluster, mpi_turn};

use crate::output_of;

#[test]
fn plain_srun_makes_one_world_with_either_library() {
    let (_turn, cluster) = (mpi_turn(), Cluster::start(2, 2));
    for library in [OpenMpi, Mpich] {
        let (line, world) =
            (format!("srun -N2 -n4 {} 4", library.build("mpi_check").display()), "mpi ok size=4 nodes=2\n");
        assert_eq!(cluster.shell(&line).ok(), world);
        assert_eq!(output_of(&cluster, &format!("-N2 -n4 -e errors --wrap '{line}'")), world);
    }
    cluster.await_idle();
}

#[test]
fn an_mpi_rank_that_dies_ends_the_step() {
    let (_turn, cluster) = (mpi_turn(), Cluster::start(2, 1));
    let line = format!("srun -N2 {} 1 crash", Mpich.build("mpi_fault").display());
    cluster.shell(line).run().exits(137).says("srun: error: n2: task 1: Killed");
    cluster.await_idle();
}
