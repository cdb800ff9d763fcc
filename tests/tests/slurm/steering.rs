//! `scancel`, and the verbs of `scontrol` that change jobs.

use fairing_tests::harness::Cluster;

use crate::{await_output, output_of};

#[test]
fn scancel_takes_ids_tasks_and_filters() {
    let cluster = Cluster::start(1, 1);
    cluster.shell("sbatch -J a -a 1-4 --wrap 'await go'; for name in b b c; do sbatch -H -J $name --wrap true; done").ok();
    await_output(&cluster, "squeue -h -t R -o %i", "1_1\n");
    for unset in ["--me ''", "--me --name ''"] {
        cluster.shell(format!("scancel {unset}")).run().exits(1).says("it is empty");
    }
    for (options, left) in [
        ("1_3 99999", "1_1 1_[2,4] 2 3 4"),
        ("--name b", "1_1 1_[2,4] 4"),
        ("-n a 4", "1_1 1_[2,4] 4"),
        ("--state=PENDING 1", "1_1 4"),
        ("--me", ""),
    ] {
        cluster.shell(format!("scancel {options}")).ok();
        await_output(&cluster, "squeue -h -o %i | LC_ALL=C sort | xargs", &format!("{left}\n"));
    }
    assert_eq!(cluster.shell("scancel 1").run().exits(0).stderr, "");
    cluster.shell("scancel").run().exits(1).says("scancel: error: No job identification provided");
    cluster.shell("scancel abc").run().exits(1).says("scancel: error: Invalid job id abc");
    cluster.await_idle();
}

/// The script, its child and its step each note USR1, and end at USR2.
const LISTENERS: &str = r#"#!/bin/bash
listen() {
    trap "echo $1 >>heard" USR1
    trap exit USR2
    echo $1 >>ready
    while :; do sleep 0.05; done
}
export -f listen
srun bash -c 'listen step' &
listen child &
listen script
"#;

#[test]
fn a_signal_reaches_the_steps_or_the_script_or_all() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", LISTENERS);
    cluster.shell("touch ready heard; sbatch job.sh").ok();
    await_output(&cluster, "wc -l <ready", "3\n");
    for (option, heard) in
        [("", "step"), ("--batch", "script step"), ("--full", "child script script step step")]
    {
        cluster.shell(format!("scancel 1 {option} --signal USR1")).ok();
        await_output(&cluster, "sort heard | xargs", &format!("{heard}\n"));
    }
    cluster.shell("scancel -f -s USR2 1").ok();
    cluster.await_idle();
    cluster.shell("scancel -s USR1 1").run().exits(1).says("nothing of it is running");
}

#[test]
fn the_warning_of_a_time_limit_can_be_for_the_script_alone() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "#!/bin/bash\ntrap 'touch go' USR1\n(await go; echo spared) &\nwait; wait\n");
    assert_eq!(output_of(&cluster, "-t 1:05 --signal=B:USR1@60 job.sh"), "spared\n");
}

#[test]
fn scontrol_holds_updates_and_releases() {
    let cluster = Cluster::start(1, 2);
    cluster.shell("sbatch --begin=tomorrow --wrap true && scontrol hold 1").ok();
    cluster.shell("scontrol update JobId=1 TimeLimit=2:00 name=later CPUsPerTask=2").ok();
    assert_eq!(cluster.shell("squeue -h -o '%j %l %C %r'").ok(), "later 2:00 2 JobHeldUser\n");
    for (words, complaint) in [
        ("update JobId=1 NumNodes=9", "Requested node configuration is not available"),
        ("update job 1 QOS=high", "not supported: QOS=high"),
        ("update JobId=1 TimeLimit=UNLIMITED", "cannot be taken away"),
        ("hold 99", "Invalid job id specified"),
        ("reconfigure", "not supported"),
    ] {
        cluster.shell(format!("scontrol {words}")).run().exits(1).says(complaint);
    }
    cluster.shell("scontrol release 1 && scontrol update job=1 StartTime=now").ok();
    cluster.await_state(1, "completed");
}

#[test]
fn a_task_requeues_itself_by_its_own_id() {
    let cluster = Cluster::start(1, 1);
    let script = "#!/bin/sh\ntrap : TERM\necho run ${SLURM_RESTART_COUNT:-0}\n\
        [ $SLURM_RESTART_COUNT ] || { scontrol requeue $SLURM_JOB_ID; echo status $?; }\n";
    cluster.write("job.sh", script);
    assert_eq!(output_of(&cluster, "-a 5 job.sh"), "run 0\nstatus 0\nrun 1\n");
}
