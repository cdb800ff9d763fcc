//! Grid Engine's commands among several users.

use fairing_tests::harness::Toolchain::{self, Mpich, OpenMpi};
use fairing_tests::harness::{Cluster, Network, mpi_turn};

use crate::user;

#[test]
fn a_denied_change_is_a_failure() {
    let (owner, other, cluster) = (user("nobody"), user("daemon"), Cluster::start(1, 1));
    cluster.shell("qsub -h -V -v SECRET=hush -b y true").user(&owner).ok();
    for (line, status, answer) in [
        ("qdel 1", 1, "daemon - you do not have the necessary privileges to delete the job \"1\""),
        ("qrls 1", 18, "denied: \"daemon\" must be at least owner of job 1 to change job attributes"),
        (
            "qalter -N mine 1",
            1,
            "denied: \"daemon\" must be at least owner of job 1 to change job attributes",
        ),
        ("qmod -d all.q", 1, "daemon - you have no permission to modify queue \"all.q@n1\""),
    ] {
        assert_eq!(cluster.shell(line).user(&other).run().exits(status).stdout.trim_end(), answer);
    }
    assert_eq!(cluster.shell("qstat").user(&other).ok(), "");
    let seen = cluster.shell("qstat -u '*'; qstat -j 1; qstat -j 1 -xml").user(&other).ok();
    assert!(seen.contains("nobody       hqw") && !seen.contains("hush"), "{seen}");
}

/// The launchers look up host names, their own included, so the hosts get a network where those resolve.
pub fn three_hosts(network: &mut Network) -> Cluster {
    let machine = nix::unistd::gethostname().unwrap().into_string().unwrap();
    let names = format!("198.18.0.1 n1 {machine}\n198.18.0.2 n2\n198.18.0.3 n3\n127.0.0.1 localhost\n");
    let cluster = Cluster::start_with(3, 2, |host| {
        let member = network.add();
        member.resolve(&names);
        host.machine(&member)
    });
    let variables =
        "OMPI_ALLOW_RUN_AS_ROOT=1,OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1,OMPI_MCA_mpi_yield_when_idle=1";
    cluster.write(".sge_request", format!("-pe mpi 6 -v {variables}"));
    cluster
}

pub const LAUNCHERS: [(Toolchain, &str); 2] = [(OpenMpi, "mpirun.openmpi"), (Mpich, "mpiexec.mpich")];

#[test]
fn mpirun_spans_the_hosts_of_batch_and_interactive_jobs() {
    let (_turn, mut network) = (mpi_turn(), Network::default());
    let cluster = three_hosts(&mut network);
    for (library, launcher) in LAUNCHERS {
        let command = format!("{launcher} {} 6", library.build("mpi_check").display());
        let batch =
            format!("rm -f out; qsub -sync y -o out -e errors -b y {command} >&2; cat errors >&2; cat out");
        for line in [batch, format!("qrsh {command}")] {
            let job = cluster.shell(line).run().exits(0);
            assert_eq!(job.stdout, "mpi ok size=6 nodes=3\n", "{job}");
        }
    }
    cluster.await_idle();
}

#[test]
fn mpiruns_ranks_are_charged_to_the_job_and_end_with_it() {
    const RANK: &str = "until [ $HOSTNAME = n1 ] || [ $(cut -d' ' -f14 /proc/$$/stat) -ge 30 ]; do\n\
                        count=0; while [ $((count += 1)) -lt 20000 ]; do :; done\n\
                        done; touch $HOSTNAME.$$.up; sleep 600";
    let mut network = Network::default();
    let cluster = three_hosts(&mut network);
    cluster.write("rank.sh", RANK);
    for (_, launcher) in LAUNCHERS {
        let id = cluster.shell(format!("rm -f *.up; qsub -terse -b y {launcher} sh rank.sh")).id();
        let ready =
            "until [ $(ls | grep -c '[.]up$') = 6 ]; do sleep 0.1; done; ls *.up | cut -d. -f1 | xargs";
        assert_eq!(cluster.shell(ready).ok(), "n1 n1 n2 n2 n3 n3\n");
        cluster.shell(format!("qdel {id}")).ok();
        cluster.await_idle();
        // Each of the four ranks on other hosts has used 30 ticks.
        assert!(cluster.await_state(id, "cancelled").cpu_time > 1.1);
    }
}
