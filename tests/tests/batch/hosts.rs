//! Hosts that are drained, silent, removed, reconfigured or simulated.

use fairing_tests::harness::{Cluster, Host, HostRow, Signal, wait_for, wait_until};

fn await_host(cluster: &Cluster, name: &str, holds: impl Fn(&HostRow) -> bool) -> HostRow {
    wait_for(format!("a change to {name}"), || {
        cluster.hosts().into_iter().find(|row| row.name == name && holds(row))
    })
}

/// A manager that runs nothing itself, with these settings, and hosts of one slot.
fn managed(settings: &str, workers: u32) -> Cluster {
    let workers = (2..=1 + workers).map(|number| Host::new(format!("n{number}"), 1));
    Cluster::of([Host::new("n1", 0).config(settings)].into_iter().chain(workers))
}

#[test]
fn a_drained_host_finishes_its_job_and_stays_drained() {
    let mut cluster = Cluster::start(1, 2);
    let running = cluster.fairing("submit").sh("touch up; await go").id();
    cluster.await_file("up");
    cluster.fairing("hosts drain n1 n9 --reason").arg("new\x1bdisk").run().complains("has no host n9");
    cluster.restart("n1");
    await_host(&cluster, "n1", |row| row.state == "draining");
    assert!(cluster.fairing("hosts").ok().ends_with(": new\\u{1b}disk\n"));

    let waiting = cluster.fairing("submit -- true").id();
    cluster.touch("go");
    cluster.await_state(running, "completed");
    cluster.await_why(waiting, "waiting for a host that is not up");
    cluster.fairing("hosts resume n1").ok();
    cluster.await_state(waiting, "completed");
}

#[test]
fn load_is_real_and_expires_with_silence() {
    let mut cluster = managed("host_timeout = '1s'", 1);
    let load = await_host(&cluster, "n2", |row| !row.load.is_empty()).load;
    assert!(
        load["memory_free"] > 1e6 && load["scratch_free"] > 0.0 && load["cpu_percent"] <= 100.0,
        "{load:?}"
    );
    assert!(["load_1", "load_per_processor", "swap_used"].iter().all(|name| load[*name] >= 0.0));
    cluster.agent_mut("n2").signal(Signal::SIGSTOP);
    await_host(&cluster, "n2", |row| row.state == "unknown" && row.load.is_empty());
    cluster.agent_mut("n2").signal(Signal::SIGCONT);
    await_host(&cluster, "n2", |row| row.state == "up" && row.load.contains_key("load_15"));
}

#[test]
fn a_change_of_processors_reaches_the_manager() {
    let cluster = managed("host_timeout = '1s'", 0);
    assert!(cluster.hosts()[0].processors > Some(1), "this test needs two processors");
    let agent = cluster.processes().into_iter().find(|process| process.arguments[1] == "agent").unwrap();
    let first = "taskset -pc $(taskset -pc $0 | sed 's/.*: //; s/[,-].*//') $0";
    cluster.command("sh").arg("-c").arg(first).arg(agent.pid.to_string()).ok();
    await_host(&cluster, "n1", |row| row.processors == Some(1));
}

#[test]
fn a_job_that_was_given_up_on_is_killed_when_its_host_returns() {
    let mut cluster = managed("host_timeout = '1s'\nlost_timeout = '2s'", 1);
    let id = cluster.fairing("submit").sh("touch up; await never").id();
    cluster.await_file("up");
    cluster.agent_mut("n2").kill();
    cluster.await_state(id, "lost").assert_reason("n2 was silent for longer than lost_timeout");
    assert!(!cluster.traces_of_jobs().is_empty());
    cluster.restart("n1");
    cluster.restart("n2");
    cluster.await_idle();
    assert_eq!(cluster.job(id).state, "lost");
}

