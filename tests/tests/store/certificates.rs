//! Certificates expire, renew themselves, and are revoked.

use std::fs;

use fairing_messages::greeting::{JoinRefusal, Welcome};
use fairing_tests::harness::{Cluster, Host, wait_until};

use super::{Keys, failed_start, private};

fn has_expired(keys: &Keys, cluster: &Cluster, judge: &str) -> bool {
    keys.call(cluster, judge).is_err_and(|error| error.to_string().contains("CertificateExpired"))
}

#[test]
fn certificates_are_renewed_under_a_running_job_and_after_they_have_expired() {
    let mut cluster = Cluster::start_with(4, 1, |host| host.config("certificate_lifetime = '4s'"));
    cluster.agent_mut("n4").stop();
    let mut step =
        cluster.fairing("run -N 3").sh("fairing barrier; echo up; await go; fairing barrier").spawn();
    step.await_lines("up", 3);
    let switched_off = Keys::of(&cluster, "n4");
    wait_until("n4's certificate to expire", || has_expired(&switched_off, &cluster, "n2"));
    cluster.touch("go");
    step.finish().ok();
    let manager = cluster.agent("n1").log();
    assert!(manager.contains("certificate renewed") && !manager.contains("link closed host=n2"), "{manager}");

    // All of these links are new, so each end shows a certificate that was renewed.
    ["n2", "n4"].iter().for_each(|host| cluster.restart(host));
    cluster.await_up();
    cluster.fairing("run -N 4 fairing barrier").ok();
    wait_until("n4 to save its certificate", || {
        Keys::of(&cluster, "n4").certificate != switched_off.certificate
    });
    cluster.await_idle();
}

#[test]
fn a_removed_host_ends_its_jobs_and_is_refused_by_every_agent() {
    let mut cluster =
        Cluster::of([("n1", 0), ("n2", 0), ("n3", 0), ("n4", 1)].map(|(name, slots)| Host::new(name, slots)));
    let id = cluster.fairing("submit").sh("touch up; await never").id();
    cluster.await_file("up");
    let old = Keys::of(&cluster, "n4");
    ["n3", "n4"].iter().for_each(|host| cluster.agent_mut(host).kill());
    assert!(matches!(old.call(&cluster, "n2"), Ok(Welcome::Linked)));
    cluster.fairing("hosts remove n4").ok();
    cluster.await_state(id, "lost");

    failed_start(&cluster, "n4").says("removed from the cluster").says("--join");
    assert_eq!(cluster.traces_of_jobs(), [""; 0]);
    assert!(cluster.agent("n1").metrics().get("fairing_reports_total{outcome=\"unknown_host\"}") >= 1.0);

    fs::remove_dir_all(private(&cluster, "n4", "")).unwrap();
    cluster.rejoin("n4");
    cluster.restart("n3");
    cluster.await_up();
    cluster.fairing("run true").ok();
    let is_refused = |cluster: &Cluster, host| {
        matches!(old.call(cluster, host), Ok(Welcome::Refused(JoinRefusal::Removed)))
    };
    cluster.restart("n1");
    assert!(is_refused(&cluster, "n1"));

    cluster.agent_mut("n1").kill();
    for host in ["n2", "n3"] {
        wait_until("the revocation to be saved", || {
            fs::read_to_string(private(&cluster, host, "identity.json")).unwrap().contains("\"n4\"")
        });
        cluster.restart(host);
        assert!(is_refused(&cluster, host), "{host}");
    }
}

#[test]
fn a_host_that_is_removed_while_it_runs_stops() {
    let cluster = Cluster::start(2, 1);
    cluster.fairing("hosts remove n2").ok();
    wait_until("n2 to stop", || cluster.agent("n2").log().contains("removed from the cluster"));
    assert_eq!(cluster.hosts().len(), 1);
}
