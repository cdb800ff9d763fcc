//! The commands of tools that the tests do not install.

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

#[test]
fn toil_psij_batchtools_and_jupyterhub_get_the_answers_that_they_parse() {
    let cluster = Cluster::start(1, 1);
    let toil =
        "sbatch -J toil_job_1 --signal=B:USR2@30 --export=ALL,A=1 --mem=100 --cpus-per-task=1 --time=0:600";
    cluster
        .shell(format!("{toil} -W --wrap 'exit 3'; {toil} --wrap 'await go'; sbatch -a 1-2 --wrap true"))
        .ok();
    await_output(&cluster, "squeue -h -j 2 -o '%T %B'", "RUNNING n1\n");
    for (line, expected) in [
        (
            "sacct -n -j 1,2 --format JobIDRaw,State,ExitCode -P -S 2001-01-01T00:00:00 -E now",
            "1|FAILED|3:0 1.batch|FAILED|3:0 2|RUNNING|0:0 2.batch|RUNNING|0:0",
        ),
        (
            "squeue -O JobArrayID,StateCompact,Reason -t all --me",
            "JOBID ST REASON 1 F NonZeroExitCode 3_[1-2] PD Resources 2 R None",
        ),
        ("squeue --user=$(id -un) --noheader --format=%i -r --states=PD,CF,RF,RH,RQ,SE", "3_1 3_2"),
        ("squeue --user=$(id -u) --noheader --format=%i -r --states=R,S,CG,RS,SI,SO,ST", "2"),
    ] {
        assert_eq!(cluster.shell(format!("{line} | xargs")).ok().trim_end(), expected);
    }
}
