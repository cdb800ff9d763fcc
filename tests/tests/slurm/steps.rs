//! `srun` and `salloc`.

use fairing_tests::harness::Cluster;

use crate::{await_output, output_of};

#[test]
fn each_rank_has_its_own_variables() {
    let cluster = Cluster::start(2, 2);
    let names =
        "$SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME $SLURM_GTIDS $SLURM_STEP_TASKS_PER_NODE";
    let step = cluster
        .shell(format!("srun -l -N2 -n3 sh -c 'echo {names} $SLURM_JOB_ID.$SLURM_STEP_ID'"))
        .run()
        .exits(0);
    assert_eq!(
        step.sorted_lines(),
        ["0: 0 0 0 n1 0,1 2,1 1.0", "1: 1 1 0 n1 0,1 2,1 1.0", "2: 2 0 1 n2 2 2,1 1.0"]
    );
    assert_eq!(cluster.shell("echo fed | srun cat").ok(), "fed\n");
    cluster.await_idle();
}

#[test]
fn steps_take_what_they_leave_open_from_their_job() {
    let cluster = Cluster::start(2, 4);
    let steps = |job: &str, steps: &[(&str, &str)]| {
        let line = |(options, _): &(&str, &str)| {
            format!("srun {options} sh -c 'echo $SLURM_STEP_ID$SLURMD_NODENAME' | sort | xargs\n")
        };
        cluster.write("job.sh", format!("#!/bin/sh\n{}", steps.iter().map(line).collect::<String>()));
        let output = output_of(&cluster, &format!("{job} job.sh"));
        assert_eq!(Vec::from_iter(output.lines()), Vec::from_iter(steps.iter().map(|step| step.1)), "{job}");
    };
    let even = [
        ("", "0n1 0n1 0n2 0n2"),
        ("-n2", "1n1 1n2"),
        ("-N1 -n1 -w n2", "2n2"),
        ("-n1 -x n1 -c4", "3n2"),
        ("--ntasks-per-node=1", "4n1 4n2"),
        ("-r1 -n2", "5n2 5n2"),
        ("-r0 -N1 -n1", "6n1"),
    ];
    steps("-N2 -n4 -c2", &even);
    steps("-N2 --exclusive", &[("", "0n1 0n2"), ("-n6", "1n1 1n1 1n1 1n2 1n2 1n2")]);
    steps("-n5", &[("-n4", "0n1 0n1 0n1 0n1")]);
    steps("-n5 --ntasks-per-node=4", &[("", "0n1 0n1 0n1 0n2 0n2")]);
    let preserved = "-N2 -n4 --wrap 'srun -n1 -E printenv SLURM_NNODES SLURM_NTASKS'";
    assert_eq!(output_of(&cluster, preserved), "2\n4\n");
    assert_eq!(output_of(&cluster, "-c4 --wrap 'srun -n2 printenv SLURM_CPUS_PER_TASK'"), "2\n2\n");
    let too_many = cluster.shell("sbatch -QW -o out --wrap 'srun -n2 true'").run().exits(1);
    assert!(cluster.read("out").contains("More processors requested than permitted"), "{too_many}");
    cluster.await_idle();
}

#[test]
fn the_other_ranks_outlive_a_failure_unless_they_are_told_not_to() {
    let cluster = Cluster::start(2, 1);
    let ranks = "-N2 sh -c '[ $SLURM_PROCID = 0 ] || { touch failed; exit 7; }; await go; echo finished'";
    let step = cluster.shell(format!("srun {ranks}")).spawn();
    cluster.await_file("failed");
    cluster.touch("go");
    assert_eq!(
        step.finish().exits(7).says("srun: error: n2: task 1: Exited with exit code 7").stdout,
        "finished\n"
    );
    assert_eq!(cluster.shell(format!("rm go; srun -K {ranks}")).run().exits(7).stdout, "");
    cluster.shell(format!("srun --wait=1 {ranks}")).run().exits(143).says("n1: task 0: Terminated");
    cluster.shell("srun sh -c 'kill -KILL $$'").run().exits(137).says("task 0: Killed");
    cluster.shell("srun nosuchprogram").run().exits(2).says("nosuchprogram");
    cluster.await_idle();
}

