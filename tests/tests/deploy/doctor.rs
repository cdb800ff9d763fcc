//! What `fairing doctor` finds only where hosts really differ.

use fairing_tests::harness::{Cluster, Findings, Host, Network, User};

#[test]
fn users_must_have_the_same_uid_everywhere() {
    let passwd = |edit| {
        format!(
            "sed '{edit}' /etc/passwd > $FAIRING_DIR/passwd; mount --bind $FAIRING_DIR/passwd /etc/passwd"
        )
    };
    let cluster = Cluster::of([
        Host::new("n1", 1),
        Host::new("n2", 1).mounting(&passwd("s/^daemon:x:1:/daemon:x:4321:/")),
        Host::new("n3", 1).mounting(&passwd("/^daemon:/d")),
    ]);
    let daemon = User::from_name("daemon").unwrap().unwrap();
    for doctor in [cluster.fairing("doctor --user daemon"), cluster.fairing("doctor").user(&daemon)] {
        let findings = Findings::of(doctor);
        assert_eq!(
            findings.about(&["n2"], "daemon has uid 4321, but 1 here").command(),
            "usermod --uid 1 daemon"
        );
        assert_eq!(findings.about(&["n3"], "there is no user daemon").command(), "useradd --uid 1 daemon");
    }
}

#[test]
fn folders_that_keep_users_out() {
    let cluster = Cluster::of([
        Host::new("n1", 1),
        Host::new("n2", 1).mounting("mount -t tmpfs -o mode=777 none /dev/shm"),
    ]);
    cluster.command("chmod").arg("700").arg(cluster.root().join("bin")).ok();
    let findings = Findings::of(cluster.fairing("doctor"));
    assert_eq!(findings.about(&["n2"], "/dev/shm is not safe").command(), "chmod 1777 /dev/shm");
    let closed =
        findings.0.iter().find(|finding| finding.message.contains("/bin keeps users from the agent"));
    assert_eq!(closed.map(|finding| finding.hosts.len()), Some(2), "{findings:#?}");
}

#[test]
fn two_hosts_that_reach_the_manager_and_not_each_other() {
    let mut network = Network::default();
    let cluster = Cluster::start_with(3, 1, |host| host.namespace(&network.add()));
    let [_, n2, n3] = network.members() else { unreachable!() };
    n2.command(&cluster).words(format!("ip route add unreachable {}", n3.address())).ok();
    let findings = Findings::of(cluster.fairing("doctor"));
    findings.about(&["n2"], &format!("cannot reach n3 at {}:", n3.address()));
    // A network namespace has no cgroups mounted.
    findings.about(&["n1", "n2", "n3"], "tracked without cgroups");
    assert!(findings.about(&["n1", "n2", "n3"], "memory is only sampled").command().contains("Delegate"));
}
