//! The site's prolog and epilog, its other settings, and hosts that take themselves out of service.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use fairing_tests::harness::{Cluster, Host, HostRow, Sandbox, wait_for, wait_until};

/// Writes a hook that works in the cluster's folder, and returns the line that configures it.
fn hook(cluster: &Cluster, name: &str, script: &str) -> String {
    let (work, bin) = (cluster.path(""), cluster.root().join("bin"));
    cluster
        .write("hook", format!("#!/bin/sh\ncd {}; PATH=$PATH:{}\n{script}\n", work.display(), bin.display()));
    cluster.command("install").arg("hook").arg(cluster.path(name)).ok();
    format!("{name} = '{}'\n", cluster.path(name).display())
}

fn reload(cluster: &Cluster, settings: &str) {
    fs::write(cluster.agent("n1").folder().join("config.toml"), settings).unwrap();
    cluster.fairing("config reload").ok();
}

fn configure(cluster: &Cluster, settings: &str) {
    let before = cluster.hosts().remove(0).config_version;
    reload(cluster, settings);
    wait_until("the settings", || cluster.hosts().iter().all(|host| host.config_version != before));
}

fn await_drained(cluster: &Cluster, name: &str, reason: &str) {
    let is_it = |host: &HostRow| host.name == name && host.state == "draining";
    let host = wait_for(format!("{name} to drain"), || cluster.hosts().into_iter().find(is_it));
    assert!(host.reason.as_ref().is_some_and(|found| found.contains(reason)), "{host:?}");
}

#[test]
fn hooks_run_on_every_host_before_and_after_the_job() {
    let cluster = Cluster::start(2, 1);
    let prolog =
        hook(&cluster, "prolog", "echo hello from $0; env >facts; echo prolog >>log; setsid -f sleep 987");
    let epilog = hook(
        &cluster,
        "epilog",
        "[ -e $(cat folder.$FAIRING_HOST) ] || echo epilog $FAIRING_EXIT_CODE >>log",
    );
    configure(&cluster, &(prolog + &epilog));
    let script = "fairing run sh -c 'echo job >>log; echo $TMPDIR >folder.$FAIRING_HOST'; exit 3";
    cluster.fairing("submit --wait -N 2 --name tried").sh(script).env("SECRET", "1").run().exits(3);
    assert_eq!(cluster.read("log"), "prolog\nprolog\njob\njob\nepilog 3\nepilog\n");
    let facts = cluster.read("facts");
    assert!(facts.contains("FAIRING_JOB_ID=1\n") && facts.contains("FAIRING_JOB_NAME=tried\n"), "{facts}");
    assert!(["SECRET", "HOME", "TMPDIR"].iter().all(|name| !facts.contains(name)), "{facts}");
    assert!(cluster.agent("n2").keeper_log().contains("hello from"));
    cluster.await_idle();
}

#[test]
fn a_talkative_prolog_does_not_fill_the_disk() {
    let cluster = Cluster::start(1, 1);
    configure(&cluster, &hook(&cluster, "prolog", "echo job $FAIRING_JOB_ID; head -c 5M /dev/zero"));
    (0..5).for_each(|_| _ = cluster.fairing("submit --wait -- true").ok());
    let agent = cluster.agent("n1");
    let older = fs::read_to_string(agent.folder().join("private/keeper.log.old")).unwrap();
    assert_eq!([older, agent.keeper_log()].map(|log| log.replace('\0', "")), ["job 3\njob 4\n", "job 5\n"]);
}

#[test]
fn a_prolog_that_hangs_delays_no_other_job_and_ends_with_its_own() {
    let cluster = Cluster::start(1, 2);
    configure(&cluster, &hook(&cluster, "prolog", "[ $FAIRING_JOB_ID != 1 ] || { touch up; await never; }"));
    let id = cluster.fairing("submit -- touch ran").id();
    cluster.await_file("up");
    cluster.fairing("run true").ok();
    cluster.fairing(format!("cancel {id}")).ok();
    cluster.await_state(id, "cancelled");
    cluster.await_idle();
    assert!(!cluster.path("ran").exists());
}

