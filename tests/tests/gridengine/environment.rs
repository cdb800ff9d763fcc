//! What a job finds in its environment.

use fairing_tests::harness::Cluster;

use crate::output_of;

#[test]
fn only_the_variables_that_are_asked_for_go_with_a_job() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "echo \"$X|$Y|$ENVIRONMENT|$SGE_TASK_ID\"; [ \"$TMP\" = \"$TMPDIR\" ]");
    cluster.write("commas.sh", format!("#$ -v X='a,b',Y=\"c d\"\n{}", cluster.read("job.sh")));
    let with = |options: &str| {
        cluster.shell(format!("rm -f out; X=x,z Y=y qsub -sync y -o out {options}")).ok();
        cluster.read("out").replace("|BATCH|undefined\n", "")
    };
    assert_eq!(with("job.sh"), "|");
    assert_eq!(with("-V -v Y=1 job.sh"), "x,z|1");
    assert_eq!(with("-v X job.sh"), "x,z|");
    assert_eq!(with("-v \"X='a,b'\" -v Y=k=v job.sh"), "a,b|k=v");
    assert_eq!(with("commas.sh"), "a,b|c d");
}

#[test]
fn functions_newlines_and_stray_bytes_arrive_unchanged() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "#!/bin/bash\ngreet you; printf %s \"$ODD\"");
    let line = "greet() {\n echo \"hello, $1\"\n echo again\n}\nexport -f greet; export ODD=$'a\\nb\\xff,=\\r'\n\
                qsub -sync y -V -o out job.sh >/dev/null && cat out";
    assert_eq!(cluster.shell(line).run().exits(0).bytes, b"hello, you\nagain\na\nb\xff,=\r");
}

#[test]
fn a_job_from_a_job_sees_nothing_of_its_parent() {
    let cluster = Cluster::start(1, 3);
    cluster.write(
        "child.sh",
        "env | grep -E '^(JOB_ID|NSLOTS|PE|PE_HOSTFILE|SGE_TASK_ID|SGE_O_WORKDIR)=' | sort",
    );
    cluster.write(
        "parent.sh",
        "cd /; qsub -sync y -terse -V -o $HOME/child $HOME/child.sh; cd; fairing submit --wait --output native child.sh",
    );
    assert_eq!(output_of(&cluster, "-t 7 -pe smp 2 parent.sh"), "2\n3\n");
    assert_eq!(cluster.read("child"), "JOB_ID=2\nNSLOTS=1\nSGE_O_WORKDIR=/\nSGE_TASK_ID=undefined\n");
    assert_eq!(cluster.read("native"), "");
}

#[test]
fn a_parallel_environment_lays_out_the_slots() {
    let config =
        "parallel_environments = { orte = 'packed', threads = 'one_host', pairs = { per_host = 2 } }";
    let cluster = Cluster::start_with(3, 3, |host| host.config(config));
    cluster.write("job.sh", "echo $PE $NSLOTS $NHOSTS $(cut -d' ' -f2 $PE_HOSTFILE | sort)");
    for (request, layout) in [
        ("smp 3", "smp 3 1 3"),
        ("mpi 5", "mpi 5 2 2 3"),
        ("'or*' 4-8", "orte 4 2 1 3"),
        ("threads 2", "threads 2 1 2"),
        ("pairs 5-", "pairs 6 3 2 2 2"),
    ] {
        assert_eq!(output_of(&cluster, &format!("-pe {request} job.sh")).trim_end(), layout);
    }
    cluster.shell("qsub -pe pairs 3 job.sh").run().exits(1).says("a multiple of 2");
    cluster.shell("qsub -pe smp 4 job.sh").run().exits(1).says("Unable to run job");
    assert_eq!(cluster.shell("qconf -spl").ok(), "mpi\norte\npairs\nsmp\nthreads\n");
    assert!(cluster.shell("qconf -sp pairs").ok().contains("\nallocation_rule    2\n"));
}

#[test]
fn an_array_knows_its_range_as_it_was_written() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "echo $SGE_TASK_ID of $SGE_TASK_FIRST-$SGE_TASK_LAST:$SGE_TASK_STEPSIZE");
    assert_eq!(output_of(&cluster, "-t 1-10:5 job.sh"), "1 of 1-10:5\n6 of 1-10:5\n");
    assert_eq!(output_of(&cluster, "-t 2-3:5 job.sh"), "2 of 2-3:5\n");
}

#[test]
fn a_shell_script_gets_its_profile_without_naming_a_shell() {
    let cluster = Cluster::start(1, 1);
    cluster.write(".profile", "module() { echo loaded $1; }; false; echo $NOT_SET >/dev/null");
    for (first_line, output) in [
        ("", "loaded a\nwent on\n"),
        ("#!/bin/bash", "loaded a\nwent on\n"),
        ("#! /usr/bin/env bash", "loaded a\nwent on\n"),
        ("#!/bin/sh -eu", "loaded a\n"),
        ("#!/bin/bash --noprofile", "went on\n"),
    ] {
        cluster.write(
            "job.sh",
            format!("{first_line}\ntrap 'exit 0' EXIT; module $1 2>/dev/null; false; echo went on"),
        );
        assert_eq!(output_of(&cluster, "job.sh a"), output, "{first_line}");
    }
}

#[test]
fn a_bash_script_is_run_and_not_sourced() {
    let cluster = Cluster::start(1, 1);
    cluster.write(".bash_profile", "export BASH_ENV=~/modules KEPT=profile; cd /");
    cluster.write("modules", "module() { echo loaded; }");
    let checks =
        r#"[ "$BASH_SOURCE" = "$0" ] && shopt -q login_shell && [ -e job.sh ] && [ ! -e /dev/fd/8 ]"#;
    cluster.write(
        "job.sh",
        format!("#!/bin/bash -eu\n(return 0 2>/dev/null) || module\n{checks} && echo $KEPT $1"),
    );
    assert_eq!(output_of(&cluster, "-v KEPT=job job.sh a"), "loaded\njob a\n");
    assert_eq!(output_of(&cluster, "-S /bin/bash job.sh b"), "loaded\nprofile b\n");
}
