//! The exit statuses 99 and 100.

use fairing_tests::harness::{Cluster, wait_until};

use crate::output_of;

#[track_caller]
fn await_states(cluster: &Cluster, states: &str) {
    wait_until(states, || cluster.shell("echo $(qstat | awk 'NR > 2 { print $5 }')").ok().trim() == states);
}

#[test]
fn successors_wait_for_a_task_that_exits_100_and_its_siblings_do_not() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "[ $SGE_TASK_ID = 1 -a ! -e mended ] && exit 100; echo $SGE_TASK_ID >>log");
    cluster.shell("qsub -N first -t 1-2 job.sh").ok();
    await_states(&cluster, "Eqw");
    cluster.shell("qsub -hold_jid first -b y 'echo next >>log'").ok();
    // This one is behind both in line.
    assert_eq!(output_of(&cluster, "-b y cat log"), "2\n");
    await_states(&cluster, "Eqw hqw");
    assert!(cluster.shell("qstat -j 1").ok().contains("exited with status 100"));
    cluster.shell("touch mended; qmod -cj 1 && fairing wait 2").ok();
    assert_eq!(cluster.read("log"), "2\n1\nnext\n");
}

#[test]
fn exit_99_reruns_a_job_but_not_for_ever() {
    let cluster = Cluster::start(1, 1);
    cluster.write("twice.sh", "echo $RESTARTED; [ $RESTARTED = 1 ] || exit 99");
    assert_eq!(output_of(&cluster, "twice.sh"), "0\n1\n");
    cluster.shell("qsub -sync y -o runs -b y 'echo; exit 99'").run().exits(99).says("is in error state");
    assert_eq!(cluster.read("runs").lines().count(), 100);
    await_states(&cluster, "Eqw");
    cluster.shell("qdel 2").ok();
    await_states(&cluster, "");
}

#[test]
fn a_task_stays_set_aside_across_a_restart() {
    let mut cluster = Cluster::start(1, 1);
    cluster.shell("qsub -b y 'echo run >>log; [ -e mended ] || exit 100' && qsub -hold_jid 1 -b y true").ok();
    await_states(&cluster, "Eqw hqw");
    cluster.restart("n1");
    // This one is behind both in line.
    assert_eq!(output_of(&cluster, "-b y cat log"), "run\n");
    await_states(&cluster, "Eqw hqw");
    cluster.shell("touch mended; qmod -cj 1 && fairing wait 1 2").ok();
    assert_eq!(cluster.read("log"), "run\nrun\n");
}