#[test]
fn a_prolog_that_runs_out_of_time_drains_its_host_and_the_job_waits() {
    let cluster = Cluster::start(1, 3);
    configure(&cluster, &(hook(&cluster, "prolog", "await mended") + "hook_timeout = '1s'"));
    let id = cluster.fairing("submit --array 1-3 --output out -- echo ran").id();
    await_drained(&cluster, "n1", "prolog ran for longer than hook_timeout");
    cluster.touch("mended");
    cluster.fairing(format!("wait {id}")).ok();
    assert_eq!(cluster.read("out"), "ran\n".repeat(3));
}

#[test]
fn epilogs_that_fail_drain_the_host_and_fail_no_job() {
    let cluster = Cluster::start(1, 1);
    configure(
        &cluster,
        &hook(&cluster, "epilog", "[ -e mended ] || { touch probed$FAIRING_PROBE; exit 4; }"),
    );
    cluster.fairing("submit --wait --array 1-3 -- true").ok();
    cluster.await_file("probed1");
    await_drained(&cluster, "n1", "epilog exited with status 4");
    cluster.touch("mended");
    cluster.await_up();
}

/// Field fault 17.
#[test]
fn a_host_whose_scratch_has_gone_is_sidelined_and_comes_back() {
    let elsewhere = Sandbox::default();
    let scratch = elsewhere.root().join("tmp");
    let cluster = Cluster::of([Host::new("n1", 1), Host::new("n2", 1).env("TMPDIR", &scratch)]);
    cluster.fairing("run -N 2 true").ok();
    fs::remove_dir(&scratch).unwrap();
    cluster.fairing("submit --wait --array 1-100 --output out").sh("echo $FAIRING_HOST").ok();
    assert_eq!(cluster.read("out"), "n1\n".repeat(100));
    await_drained(&cluster, "n2", "a temporary folder");
    fs::create_dir(&scratch).unwrap();
    cluster.await_up();
    cluster.fairing("run -N 2 true").ok();
    cluster.await_idle();
}

/// Field fault 13.
#[test]
fn a_users_mistakes_never_drain_a_host() {
    let cluster = Cluster::start(1, 1);
    cluster.touch("file");
    for (options, reason) in [
        ("--output file/out -- true", "on n1: cannot open the output file"),
        ("-- no-such-program", "command not found"),
        ("-- false", "exited with status 1"),
    ] {
        let id = cluster.fairing(format!("submit --array 1-4 {options}")).id();
        cluster.fairing(format!("wait {id}")).run().fails();
        for task in cluster.tasks(id) {
            task.assert_reason(reason);
            assert_eq!(task.attempt, 1);
        }
        assert_eq!(cluster.hosts()[0].state, "up");
    }
}

#[test]
fn no_job_starts_until_the_settings_can_be_applied() {
    let cluster = Cluster::start(2, 1);
    let (prolog, before) =
        (hook(&cluster, "prolog", "echo prolog >>log"), cluster.hosts().remove(1).config_version);
    let set_mode = |mode| fs::set_permissions(cluster.path("prolog"), Permissions::from_mode(mode)).unwrap();
    set_mode(0o777);
    let scratch = cluster.path("scratch");
    reload(&cluster, &format!("{prolog}scratch = '{}'\nhost_timeout = '6s'", scratch.display()));
    await_drained(&cluster, "n1", "prolog");
    await_drained(&cluster, "n2", "prolog");
    assert_eq!(cluster.hosts()[1].config_version, before);
    let id = cluster.fairing("submit").sh("dirname $TMPDIR >>log").id();
    set_mode(0o755);
    wait_until("the next fault", || {
        cluster.hosts()[1].reason.as_ref().is_some_and(|reason| reason.contains("scratch"))
    });
    fs::create_dir(&scratch).unwrap();
    cluster.await_state(id, "completed");
    assert_eq!(cluster.read("log"), format!("prolog\n{}\n", scratch.display()));
}
