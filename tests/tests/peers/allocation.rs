//! `fairing local --allocation`, as an ordinary user of a real Slurm.

use fairing_tests::harness::Toolchain::OpenMpi;
use fairing_tests::harness::{Command, HostRow, Sandbox, Signal, mpi_turn, wait_until};

use crate::Slurm;

impl Slurm {
    fn as_user(&self, words: &str) -> Command {
        let user = self
            .namespace
            .command(&self.sandbox)
            .words("setpriv --reuid daemon --regid daemon --clear-groups");
        user.words(words).env("SLURM_CONF", self.sandbox.path("slurm/slurm.conf"))
    }

    fn allocation(&self, options: &str) -> Command {
        self.as_user(&format!("salloc --quiet {options} fairing local --allocation"))
    }

    fn await_no_trace(&self) {
        let is_ours = |arguments: &[String]| arguments.first().is_some_and(|name| name.contains("fairing"));
        wait_until("the agents and their folders to be gone", || {
            self.sandbox.root().join("tmp").read_dir().unwrap().next().is_none()
                && !self.sandbox.processes().iter().any(|process| is_ours(&process.arguments))
        });
    }
}

#[test]
fn hosts_offer_what_was_granted_and_no_more() {
    let slurm = Slurm::start(4);
    for (options, granted) in [
        ("-N 2 -n 3 --mem-per-cpu 100", [("n1", 2, 200), ("n2", 1, 100)]),
        ("-w n[3-4] --ntasks-per-node 2 -c 1 --mem 300", [("n3", 2, 300), ("n4", 2, 300)]),
        ("-N 2 --exclusive -c 1 --mem 1G", [("n1", 2, 1024), ("n2", 2, 1024)]),
    ] {
        let hosts: Vec<HostRow> = slurm.allocation(options).words("fairing hosts").json();
        let offered: Vec<_> = hosts.iter().map(|host| (&*host.name, host.slots, host.memory >> 20)).collect();
        assert_eq!((offered[0].0, offered[0].1, &offered[1..]), ("manager", 0, &granted[..]), "{options}");
    }
    slurm.allocation("-n 3").words("fairing run -n 4 true").run().fails().says("room for 3");
    slurm.await_no_trace();
}

#[test]
fn a_batch_script_runs_an_array_and_mpi() {
    let (_turn, slurm) = (mpi_turn(), Slurm::start(4));
    slurm.sandbox.install(&OpenMpi.build("mpi_check"));
    slurm.sandbox.write(
        "inner.sh",
        "fairing submit --wait --array 1-40 --output /dev/null -- sh -c 'echo $FAIRING_TASK_ID >> tasks' > /dev/null
        fairing run -N 4 -n 8 mpi_check 8
        fairing run sh -c 'id -un; env | grep ^SLURM_JOB; true'
        exit 7",
    );
    // Fairing's own srun comes first on the path, and must be passed over.
    let script = "fairing links $PWD/links; PATH=$PWD/links:$PATH fairing local --allocation sh inner.sh";
    slurm.as_user("sbatch --wait -N 4 -n 8 -o out --wrap").arg(script).run().exits(7);
    assert_eq!(slurm.sandbox.read("out"), "mpi ok size=8 nodes=4\ndaemon\n");
    assert_eq!(slurm.sandbox.read("tasks").lines().count(), 40);
    slurm.await_no_trace();
}

#[test]
fn nothing_outlasts_a_cancel_or_a_kill() {
    let slurm = Slurm::start(4);
    let start = || {
        let script = "exec fairing run -N 2 sh -c 'echo up; await never'";
        let mut running = slurm.allocation("-N 2 --job-name site").sh(script).spawn();
        running.await_lines("up", 2);
        running
    };
    let cancelled = start();
    slurm.as_user("scancel --name site").ok();
    cancelled.finish().fails().says("Slurm has ended the agents");
    slurm.await_no_trace();

    let _killed = start();
    let is_local = |arguments: &[String]| arguments.get(1).is_some_and(|command| command == "local");
    slurm
        .sandbox
        .processes()
        .iter()
        .find(|process| is_local(&process.arguments))
        .unwrap()
        .signal(Signal::SIGKILL);
    slurm.await_no_trace();
}

#[test]
fn a_failure_to_start_has_its_cause() {
    let outside = Sandbox::default();
    outside.fairing("local --allocation true").run().complains("this is not a Slurm allocation");

    let slurm = Slurm::start(4);
    let stale = slurm
        .as_user("fairing local --allocation true")
        .env("SLURM_JOB_ID", "99")
        .env("SLURM_JOB_NUM_NODES", "1");
    stale.run().complains("srun could not start an agent on every node: srun: error: ");

    // One node of two cannot run the agent, and srun waits on for the other.
    slurm
        .sandbox
        .write("prolog", "#!/bin/sh\n[ $SLURMD_NODENAME = n1 ] || echo export SLURM_CPUS_ON_NODE=x\n");
    slurm.sandbox.command("chmod").words("755 prolog").ok();
    let broken = slurm.allocation("-N 2").arg("true").env("SLURM_TASK_PROLOG", slurm.sandbox.path("prolog"));
    broken.run().fails().says("SLURM_CPUS_ON_NODE is not a number");
    slurm.await_no_trace();
}
