//! What a job may ask for.

use fairing_tests::harness::Cluster;

use crate::await_output;

#[track_caller]
fn shown(cluster: &Cluster, options: &str, format: &str) -> String {
    let line = format!("squeue -h -O {format} -j $(sbatch --parsable -H {options} --wrap true)");
    cluster.shell(line).ok().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn times_and_sizes_are_in_slurms_units() {
    let cluster = Cluster::start_with(1, 1, |host| host.config("memory = '16G'"));
    for (time, same) in [("90", "1:30:00"), ("1:30", "1:30"), ("1-2", "1-02:00:00"), ("0:10:0", "10:00")] {
        assert_eq!(shown(&cluster, &format!("-t {time}"), "TimeLimit"), same);
    }
    for (size, same) in
        [("500", "500M"), ("1536MB", "1536M"), ("2g", "2G"), ("2.0gb", "2G"), ("1048576K", "1G")]
    {
        assert_eq!(shown(&cluster, &format!("--mem={size}"), "MinMemory"), same);
    }
}

#[test]
fn a_timeout_writes_the_limit_into_the_jobs_stderr() {
    let cluster = Cluster::start(1, 1);
    cluster.shell("sbatch -W -t 0:1 -e errors --wrap 'await never'").run().fails();
    assert!(cluster.read("errors").contains("1 s"), "{}", cluster.read("errors"));
    assert_eq!(
        cluster.shell("sacct -nP -o JobID,State,ExitCode").ok(),
        "1|TIMEOUT|0:0\n1.batch|CANCELLED|0:15\n"
    );
}

#[test]
fn tasks_nodes_and_memory_add_up() {
    let cluster = Cluster::start_with(2, 4, |host| host.config("memory = '16G'"));
    for (options, expected) in [
        ("-N2", "2 cpu=2,node=2"),
        ("-N1-2 -n3", "3 cpu=3,node=1"),
        ("-N1-9 -n6", "6 cpu=6,node=2"),
        ("-N1-2 -n4 --ntasks-per-node=2", "4 cpu=4,node=2"),
        ("-N2 --ntasks-per-node=2 -c2 --mem=8G", "4 cpu=8,mem=16G,node=2"),
        ("-n5 --ntasks-per-node=3 --mem-per-cpu=1G", "5 cpu=5,mem=5G,node=2"),
        ("-w 'n[1-2]'", "2 cpu=2,node=2"),
    ] {
        assert_eq!(shown(&cluster, options, "NumTasks,tres-alloc:40"), expected, "{options}");
    }
}

#[test]
fn what_could_never_run_is_refused() {
    let cluster = Cluster::start_with(2, 4, |host| host.config("memory = '16G'"));
    for (options, complaint) in [
        ("-c 999", "Requested node configuration is not available"),
        ("-N 1-2 -n 9", "Requested node configuration is not available"),
        ("-N 99", "Requested node configuration is not available"),
        ("-c 4 --mem-per-cpu=8G", "4 × 8"),
        ("--gres=gpu:1", "Invalid generic resource (gres) specification"),
        ("-p nope", "Invalid partition name specified"),
        ("-w n9", "Invalid node name specified"),
        ("-d afterok:99999", "there is no job 99999"),
    ] {
        let line = format!("sbatch {options} --wrap true");
        cluster
            .shell(line)
            .run()
            .exits(1)
            .says("sbatch: error: Batch job submission failed: ")
            .says(complaint);
    }
    assert!(cluster.jobs().is_empty());
}

#[test]
fn dependencies_order_jobs_and_end_those_that_can_never_start() {
    let cluster = Cluster::start(1, 4);
    let kinds = "afterok:1 afternotok:1 afterany:1:2 singleton";
    cluster.shell("sbatch -J first --wrap 'await go; exit 3'").ok();
    cluster.shell(format!("for kind in {kinds}; do sbatch -J first -d $kind --wrap true; done")).ok();
    assert_eq!(cluster.shell("squeue -h -j 2 -o '%r %E'").ok(), "Dependency afterok:1(unfulfilled)\n");
    assert_eq!(cluster.shell("squeue -h -j 3,4,5 -o %r").ok(), "Dependency\n".repeat(3));
    cluster.touch("go");
    await_output(&cluster, "squeue -h", "");
    assert_eq!(
        cluster.shell("squeue -h -t all -S i -o '%t %r'").ok(),
        "F NonZeroExitCode\nCA DependencyNeverSatisfied\nCD None\nCD None\nCD None\n"
    );
    cluster.shell("sbatch -W --wrap 'exit 3'").run().exits(3);
}

#[test]
fn singletons_that_are_submitted_together_run_one_by_one_even_across_a_restart() {
    let mut cluster = Cluster::start(1, 8);
    let job = "sbatch -J only -d singleton --wrap 'mkdir lock && await go && rmdir lock'";
    cluster.shell(format!("for _ in 1 2 3 4 5 6; do {job} & done; wait")).ok();
    cluster.await_file("lock");
    cluster.restart("n1");
    assert_eq!(cluster.shell("squeue -h -t PD -o %E").ok(), "singleton(unfulfilled)\n".repeat(5));
    cluster.touch("go");
    cluster.fairing("wait 1 2 3 4 5 6").ok();
}

#[test]
fn gpus_are_counted_for_each_node() {
    let cluster = Cluster::start_with(2, 4, |host| host.config("gpus = 4\nhosts.n2.features = ['a100']"));
    for (options, expected) in [
        ("--gres=gpu", "1 cpu=1,gres/gpu=1,node=1 (null)"),
        ("--gres=gpu:a100:2 --cpus-per-gpu=2", "1 cpu=4,gres/gpu=2,node=1 a100"),
        ("-N2 --gpus=6", "2 cpu=2,gres/gpu=6,node=2 (null)"),
        ("-N2 -n4 --gpus-per-task=1", "4 cpu=4,gres/gpu=4,node=2 (null)"),
        ("--gpus-per-node=2 --ntasks-per-gpu=2", "4 cpu=4,gres/gpu=2,node=1 (null)"),
    ] {
        assert_eq!(shown(&cluster, options, "NumTasks,tres-alloc:40,Feature"), expected, "{options}");
    }
    assert_eq!(cluster.shell("srun --mem-per-gpu=1G printenv SLURM_CPUS_ON_NODE").ok(), "1\n");
}

#[test]
fn of_several_partitions_a_job_takes_the_first_that_could_run_it() {
    let cluster = Cluster::start_with(1, 1, |host| host.config("queues.short.max_time = '1h'"));
    for (time, partition) in [(30, "short"), (90, "default")] {
        assert_eq!(shown(&cluster, &format!("-p short,default -t {time}"), "Partition"), partition);
    }
}

#[test]
fn after_waits_until_every_task_has_started_or_been_cancelled() {
    let cluster = Cluster::start(1, 6);
    cluster.shell("sbatch -H --wrap 'await go'; sbatch -H -a 1-2%1 --wrap 'await go'").ok();
    cluster.shell("for job in 1 2_1 2; do sbatch -d after:$job --wrap true; done").ok();
    let waiting = "squeue -h -S i -j 3,4,5 -o '%i %E'";
    assert_eq!(
        cluster.shell(waiting).ok(),
        "3 after:1(unfulfilled)\n4 after:2_1(unfulfilled)\n5 after:2(unfulfilled)\n"
    );
    cluster.shell("scontrol release 1,2").ok();
    await_output(&cluster, waiting, "5 after:2(unfulfilled)\n");
    cluster.shell("scancel 2_2; sbatch -W -d after:1 --wrap true").ok();
    await_output(&cluster, "sacct -nXP -j 1,3,4,5 -o State", "RUNNING\nCOMPLETED\nCOMPLETED\nCOMPLETED\n");
}
