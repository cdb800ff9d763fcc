//! Resources, queues and dependencies.

use fairing_tests::harness::Cluster;

use crate::{field, output_of};

fn resources_of(cluster: &Cluster, options: &str) -> String {
    field(
        &cluster.shell(format!("qstat -j $(qsub -terse -h {options} -b y true)")).ok(),
        "hard resource_list:",
    )
}

#[test]
fn a_bare_time_is_seconds_and_a_timeout_says_so() {
    let cluster = Cluster::start(1, 1);
    assert_eq!(resources_of(&cluster, "-l h_rt=90"), "h_rt=90");
    assert_eq!(resources_of(&cluster, "-l h_rt=26:00:30"), "h_rt=93630");
    cluster.shell("qsub -l h_rt=1:30 -b y true").run().exits(1).says("\"h_rt\" is not a time value");
    let job = cluster.shell("qsub -sync y -l h_rt=1 -e errors -b y sleep 600").run();
    job.exits(1).says("Job 3 exited because of signal");
    assert!(cluster.read("errors").contains("time limit of 1 s"), "{}", cluster.read("errors"));
    assert!(field(&cluster.shell("qacct -j 3").ok(), "failed").starts_with("37 "));
}

#[test]
fn a_soft_limit_and_a_notice_come_as_signals() {
    let cluster = Cluster::start(1, 1);
    cluster.write("job.sh", "trap 'echo USR1; exit' USR1; trap 'echo USR2; exit' USR2; sleep 600 & wait");
    for (options, signal) in [("-l s_rt=3,h_rt=600", "USR1\n"), ("-notify -l h_rt=4", "USR2\n")] {
        cluster.shell(format!("rm -f out; qsub -sync y -o out {options} job.sh")).run();
        assert_eq!(cluster.read("out"), signal);
    }
}

#[test]
fn memory_is_for_each_slot_or_for_the_job_by_its_name() {
    let cluster = Cluster::start_with(1, 4, |host| host.config("memory = '16G'"));
    assert_eq!(output_of(&cluster, "-pe smp 4 -l h_rss=8G,mem_free=8G -b y echo ran"), "ran\n");
    cluster.shell("qsub -pe smp 4 -l h_vmem=8G -b y true").run().exits(1).says("4 × 8");
    for (size, same) in
        [("1536MB", "1536M"), ("2g", "2G"), ("2.0gb", "2G"), ("1048576K", "1G"), ("1073741824", "1G")]
    {
        assert_eq!(resources_of(&cluster, &format!("-l m_mem_free={size}")), format!("h_vmem={same}"));
    }
    assert_eq!(
        resources_of(&cluster, "-l slots=2 -l h_vmem=1G -l h_rss=3G -soft -l gpu=9"),
        "h_vmem=1G,h_rss=3G"
    );
}

#[test]
fn free_memory_is_reserved_and_is_a_limit_only_where_the_site_has_a_default() {
    let cluster = Cluster::start_with(1, 2, |host| host.config("memory = '1G'"));
    let hog = "dd if=/dev/zero bs=100M count=1 2>/dev/null";
    cluster.write("brief.sh", format!("{hog} | {{ head -c 1 >/dev/null; sleep 3; }}; echo survived"));
    assert_eq!(output_of(&cluster, "-l mem_free=20M,vf=10M brief.sh"), "survived\n");
    assert_eq!(resources_of(&cluster, "-l mf=20M,vf=10M"), "virtual_free=10M,mem_free=20M");
    cluster.shell("qsub -l mem_free=2G brief.sh").run().exits(1).says("Unable to run job");

    let strict = Cluster::start_with(1, 1, |host| host.config("default_memory = '50M'"));
    for (cluster, request) in [(&cluster, "mem_free=20M,h_vmem=20M"), (&strict, "mem_free=20M")] {
        cluster.shell(format!("qsub -sync y -e errors -l {request} -b y '{hog} | sleep 600'")).run().fails();
        assert!(cluster.read("errors").contains("its limit was 20"), "{}", cluster.read("errors"));
    }
}

#[test]
fn limits_on_processes_reach_the_script_and_its_steps() {
    let cluster = Cluster::start(2, 2);
    cluster.write(
        "show.sh",
        "#!/bin/bash\necho $(ulimit -s) $(ulimit -f) $(ulimit -St) $(ulimit -Ht) $(ulimit -Hc)",
    );
    let limits = "-l h_stack=16M,h_fsize=1M,h_cpu=0:2:0,s_cpu=60,h_core=0";
    assert_eq!(output_of(&cluster, &format!("{limits} -pe smp 2 show.sh")), "32768 1024 120 240 0\n");
    let in_step = output_of(&cluster, &format!("{limits} -pe mpi 4 -b y qrsh -inherit n2 bash show.sh"));
    assert_eq!(in_step, "16384 1024 60 120 0\n");
    assert_eq!(cluster.shell(format!("qrsh {limits} bash show.sh")).ok(), in_step);
    assert_eq!(resources_of(&cluster, "-l h_rt=5,h_stack=16M"), "h_rt=5,h_stack=16M");
    cluster.shell("qsub -l h_stack=big -b y true").run().exits(1).says("\"h_stack\" is not a memory value");
}

