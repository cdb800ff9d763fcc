//! `qrsh` and `qlogin`.

use fairing_tests::harness::Cluster;

use crate::{field, output_of};

#[test]
fn qrsh_lends_its_streams_and_takes_the_commands_status() {
    let cluster = Cluster::start(1, 2);
    let line = "X=1 qrsh -pe smp 2 -v Y=2 'cat ; echo $JOB_ID $JOB_NAME $NSLOTS $HOSTNAME $X$Y >&2; exit 3'";
    let qrsh = cluster.shell(line).input("in\n").run().exits(3);
    assert_eq!([qrsh.stdout, qrsh.stderr], ["in\n", "1 cat 2 n1 2\n"]);
    assert_eq!(field(&cluster.shell("qacct -j 1").ok(), "exit_status"), "3");
    assert_eq!(field(&cluster.shell("qacct -j 1").ok(), "failed"), "0");
    assert_eq!(cluster.shell("qrsh -nostdin cat; qrsh -noshell echo '$X'").input("in\n").ok(), "$X\n");
    assert!(cluster.shell("qrsh -pty y tty").ok().starts_with("/dev/pts/"));
    cluster.shell("qrsh -l h_rt=1 sleep 600").run().fails().says("time limit");
    cluster.await_idle();
}

#[test]
fn qlogin_gives_a_login_shell() {
    let cluster = Cluster::start(1, 1);
    cluster.write(".profile", "PROFILE=read");
    let login = cluster.shell("qlogin").input("echo $JOB_NAME $PROFILE; exit 4\n").run().exits(4);
    assert!(login.says("Your interactive job 1 has been").stdout.ends_with("QLOGIN read\n"));
}

#[test]
fn inherit_reaches_the_hosts_of_batch_and_interactive_jobs() {
    let cluster = Cluster::start(3, 2);
    cluster.write(
        "job.sh",
        "for host in $(cut -d' ' -f1 $PE_HOSTFILE | sort); do\n\
         qrsh -inherit -nostdin $host '[ $TMP = $TMPDIR ] && echo $HOSTNAME $FAIRING_HOST $NSLOTS $NHOSTS'\n\
         done; qrsh -inherit n1 true 2>&1; qrsh -inherit n2 exit 5; echo $?",
    );
    let expected = |id| format!("n2 n2 4 2\nn3 n3 4 2\nfairing: job {id} has no slots on host \"n1\"\n5\n");
    assert_eq!(output_of(&cluster, "-pe mpi 4 -l 'h=!n1' job.sh"), expected(1));
    assert_eq!(cluster.shell("qrsh -pe mpi 4 -l 'h=!n1' sh job.sh").ok(), expected(2));
    cluster.shell("qrsh -inherit n1 true").run().complains("only inside a job");
    cluster.await_idle();
}