#[test]
fn each_rank_can_have_its_own_files() {
    let cluster = Cluster::start(2, 1);
    let line = "srun -N2 -J a -o new/%x-%j_%2t -e %J@%N sh -c 'echo out $SLURM_PROCID; echo oops >&2'";
    assert_eq!(cluster.shell(line).run().exits(0).stderr, "");
    assert_eq!(
        ["new/a-1_00", "new/a-1_01", "1.0@n2"].map(|name| cluster.read(name)),
        ["out 0\n", "out 1\n", "oops\n"]
    );
    for (mode, expected) in [("truncate", 2), ("append", 4), ("truncate", 2)] {
        cluster.shell(format!("srun -N2 --open-mode={mode} -o both echo a")).ok();
        assert_eq!(cluster.read("both"), "a\n".repeat(expected));
    }
    cluster.shell("srun -o 0 touch ran").run().exits(255).says("a task's number is not supported");
    cluster.shell("srun -o both/below touch ran").run().exits(1).says("both/below");
    cluster.await_idle();
    assert!(!cluster.path("ran").exists());
}

#[test]
fn salloc_holds_a_job_for_as_long_as_its_program_runs() {
    let cluster = Cluster::start(2, 1);
    let shell = cluster
        .shell("salloc -N2 sh -c 'echo $SLURM_JOB_NODELIST; srun printenv SLURMD_NODENAME; exit 3'")
        .run();
    assert_eq!(shell.stderr, "salloc: Granted job allocation 1\nsalloc: Relinquishing job allocation 1\n");
    assert_eq!(shell.exits(3).sorted_lines(), ["n1", "n2", "n[1-2]"]);
    let waiting = cluster.shell("salloc await never").spawn();
    await_output(&cluster, "squeue -h -o '%j %t'", "interactive R\n");
    assert_eq!(cluster.shell("srun --jobid=2 printenv SLURM_JOB_NAME").ok(), "interactive\n");
    cluster.shell("scancel 2").ok();
    waiting.finish().fails().says("salloc: Job allocation 2 has been revoked");
    cluster.shell("salloc nosuchprogram").run().exits(127);
    cluster.shell("SLURM_JOB_ID=2 srun true").run().exits(1).says("Unable to confirm allocation for job 2");
    cluster.await_idle();
}

#[test]
fn with_pty_only_the_first_task_is_seen_and_can_start_steps() {
    let cluster = Cluster::start(2, 1);
    cluster.write("rank.sh", "tty; test -t 0 || exit 0; read word; srun -N2 touch $word; exit 5");
    let shell = cluster.shell("srun -N2 --pty sh rank.sh").input("typed\n").run().exits(5);
    assert!(shell.stdout.contains("/dev/pts/") && !shell.stdout.contains("not a tty"), "{shell}");
    assert!(cluster.path("typed").exists());
    cluster.await_idle();
}

#[test]
fn the_shell_of_salloc_has_the_terminal_and_outlives_ctrl_c() {
    let cluster = Cluster::start(2, 1);
    let terminal = nix::pty::openpty(None, None).unwrap();
    let press = |keys: &str| nix::unistd::write(&terminal.master, keys.as_bytes()).unwrap();
    let line = cluster.shell("setsid --ctty --wait salloc -N2 env PS1=prompt: sh -i");
    let mut shell = line.with(|command| command.stdin(terminal.slave.try_clone().unwrap())).spawn();
    press("srun sh -c 'echo up; await never'\n");
    shell.await_lines("up", 2);
    press("\x03");
    // Until it has ended, srun would take what is typed.
    shell
        .wait_for("the second prompt", |shell| (shell.stderr().matches("prompt:").count() > 1).then_some(()));
    press("srun printenv SLURM_JOB_NAME; exit 4\n");
    assert_eq!(shell.finish().exits(4).stdout, "up\nup\ninteractive\ninteractive\n");
    cluster.await_idle();
}