#[test]
fn queues_hosts_and_complexes_choose_where_a_job_runs() {
    let config = "queues.short.hosts = 'n2'\nhosts.n3.features = ['ssd']\nconsumables.licence = 2";
    let cluster = Cluster::start_with(3, 1, |host| host.config(config));
    for (options, place) in [
        ("-q short", "short n2"),
        ("-q all.q@n2", "all.q n2"),
        ("-q '*@@ssd'", "all.q n3"),
        ("-l ssd -l licence=2", "all.q n3"),
        ("-q 'sh*,all.q'", "short n2"),
        ("-q short,all.q -l h_rt=2:0:0,ssd", "all.q n3"),
        ("-q all.q@@tape,all.q@@ssd", "all.q n3"),
        ("-binding set linear:1 -binding linear:1 -l h=@ssd", "all.q n3"),
        ("-l ssd=1", "all.q n3"),
        ("-l 'h=!(n1|n3)'", "all.q n2"),
        ("-l 'h=n*&!n1&!n3'", "all.q n2"),
        ("-q all.q@n1,all.q@n3 -l 'h=n2|n3'", "all.q n3"),
    ] {
        assert_eq!(output_of(&cluster, &format!("{options} -b y echo '$QUEUE $HOSTNAME'")).trim_end(), place);
    }
    for (options, cause) in [
        ("-l licence=3", "licence"),
        ("-l nvme", "nvme"),
        ("-q 'long*'", "unknown queue \"long*\""),
        ("-q all.q@@nvme,all.q@@tape", "no host fits"),
        ("-l 'h=gpu*'", "no host fits"),
        ("-l 'h=!n1|n2'", "not a choice of hosts"),
        ("-now y", "-now y"),
    ] {
        cluster.shell(format!("qsub {options} -b y true")).run().exits(1).says(cause);
    }
    assert_eq!(cluster.shell("qconf -sql -shgrp_resolved @ssd").ok(), "all.q\nshort\nn3\n");
    assert_eq!(field(&cluster.shell("qconf -sq short").ok(), "hostlist"), "n2");
    assert_eq!(field(&cluster.shell("qconf -se n3").ok(), "complex_values"), "slots=1,ssd=TRUE");
    assert!(field(&cluster.shell("qconf -sc").ok(), "licence").contains("INT"));
    assert_eq!(cluster.shell("qstat -f -q '*@@ssd' | awk '/@/ { print $1 }'").ok(), "all.q@n3\n");
    cluster.shell("qsub -binding env linear:1 -b y true").run().exits(2).says("not support -binding env");
    cluster.shell("qconf -sq long").run().exits(1).says("No cluster queue");
}

#[test]
fn a_job_waits_for_ids_and_names_that_have_existed() {
    let cluster = Cluster::start(1, 4);
    cluster.shell("qsub -V -N first -b y 'await go; false'; qsub -V -N firstborn -b y await go").ok();
    cluster.shell("qsub -hold_jid 'first*' -b y true; qsub -hold_jid 1,2 -b y true").ok();
    assert_eq!(cluster.shell("qstat -s hj | awk 'NR > 2 { print $1, $5 }'").ok(), "3 hqw\n4 hqw\n");
    cluster.touch("go");
    cluster.fairing("wait 3 4").ok();
    assert_eq!(output_of(&cluster, "-hold_jid first,1 -hold_jid NONE -b y echo ran"), "ran\n");
    cluster.shell("qsub -hold_jid 99 -b y true").run().exits(1).says("no job 99");
    cluster.shell("qsub -hold_jid \"$unset\" -b y true").run().exits(2).says("a value is empty in -hold_jid");
    cluster.shell("qsub -hold_jid frist -b y true").run().exits(1).says("never had such a job");
}

#[test]
fn a_task_follows_its_namesake_however_that_has_ended() {
    let cluster = Cluster::start(1, 2);
    cluster.write("first.sh", "[ $SGE_TASK_ID = 1 ] || await go; exit 3");
    cluster.shell("qsub -V -t 1-2 first.sh && qsub -t 1-2 -hold_jid_ad 1 -b y true && fairing wait 2.1").ok();
    cluster.await_why(2, "waiting for the matching tasks of job 1 to end");
    cluster.shell("touch go; fairing wait 2").ok();
}
