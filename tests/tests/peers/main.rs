//! Fairing beside real Slurm.
#![cfg(feature = "peers")]

use fairing_tests::harness::Toolchain::{Mpich, OpenMpi};
use fairing_tests::harness::{Cluster, Command, Namespace, Network, Sandbox, mpi_turn, source_path};
use fairing_tests::scenarios::mpi::{EIGHT_ON_FOUR, eight_ranks};

/// Four nodes of two CPUs. Slurm listens on every interface, so it gets a namespace of its own.
struct Slurm {
    namespace: Namespace,
    sandbox: Sandbox,
    _network: Network,
}

impl Slurm {
    fn start() -> Self {
        let mut network = Network::default();
        let slurm = Self { namespace: network.add(), sandbox: Sandbox::default(), _network: network };
        slurm.script("up").words("4 2").ok();
        slurm
    }

    fn script(&self, verb: &str) -> Command {
        let script = self.namespace.command(&self.sandbox).arg("bash").arg(source_path("peers/slurm.sh"));
        script.arg(verb).arg(self.sandbox.path("slurm"))
    }

    fn srun(&self, words: &str) -> Command {
        let srun = self.namespace.command(&self.sandbox).arg("srun").words(words);
        srun.env("SLURM_CONF", self.sandbox.path("slurm/slurm.conf"))
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        self.script("down").run();
    }
}

#[test]
fn both_give_an_mpi_program_the_same_world() {
    let (_turn, slurm, cluster) = (mpi_turn(), Slurm::start(), Cluster::start(4, 2));
    for (library, flavour) in [(OpenMpi, "pmix"), (Mpich, "pmi2")] {
        // Nodes that share a machine must not share Open MPI's files. Fairing sees to that by itself.
        let script = "export OMPI_MCA_btl_vader_backing_directory=$(mktemp -d); exec \"$0\" 8";
        let srun =
            slurm.srun(&format!("--mpi={flavour} -N 4 -n 8")).sh(script).arg(library.build("mpi_check"));
        assert_eq!([srun.ok(), eight_ranks(&cluster, library, "").ok()], [EIGHT_ON_FOUR; 2]);
    }
}
