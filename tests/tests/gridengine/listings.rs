//! `qstat`, `qacct` and `qhost`.

use fairing_tests::harness::Cluster;

use crate::field;

#[test]
fn qacct_answers_as_soon_as_qstat_stops() {
    let cluster = Cluster::start(2, 2);
    let line = "for status in $(seq 0 29); do id=$(qsub -terse -j y -o /dev/null -b y exit $status); \
                while qstat -j $id >/dev/null 2>&1; do :; done; qacct -j $id | awk '/^exit_status/ { print $2 }'; done";
    assert_eq!(cluster.shell(line).ok(), (0..30).map(|status| format!("{status}\n")).collect::<String>());
    assert_eq!(cluster.shell("qacct -j exit | grep -c ^jobnumber").ok(), "30\n");
    assert!(cluster.shell("qacct -q -d 1").ok().lines().nth(2).unwrap().starts_with("all.q "));
    cluster.shell("qacct -j 1 -b 209901010000").run().exits(1).says("job id 1 not found");
}

#[test]
fn qacct_totals_by_account_and_parallel_environment() {
    let cluster = Cluster::start(1, 2);
    cluster.shell("qsub -sync y -A books -pe smp 2 -b y true && qsub -sync y -b y true").ok();
    let totals = cluster.shell("qacct -A -pe -slots | awk 'NR != 2 { print $1, $2, $3 }'").ok();
    assert_eq!(totals, "ACCOUNT PE SLOTS\nbooks smp 2\nsge NONE 1\n");
    assert_eq!(cluster.shell("qacct -j -A books -g $(id -gn) | grep -c ^jobnumber").ok(), "1\n");
}

#[test]
fn qstat_takes_defaults_from_a_file_and_picks_queues_by_state() {
    let cluster = Cluster::start(2, 1);
    cluster.shell("qsub -h -P physics -p -5 -b y true && qmod -d all.q@n2").ok();
    assert_eq!(
        cluster.shell("qstat -ext -pri | awk 'NR > 2 { print $6, $9, $11 }'").ok(),
        "-5 physics hqw\n"
    );
    assert_eq!(cluster.shell("qstat -f -qs d | awk '/@/ { print $1 }'").ok(), "all.q@n2\n");
    cluster.write(".sge_qstat", "# mine\r\n-u nobody\r\n");
    assert_eq!(cluster.shell("qstat").ok(), "");
    assert_eq!(cluster.shell("qstat -u '*' | grep -c hqw").ok(), "1\n");
}

#[test]
fn a_job_that_cannot_start_has_failed() {
    let cluster = Cluster::start(1, 1);
    cluster.shell("qsub -sync y -wd /nowhere -o /dev/null -j y -b y true").run().exits(1);
    assert_eq!(field(&cluster.shell("qacct -j 1").ok(), "failed"), "28  : changing into working directory");
    assert_eq!(cluster.shell("qstat").ok(), "");
}

#[test]
fn native_jobs_are_listed_and_their_names_stay_text() {
    let cluster = Cluster::start(2, 2);
    let id = cluster.fairing("submit -N 2 -n 4 --name").arg("a <b> & c").sh("await go").id();
    cluster.await_state(id, "running");
    assert_eq!(cluster.shell("qstat | awk 'NR > 2 { print $1, $3, $5, $9 }'").ok(), "1 a_<b>_&_c r 4\n");
    assert_eq!(
        cluster.shell("qstat -f | awk '/^all.q/ { print $1, $3 }'").ok(),
        "all.q@n1 0/2/2\nall.q@n2 0/2/2\n"
    );
    let read = |command: &str, path: &str| {
        let script =
            "import sys, xml.etree.ElementTree as E; print(E.parse(sys.stdin).findtext(sys.argv[1]))";
        cluster.shell(format!("{command} -xml | python3 -c '{script}' \"{path}\"")).ok()
    };
    assert_eq!(read("qstat", "queue_info/job_list[@state='running']/JB_name"), "a <b> & c\n");
    assert_eq!(read("qstat -j 1", ".//JB_job_name"), "a <b> & c\n");
    assert_eq!(read("qhost -j", "host[@name='n2']/job/jobvalue[@name='job_name']"), "a <b> & c\n");
}

#[test]
fn an_agent_that_does_not_answer_is_a_failure_and_no_empty_list() {
    let mut cluster = Cluster::start(1, 1);
    cluster.agent_mut("n1").kill();
    for line in
        ["qstat", "qstat -xml", "qstat -j 1", "qacct -j 1", "qhost", "qdel 1", "qsub -b y true", "qconf -sql"]
    {
        let command = cluster.shell(line).run().exits(1).says("no agent answers");
        assert_eq!(command.stdout, "", "{line}");
    }
}

#[test]
fn a_host_shows_what_it_has_left_and_the_cluster_its_settings() {
    let config =
        "gpus = 2\nhosts.n1 = { features = ['ssd'], consumables.disk = 9 }\nlimits.users.default.jobs = 7";
    let cluster = Cluster::start_with(1, 4, |host| host.config(config));
    let id = cluster.shell("qsub -terse -pe smp 3 -l gpu=1,disk=4 -b y sleep 600").id();
    cluster.await_state(id, "running");
    let queues = cluster.shell("qstat -F s,gpu,disk,ssd | grep :.*=").ok();
    assert_eq!(queues, "\thf:ssd=1.000000\n\tqc:slots=1\n\thc:gpu=1\n\thc:disk=5\n");
    assert!(cluster.shell("qhost -F gpu").ok().ends_with("\n    Host Resource(s):      hc:gpu=1\n"));
    let settings = cluster.shell("qconf -sconf -ssconf").ok();
    assert_eq!(["max_u_jobs", "halftime"].map(|name| field(&settings, name)), ["7", "168"]);
}

#[test]
fn qselect_names_queue_instances() {
    let rules = "queues.own = { hosts = 'n2', users = ['ann'], projects = ['p'] }\nprojects.p.users = ['cy']";
    let cluster = Cluster::start_with(2, 1, |host| host.config(rules));
    cluster.fairing("hosts drain n1").ok();
    for (options, names) in [
        ("-pe smp -U ann", "all.q@n1\nall.q@n2\nown@n2\n"),
        ("-q '*@n2' -U bo", "all.q@n2\n"),
        ("-q own -U cy", "own@n2\n"),
        ("-qs d", "all.q@n1\n"),
    ] {
        assert_eq!(cluster.shell(format!("qselect {options}")).ok(), names);
    }
    assert_eq!(cluster.shell("qselect -q nonesuch").run().exits(1).stdout, "");
    cluster.shell("qselect -pe nonesuch").run().exits(1).says("no such parallel environment");
}
