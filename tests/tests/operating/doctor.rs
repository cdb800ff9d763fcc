//! `fairing doctor`, on clusters with one thing wrong.

use fairing_tests::harness::{Cluster, Findings, Host, Sandbox, Signal, wait_until};

#[test]
fn a_sound_cluster_passes() {
    let cluster = Cluster::start(3, 1);
    cluster.fairing("hosts simulate sim1 --like n1").ok();
    let findings = Findings::of(cluster.fairing_on("n2", "doctor"));
    for check in ["reachability", "clocks", "users", "libpmix", "folders", "launches"] {
        assert!(findings.has_passed(check), "{check} in {findings:#?}");
    }
    assert!(cluster.fairing("doctor").ok().starts_with("ok       reachability  3 hosts answer"));
    assert_eq!(cluster.agent("n2").metrics().get("fairing_connections_refused_total"), 0.0);
    cluster.fairing("doctor --user nonesuch").run().complains("this host has no user nonesuch");
}

#[test]
fn clocks_and_libraries_are_each_hosts_own() {
    let shifted = |name, by| {
        let host = Host::new(name, 1).env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketime.so.1");
        host.env("FAKETIME", by).env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    };
    let cluster = Cluster::of([
        Host::new("n1", 1).config("libpmix = 'libm.so.6'"),
        shifted("n2", "+9030").config("libpmix = '/nonexistent'"),
        shifted("n3", "-2h"),
        Host::new("login", 0).config("libpmix = '/nonexistent'"),
    ]);
    let findings = Findings::of(cluster.fairing("doctor"));
    assert!(findings.about(&["n2"], "ahead of the manager's").message.starts_with("the clock is 2h 30m"));
    assert_eq!(findings.about(&["n3"], "behind the manager's").verdict, "problem");
    assert!(findings.about(&["n2"], "/nonexistent").fix.as_ref().unwrap().contains("libpmix2"));
    findings.about(&["n1"], "PMIx_Info_list_start");
}

#[test]
fn the_fixes_for_modes_work() {
    let cluster = Cluster::of([Host::new("n1", 1), Host::new("n2", 1)]);
    let shell =
        |script: &str| cluster.command("sh").arg("-c").arg(script).folder(cluster.agent("n2").folder()).ok();
    shell("chmod 644 private/identity.json; chmod 666 config.toml");
    let findings = Findings::of(cluster.fairing("doctor"));
    shell(findings.about(&["n2"], "identity.json holds the host's keys").command());
    shell(findings.about(&["n2"], "config.toml can be changed by any user").command());
    assert!(Findings::of(cluster.fairing("doctor")).has_passed("folders"));
}

#[test]
fn a_host_that_has_drained_itself() {
    let cluster = Cluster::start(1, 1);
    std::fs::write(cluster.agent("n1").folder().join("config.toml"), "prolog = '/nonexistent'").unwrap();
    cluster.fairing("config reload").ok();
    wait_until("the drain", || cluster.hosts()[0].state == "draining");
    Findings::of(cluster.fairing("doctor")).about(&["n1"], "it has drained itself");
}

#[test]
fn a_host_that_hangs_does_not_hang_the_doctor() {
    let mut cluster = Cluster::of([Host::new("n1", 1).config("host_timeout = '10m'"), Host::new("n2", 1)]);
    cluster.agent_mut("n2").signal(Signal::SIGSTOP);
    let findings = Findings::of(cluster.fairing("doctor"));
    findings.about(&["n2"], "did not answer in time");
    findings.about(&["n1"], "cannot reach n2 at 127.0.0.1:");
}

#[test]
fn a_silent_host_is_named() {
    let mut cluster = Cluster::of([Host::new("n1", 1).config("host_timeout = '3s'"), Host::new("n2", 1)]);
    cluster.agent_mut("n2").kill();
    wait_until("the silence", || cluster.hosts()[1].state == "unknown");
    let findings = Findings::of(cluster.fairing("doctor"));
    assert!(
        findings
            .0
            .iter()
            .any(|found| found.message.contains("no report") && found.hosts.contains(&"n2".into()))
    );
}

#[test]
fn without_a_manager_or_an_agent_it_says_what_it_can() {
    let mut cluster = Cluster::start(2, 1);
    cluster.agent_mut("n1").stop();
    let findings = Findings::of(cluster.fairing_on("n2", "doctor"));
    findings.about(&[], "has no link to the manager");
    findings.about(&[], "cannot reach n1 at 127.0.0.1:");
    Findings::of(cluster.fairing("doctor")).about(&[], "no agent answers in");
    Findings::of(Sandbox::default().fairing("doctor")).about(&[], "no cluster is set up here");
}
