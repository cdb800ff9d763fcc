//! MPI programs, under `srun` and under their libraries' own launchers.

use fairing_tests::harness::Toolchain::{Mpich, OpenMpi};
use fairing_tests::harness::{Cluster, mpi_turn};

use crate::output_of;

#[test]
fn srun_and_each_librarys_launcher_make_one_world() {
    let (_turn, cluster) = (mpi_turn(), Cluster::start(2, 2));
    // These hosts have no names that resolve, and the tests may run as root.
    for (library, launcher) in
        [(OpenMpi, "mpirun.openmpi --allow-run-as-root"), (Mpich, "mpiexec.mpich -localhost 127.0.0.1")]
    {
        for launcher in ["srun", launcher] {
            let line = format!("OMPI_MCA_pml=ob1 {launcher} {} 4", library.build("mpi_check").display());
            assert_eq!(
                output_of(&cluster, &format!("-N2 -n4 -e errors --wrap '{line}'")),
                "mpi ok size=4 nodes=2\n",
                "{line}"
            );
            cluster.await_idle();
        }
        // Its ranks are the job's, on the job's hosts, and end with it.
        // MPICH gives them the script's own variables, so their parent is asked.
        let ranks =
            r"sh -c 'touch on-$(grep -z ^FAIRING_HOST= /proc/$PPID/environ | tail -c 3); await never'";
        cluster.write("job.sh", format!("#!/bin/sh\n{launcher} {ranks}\n"));
        let id = cluster.shell("rm -f on-*; sbatch --parsable -N2 job.sh").id();
        ["on-n1", "on-n2"].iter().for_each(|name| cluster.await_file(name));
        cluster.shell(format!("scancel {id}")).ok();
        cluster.await_idle();
        assert!(cluster.job(id).cpu_time > 0.0);
    }
}

#[test]
fn an_mpi_rank_that_dies_ends_the_step() {
    let (_turn, cluster) = (mpi_turn(), Cluster::start(2, 1));
    let line = format!("srun -N2 {} 1 crash", Mpich.build("mpi_fault").display());
    cluster.shell(line).run().exits(137).says("srun: error: n2: task 1: Killed");
    cluster.await_idle();
}
