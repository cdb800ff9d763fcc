//! Changing jobs that have been submitted.

use fairing_tests::harness::{Cluster, Signal};

use crate::field;

#[test]
fn an_interrupted_qsub_takes_the_job_that_it_waits_for() {
    let cluster = Cluster::start(1, 1);
    let mut qsub = cluster.shell("exec qsub -sync y -b y sleep 600").spawn();
    qsub.await_lines("Your job 1", 1);
    qsub.signal(Signal::SIGTERM);
    qsub.finish().exits(1);
    assert_eq!(cluster.job(1).state, "cancelled");
    cluster.await_idle();
}

#[test]
fn a_held_job_can_be_altered_and_released() {
    let cluster = Cluster::start(1, 4);
    cluster.shell("qsub -h -pe smp 2 -o out -b y echo '$JOB_NAME $NSLOTS'").ok();
    cluster.shell("qalter -pe smp 9 1").run().exits(1);
    cluster.shell("qalter -pe mpi 2 1").run().exits(1).says("not its parallel environment");
    cluster.shell("qalter -o other 1").run().exits(2).says("does not support the option -o");
    cluster.shell("qalter -N grown -pe smp 3 -h U 1 && fairing wait 1").ok();
    assert_eq!(cluster.read("out"), "grown 3\n");
}

#[test]
fn qalter_keeps_the_requests_that_it_does_not_name() {
    let config = "memory = '16G'\nhosts.n1.features = ['ssd', 'avx']";
    let cluster = Cluster::start_with(1, 4, |host| host.config(config));
    cluster.shell("qsub -h -pe smp 2 -l h_rt=900,h_vmem=1G,h_rss=5G,ssd -b y true; qsub -h -b y true").ok();
    let after = |change: &str, id: u32| {
        field(&cluster.shell(format!("qalter {change} 1 2 && qstat -j {id}")).ok(), "hard resource_list:")
    };
    assert_eq!(after("-l s_rt=100", 1), "h_rt=900,s_rt=100,h_vmem=1G,h_rss=5G,ssd=TRUE");
    assert_eq!(
        after("-l h_rt=600,h_vmem=2G,avx", 1),
        "h_rt=600,s_rt=100,h_vmem=2G,h_rss=5G,avx=TRUE,ssd=TRUE"
    );
    assert_eq!(after("-l h_rss=6G", 2), "h_rt=600,s_rt=100,h_vmem=2G,h_rss=6G,avx=TRUE");
    cluster.shell("qalter -l h_rt=INFINITY 1").run().exits(1).says("not lift it");
    cluster.shell("qalter -l h_stack=1G 1").run().exits(1).says("keeps the h_stack");
}

#[test]
fn a_rescheduled_job_knows_it() {
    let cluster = Cluster::start(1, 1);
    cluster.shell("qsub -V -r y -o out -b y 'echo $RESTARTED; touch up$RESTARTED; await up1'").ok();
    cluster.await_file("up0");
    assert!(cluster.shell("qmod -rj 1 && fairing wait 1").ok().ends_with(" - rescheduled job 1\n"));
    assert_eq!(cluster.read("out"), "0\n1\n");
}

#[test]
fn qdel_takes_patterns_and_a_deleted_job_is_accounted_for() {
    let cluster = Cluster::start(1, 1);
    cluster.shell("for name in a1 a2 b1; do qsub -h -N $name -t 1-3 -b y true; done").ok();
    cluster.shell("qdel 'a*' 3.2").ok();
    assert_eq!(cluster.shell("qstat | awk 'NR > 2 { print $3, $NF }'").ok(), "b1 1,3\n");
    assert_eq!(
        cluster.shell("qdel 3.2").run().exits(1).stdout,
        "denied: job-array task \"3.2\" does not exist\n"
    );
    cluster.shell("qdel -u $(id -un)").ok();
    assert_eq!(cluster.shell("qstat").ok(), "");
    assert_eq!(field(&cluster.shell("qacct -j 2 -t 3").ok(), "exit_status"), "1");
}
