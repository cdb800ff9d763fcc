//! Grid Engine's commands among several users.

use fairing_tests::harness::Cluster;
use fairing_tests::scenarios::gridengine::shell;

use crate::user;

#[test]
fn a_denied_change_is_a_failure() {
    let (owner, other, cluster) = (user("nobody"), user("daemon"), Cluster::start(1, 1));
    shell(&cluster, "qsub -h -V -v SECRET=hush -b y true").user(&owner).ok();
    for (line, status, answer) in [
        ("qdel 1", 1, "daemon - you do not have the necessary privileges to delete the job \"1\""),
        ("qrls 1", 18, "denied: \"daemon\" must be at least owner of job 1 to change job attributes"),
        (
            "qalter -N mine 1",
            1,
            "denied: \"daemon\" must be at least owner of job 1 to change job attributes",
        ),
        ("qmod -d all.q", 1, "daemon - you have no permission to modify queue \"all.q@n1\""),
    ] {
        assert_eq!(shell(&cluster, line).user(&other).run().exits(status).stdout.trim_end(), answer);
    }
    assert_eq!(shell(&cluster, "qstat").user(&other).ok(), "");
    let seen = shell(&cluster, "qstat -u '*'; qstat -j 1; qstat -j 1 -xml").user(&other).ok();
    assert!(seen.contains("nobody       hqw") && !seen.contains("hush"), "{seen}");
}
