//! The commands of tools that the tests cannot install.

use fairing_tests::harness::Cluster;

use crate::await_output;

const NEXTFLOW_POLL: &str = "squeue --noheader -o '%i %t' -t all -p default -u $(id -un) | sort";

#[test]
fn nextflow_submits_polls_and_cancels() {
    let cluster = Cluster::start(2, 2);
    for (id, (extra, work)) in (1..).zip([
        ("--mem 100M", "await go"),
        ("--mem-per-cpu 100M", "await go; exit 3"),
        ("--array 0-2", "await go; touch task-$SLURM_ARRAY_TASK_ID"),
        ("-c 2", "await never"),
    ]) {
        let script = format!(
            "#!/bin/bash\n#SBATCH -J nf-align_(sample_{id})\n#SBATCH -o {}\n#SBATCH --no-requeue\n#SBATCH --signal B:USR2@30\n\
             #SBATCH -c 1\n#SBATCH -t 01:00:00\n#SBATCH -p default\n#SBATCH -A genomes\n#SBATCH {extra}\nNXF_CHDIR=.\n{work}\n",
            cluster.path(format!("{id}/.command.log")).display()
        );
        cluster.write(".command.run", script);
        assert_eq!(cluster.shell("sbatch .command.run 2>&1").ok(), format!("Submitted batch job {id}\n"));
    }
    await_output(
        &cluster,
        &format!("LC_ALL=C; export LC_ALL; {NEXTFLOW_POLL}"),
        "1 R\n2 R\n3_0 R\n3_1 R\n3_[2] PD\n4 PD\n",
    );
    cluster.touch("go");
    let ended = "1 CD\n2 F\n3_0 CD\n3_1 CD\n3_2 CD\n";
    await_output(&cluster, NEXTFLOW_POLL, &format!("{ended}4 R\n"));
    cluster.shell("scancel 2 4").ok();
    await_output(
        &cluster,
        &NEXTFLOW_POLL.replace("squeue", "squeue --only-job-state"),
        &format!("{ended}4 CA\n"),
    );
    assert!(cluster.path("task-2").exists() && cluster.path("4/.command.log").exists());
}

#[test]
fn nextflows_warning_needs_no_time_limit() {
    let cluster = Cluster::start(1, 1);
    cluster.shell("sbatch -W --signal B:USR2@30 --wrap true").ok();
}
