//! `squeue`, `sacct` and `scontrol show job`.

use fairing_tests::harness::Cluster;

use crate::await_output;

/// Jobs 1 to 6: done, failed, an array that is partly running, running on two hosts, held, and too big for now.
fn busy_cluster() -> Cluster {
    let cluster = Cluster::start(2, 2);
    let jobs = "sbatch -W -J done -A physics --wrap true; sbatch -W -J failed --wrap 'exit 3'
        sbatch -J simulation_long_name -N2 -t 1-2 --wrap 'await go'; sbatch -J sweep -a 1-10%2 --wrap 'await go'
        sbatch -J held -H --comment 'a b' --wrap true; sbatch -J big -n4 --wrap true";
    cluster.shell(jobs).ok();
    await_output(&cluster, "squeue -h -t R -o %i", "3\n4_1\n4_2\n");
    cluster
}

#[test]
fn squeue_has_slurms_columns_order_and_filters() {
    let cluster = busy_cluster();
    assert_eq!(
        cluster.shell("squeue -o '%.18i %.9P %.8j %.2t %.6D %R' -j 3,5,6").ok(),
        "             JOBID PARTITION     NAME ST  NODES NODELIST(REASON)
                 6   default      big PD      1 (Resources)
                 5   default     held PD      1 (JobHeldUser)
                 3   default simulati  R      2 n[1-2]\n"
    );
    for (options, expected) in [
        (
            "-j 99998,99999",
            "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n",
        ),
        ("-h -j 1", ""),
        ("-h -j4 -o '%i %F %K %r'", "4_[3-10%2] 4 3-10%2 JobArrayTaskLimit\n4_1 4 1 None\n4_2 4 2 None\n"),
        ("-h --job 4_2,4_9 --format=%i", "4_9\n4_2\n"),
        ("-hr -n sweep -t PD,CF,RH -o %K -S -K", "10\n9\n8\n7\n6\n5\n4\n3\n"),
        ("-h --me --states=cd,FAILED '--format=%i|%T|100%%'", "1|COMPLETED|100%\n2|FAILED|100%\n"),
        ("-h -u nobody", ""),
        ("-h -t all -A physics -o %j", "done\n"),
        ("-j 5 -O JobArrayID:4,StateCompact:.3/,Comment:", "JOBI ST/COMMENT\n5    PD/a b\n"),
    ] {
        assert_eq!(cluster.shell(format!("squeue {options}")).ok(), expected, "{options}");
    }
    cluster.shell("squeue -j 99999").run().exits(1).says("slurm_load_jobs error: Invalid job id specified");
    cluster.shell("squeue -o %~").run().exits(1).says("Invalid format specification: %~");
    cluster.shell("squeue -t nope").run().exits(1).says("there is no job state NOPE");
}

#[test]
fn sacct_has_slurms_columns_and_filters() {
    let cluster = busy_cluster();
    cluster.shell("scancel 3").ok();
    let uid = nix::unistd::getuid();
    await_output(&cluster, "sacct -nXP -j 3 -o State", &format!("CANCELLED by {uid}\n"));
    assert_eq!(
        cluster.shell("sacct -j 1,2 -j 3").ok().lines().collect::<Vec<_>>(),
        [
            "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode ",
            "------------ ---------- ---------- ---------- ---------- ---------- -------- ",
            "1                  done    default    physics          1  COMPLETED      0:0 ",
            "1.batch           batch               physics          1  COMPLETED      0:0 ",
            "2                failed    default                     1     FAILED      3:0 ",
            "2.batch           batch                                1     FAILED      3:0 ",
            "3            simulatio+    default                     2 CANCELLED+      0:0 ",
            "3.batch           batch                                2  CANCELLED     0:15 ",
        ]
    );
    for (options, expected) in [
        ("-PX -j 4 -o JobID,State", "JobID|State\n4_1|RUNNING\n4_2|RUNNING\n4_[3-10%2]|PENDING\n"),
        ("-np -j 3.batch -o jobid -o NodeL", "3.batch|n[1-2]|\n"),
        ("-n -j 3.0", ""),
        (
            "-nX --job 5,99999 --format=jobid%-3,state%20,nodelist",
            "5                PENDING   None assigned \n",
        ),
        ("-nXP --name failed -M all -S now-1hour -E now -o JobIdRaw,ExitCode", "2|3:0\n"),
        ("-nXP -s CD,F --delimiter=, -o JobName,Timelimit", "done,UNLIMITED\nfailed,UNLIMITED\n"),
        ("-n -E 2001-01-01", ""),
        ("-nXP -S now+1hour -o JobID -s CD,PD", "4_[3-10%2]\n5\n6\n"),
    ] {
        assert_eq!(cluster.shell(format!("sacct {options}")).ok(), expected, "{options}");
    }
    cluster.shell("sacct -o Bogus").run().exits(1).says("sacct: error: Invalid field requested: \"Bogus\"");
}

#[test]
fn every_field_can_be_shown_for_every_kind_of_job() {
    let cluster = busy_cluster();
    cluster.fairing("submit --hold --name a|b -- true").ok();
    cluster.shell("scancel 7 4_5").ok();
    for (line, rows) in [("squeue -t all -o %all", 10), ("sacct -XP -o all", 10)] {
        assert_eq!(cluster.shell(line).ok().lines().count(), 1 + rows, "{line}");
    }
    let all = cluster.shell("scontrol -o show job").ok();
    assert_eq!(all.lines().filter(|line| line.starts_with("JobId=")).count(), 10);
    let failed = cluster.shell("scontrol show job 2").ok();
    for part in [
        "JobId=2 JobName=failed\n",
        "\n   JobState=FAILED Reason=NonZeroExitCode ",
        " ExitCode=3:0\n",
        "/slurm-2.out\n",
    ] {
        assert!(failed.contains(part), "{part:?} in {failed}");
    }
    cluster
        .shell("scontrol show job 99")
        .run()
        .exits(1)
        .says("slurm_load_jobs error: Invalid job id specified");
}

#[test]
fn a_comment_cannot_drive_the_terminal_or_add_a_row() {
    let cluster = Cluster::start(1, 1);
    cluster.shell("sbatch -H --comment $'a\\e[2J\\nb' --wrap true").ok();
    for line in ["squeue -h -o %k", "sacct -nP -o Comment", "scontrol show job | sed -n 's/ *Comment=//p'"] {
        assert_eq!(cluster.shell(line).ok(), "a\\u{1b}[2J\\nb\n", "{line}");
    }
}

#[test]
fn an_agent_that_does_not_answer_is_a_failure_and_no_empty_list() {
    let mut cluster = Cluster::start(1, 1);
    cluster.agent_mut("n1").kill();
    for line in [
        "squeue",
        "sacct",
        "sinfo",
        "sshare",
        "scontrol ping",
        "scancel 1",
        "srun true",
        "sbatch --wrap true",
    ] {
        assert_eq!(cluster.shell(line).run().exits(1).says("no agent answers").stdout, "", "{line}");
    }
}

#[test]
fn sacct_leaves_empty_what_is_not_measured() {
    let cluster = Cluster::start(1, 1);
    let line = "sbatch -Q -b now+1hour --wrap true; sacct -nP -o JobID,MaxVMSize,AveRSS,Reserved";
    assert_eq!(cluster.shell(line).ok(), "1|||00:00:00\n");
}

#[test]
fn sacct_does_not_take_an_empty_id_for_all_jobs() {
    Cluster::start(1, 1).shell("sacct -j ''").run().exits(1).says("Invalid job id");
}
