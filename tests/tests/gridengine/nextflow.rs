//! What Nextflow's `sge` executor sends, and how it reads the answers.

use std::collections::BTreeMap;

use fairing_tests::harness::{Cluster, wait_until};

/// The id is the last line of both streams together, up to any dot.
fn submit(cluster: &Cluster, name: &str, directives: &str, command: &str) -> String {
    let folder = cluster.path(name).display().to_string();
    std::fs::create_dir(&folder).unwrap();
    cluster.write(
        format!("{name}/.command.run"),
        format!(
            "#!/bin/bash\n#$ -N nf-{name}_(1)\n#$ -o {folder}/.command.log\n#$ -j y\n#$ -terse\n#$ -notify\n\
             #$ -q all.q\n{directives}\nset -u\ntrap 'echo $? >>{folder}/.exitcode' EXIT\n{command}\n"
        ),
    );
    let answer = cluster.shell(format!("cd {name}; qsub -terse .command.run 2>&1")).ok();
    answer.lines().last().unwrap().split('.').next().unwrap().into()
}

/// It skips two lines, and reads the first and the fifth word of the others.
fn poll(cluster: &Cluster) -> BTreeMap<String, String> {
    let word = |line: &str, at| line.split_whitespace().nth(at).unwrap().to_owned();
    cluster.shell("qstat -q all.q").ok().lines().skip(2).map(|line| (word(line, 0), word(line, 4))).collect()
}

#[test]
fn a_pipeline_runs_fails_and_is_killed() {
    let cluster = Cluster::start(1, 2);
    let large = "#$ -pe smp 2\n#$ -l h_rt=01:00:00\n#$ -l h_rss=100M,mem_free=100M";
    let first = submit(&cluster, "align", large, "$HOME/../bin/await go; echo $NSLOTS");
    wait_until("the first task to run", || poll(&cluster)[&first] == "r");
    let failing = submit(&cluster, "sort", "#$ -l slots=2", "exit 3");
    submit(&cluster, "chunks", "#$ -t 1-3", "echo $SGE_TASK_ID");
    let endless = submit(&cluster, "watch", "", "touch watching; sleep 600");
    assert_eq!(poll(&cluster)[&failing], "qw");

    cluster.touch("go");
    cluster.await_file("watching");
    wait_until("the others to be gone", || poll(&cluster).into_keys().eq([endless.clone()]));
    cluster.shell(format!("qdel {endless}")).ok();
    wait_until("the queue to be empty", || poll(&cluster).is_empty());
    let file = |name: &str| cluster.read(name);
    assert_eq!(["align/.command.log", "align/.exitcode", "sort/.exitcode"].map(file), ["2\n", "0\n", "3\n"]);
    assert_eq!(cluster.shell("sort chunks/.command.log").ok(), "1\n2\n3\n");
    cluster.await_idle();
}
