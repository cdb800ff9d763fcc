//! Slurm's commands among several users, and under MPI's own launchers.

use fairing_tests::harness::{Cluster, Command, Network, Toolchain, mpi_turn};
use fairing_tests::scenarios::mpi;

use crate::gridengine::{LAUNCHERS, three_hosts};
use crate::user;

#[test]
fn a_denied_change_is_a_failure() {
    let (owner, other, cluster) = (user("nobody"), user("daemon"), Cluster::start(1, 1));
    cluster.shell("sbatch -H -J same --wrap true").user(&owner).ok();
    for (line, status) in [
        ("scancel 1", 210),
        ("scancel -u nobody", 210),
        ("scontrol release 1", 1),
        ("scontrol update job=1 name=mine", 1),
    ] {
        cluster.shell(line).user(&other).run().exits(status).says("Access/permission denied");
    }
    let line =
        "sbatch -QH -J same --wrap true; scancel -n same; sacct -nXP -o JobID; squeue -h -o '%i %u %r'";
    assert_eq!(cluster.shell(line).user(&other).ok(), "2\n1 nobody JobHeldUser\n");
    assert_eq!(cluster.shell("scancel 1; sacct -nP -u nobody -o State").ok(), "CANCELLED by 0\n");
}

fn shell(cluster: &Cluster, line: String) -> Command {
    let names = ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_mpi_yield_when_idle"];
    names.into_iter().fold(cluster.shell(line), |shell, name| shell.env(name, "1"))
}

fn spans_the_hosts(library: Toolchain, launcher: &str) {
    let (_turn, mut network) = (mpi_turn(), Network::default());
    let (cluster, program) = (three_hosts(&mut network), library.build("mpi_check"));
    for command in [launcher, "srun"].map(|launcher| format!("{launcher} {} 6", program.display())) {
        let line = format!("sbatch -QW -n6 -o out -e errors --wrap '{command}'; cat errors >&2; cat out");
        let job = shell(&cluster, line).run().exits(0);
        assert_eq!(job.stdout, "mpi ok size=6 nodes=3\n", "{job}");
    }
    cluster.write("shell.sh", format!("[ $SLURM_PROCID != 0 ] || {launcher} {} 6", program.display()));
    for line in ["srun -n6 sh shell.sh", "srun -n6 --pty sh shell.sh", "salloc -n6 srun -n1 -E sh shell.sh"] {
        let job = shell(&cluster, line.into()).run().exits(0);
        assert!(job.stdout.contains("mpi ok size=6 nodes=3"), "{job}");
    }
    cluster.await_idle();
}

#[test]
fn mpirun_spans_the_hosts_of_its_job() {
    LAUNCHERS.into_iter().for_each(|(library, launcher)| spans_the_hosts(library, launcher));
}

#[cfg(feature = "conda")]
#[test]
fn so_do_the_launchers_of_open_mpi_5_and_mpich_5() {
    for (library, package) in [(Toolchain::CondaOpenMpi, "openmpi"), (Toolchain::CondaMpich, "mpich")] {
        let launcher = fairing_tests::harness::conda_prefix(package).join("bin/mpiexec");
        spans_the_hosts(library, launcher.to_str().unwrap());
    }
}

#[test]
fn mpiruns_ranks_are_charged_to_the_job_and_end_with_it() {
    const RANK: &str = "until [ $(cut -d' ' -f14 /proc/$$/stat) -ge 20 ]; do\n\
                        count=0; while [ $((count += 1)) -lt 20000 ]; do :; done\n\
                        done; touch $$.up; sleep 600";
    let mut network = Network::default();
    let cluster = three_hosts(&mut network);
    cluster.write("rank.sh", RANK);
    for (_, launcher) in LAUNCHERS {
        let id =
            shell(&cluster, format!("rm -f *.up; sbatch --parsable -n6 --wrap '{launcher} sh rank.sh'")).id();
        cluster
            .shell(format!("until [ $(ls | grep -c '[.]up$') = 6 ]; do sleep 0.1; done; scancel {id}"))
            .ok();
        cluster.await_idle();
        // Each rank has used 20 ticks, and only two are on the script's host.
        assert!(cluster.await_state(id, "cancelled").cpu_time > 1.1);
    }
}

/// On hosts that have their machines' names, Open MPI keeps its own place for shared memory.
#[test]
fn killed_open_mpi_ranks_leave_no_shared_memory() {
    let (_turn, mut network) = (mpi_turn(), Network::default());
    let cluster = Cluster::start_with(1, 4, |host| host.machine(&network.add()));
    assert!(!cluster.fairing("run env").ok().contains("backing_directory"));
    mpi::killed_ranks_leave_no_shared_memory(&cluster, Toolchain::OpenMpi, ["fairing run"; 2]);
}