#[test]
fn a_job_on_a_silent_host_can_be_cancelled() {
    let mut cluster = managed("host_timeout = '1s'", 1);
    let id = cluster.fairing("submit --rerun").sh("echo run >> ran; touch up; await never").id();
    cluster.await_file("up");
    cluster.agent_mut("n2").signal(Signal::SIGSTOP);
    cluster.await_state(id, "unknown");
    cluster.fairing(format!("cancel {id}")).ok();
    cluster.await_state(id, "cancelled");
    cluster.agent_mut("n2").signal(Signal::SIGCONT);
    cluster.await_idle();
    assert_eq!(cluster.read("ran"), "run\n");
}

#[test]
fn a_host_is_removed_only_once_it_is_idle_or_away() {
    let mut cluster = managed("", 1);
    let id = cluster.fairing("submit").sh("touch up; await never").id();
    cluster.await_file("up");
    cluster.fairing("hosts remove n1").run().complains("the manager's own host");
    cluster.fairing("hosts remove n2").run().complains("n2 is running 1 task; drain it");
    cluster.agent_mut("n2").kill();
    await_host(&cluster, "n2", |row| row.state == "unknown");
    cluster.fairing("hosts remove n2").ok();
    cluster.await_state(id, "lost").assert_reason("n2 was removed");
    cluster.restart("n1");
    assert_eq!(cluster.hosts().len(), 1);
    cluster.fairing("submit -- true").run().complains("no host offers slots");
}

#[test]
fn a_reload_reaches_every_host_and_a_bad_file_changes_nothing() {
    let cluster = managed("kill_grace = '3s'", 1);
    let file = cluster.agent("n1").folder().join("config.toml");
    let before = cluster.fairing("config show").ok();
    assert!(before.contains("kill_grace = \"3s\"\n"), "{before}");

    std::fs::write(&file, "\nkill_grase = '4s'").unwrap();
    cluster.fairing("config check").run().complains("config.toml, line 2: unknown field `kill_grase`");
    cluster.fairing("config reload").run().complains("the settings stay as they were");
    assert_eq!(cluster.fairing("config show").ok(), before);

    std::fs::write(&file, "\u{feff}kill_grace = '4s'\r\nmemory = '1G'\r\n").unwrap();
    cluster.fairing("config reload").run().exits(0).says("memory will change only at a restart");
    let after = cluster.fairing("config show").ok();
    assert!(after.contains("kill_grace = \"4s\"\n") && after.lines().next() != before.lines().next());
    let version = after.lines().next().unwrap().strip_prefix("# version ");
    wait_until("the hosts to apply it", || {
        cluster.hosts().iter().all(|row| row.config_version.as_deref() == version)
    });
    cluster.write("shown.toml", after);
    cluster.fairing("config check shown.toml").ok();
}

#[test]
fn simulated_hosts_take_simulated_jobs_and_no_others() {
    let mut cluster = Cluster::start_with(1, 1, |host| host.config("host_timeout = '3s'"));
    cluster.fairing("submit --simulate --time 1s -- true").run().complains("no host offers slots");
    cluster.fairing("hosts simulate sim[1-3] --like n1 --slots 4").ok();
    cluster.fairing("hosts simulate sim3 --like n1").run().complains("already has a host named sim3");
    let copy = await_host(&cluster, "sim3", |row| row.state == "up" && row.load.contains_key("load_1"));
    assert_eq!((copy.simulated, copy.slots, copy.reason.as_deref()), (true, 4, Some("simulated, like n1")));
    cluster.fairing("submit -n 2 -- true").run().complains("can never be met");

    let id = cluster.fairing("submit --simulate --time 1s -n 12 -- touch ran").id();
    cluster.restart("n1");
    let job = cluster.await_state(id, "completed");
    assert!(
        job.simulated && job.hosts.len() == 3 && job.ended.unwrap() - job.started.unwrap() >= 0.99,
        "{job:?}"
    );
    assert!(!cluster.path("ran").exists());
    cluster.fairing("hosts remove sim[1-3]").ok();
    cluster.await_idle();
}
