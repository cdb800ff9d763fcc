//! Fairing beside real Slurm.
#![cfg(feature = "peers")]

mod allocation;

use fairing_tests::harness::Toolchain::{Mpich, OpenMpi};
use fairing_tests::harness::{Cluster, Command, Namespace, Network, Sandbox, mpi_turn, source_path};
use fairing_tests::scenarios::mpi::{EIGHT_ON_FOUR, eight_ranks};

/// Nodes of two CPUs. Slurm listens on every interface, so it gets a namespace of its own.
struct Slurm {
    namespace: Namespace,
    sandbox: Sandbox,
    _network: Network,
}

impl Slurm {
    fn start(nodes: u32) -> Self {
        let mut network = Network::default();
        let slurm = Self { namespace: network.add(), sandbox: Sandbox::default(), _network: network };
        slurm.script("up").words(format!("{nodes} 2")).env("BENCH_SLURM_EXTRA", "MinJobAge=300").ok();
        slurm
    }

    fn script(&self, verb: &str) -> Command {
        let script = self.namespace.command(&self.sandbox).arg("bash").arg(source_path("peers/slurm.sh"));
        script.arg(verb).arg(self.sandbox.path("slurm"))
    }

    fn command(&self, words: &str) -> Command {
        self.namespace
            .command(&self.sandbox)
            .words(words)
            .env("SLURM_CONF", self.sandbox.path("slurm/slurm.conf"))
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        self.script("down").run();
    }
}

#[test]
fn both_give_an_mpi_program_the_same_world() {
    let (_turn, slurm, cluster) = (mpi_turn(), Slurm::start(4), Cluster::start(4, 2));
    for (library, flavour) in [(OpenMpi, "pmix"), (Mpich, "pmi2")] {
        // Nodes that share a machine must not share Open MPI's files. Fairing sees to that by itself.
        let script = "export OMPI_MCA_btl_vader_backing_directory=$(mktemp -d); exec \"$0\" 8";
        let srun = slurm
            .command(&format!("srun --mpi={flavour} -N 4 -n 8"))
            .sh(script)
            .arg(library.build("mpi_check"));
        assert_eq!([srun.ok(), eight_ranks(&cluster, library, "").ok()], [EIGHT_ON_FOUR; 2]);
    }
}

#[test]
fn both_answer_slurms_commands_alike() {
    let config = "memory = '4G'\ndefault_queue = 'main'\nqueues.main = {}";
    let (slurm, cluster) = (Slurm::start(2), Cluster::start_with(2, 2, |host| host.config(config)));
    let scenarios = source_path("programs/slurm_scenarios.sh");
    let real = slurm.command("bash").arg(&scenarios).spawn();
    cluster.write("fairing", cluster.shell(r#"bash "$0""#).arg(&scenarios).ok());
    cluster.write("slurm", real.finish().ok());
    assert!(cluster.read("slurm").contains("\n13|13|a b|RUNNING|R|1:00:00|2|2|100M|n[1-2]|n1|"));
    cluster.command("diff").words("-u slurm fairing").ok();
}
