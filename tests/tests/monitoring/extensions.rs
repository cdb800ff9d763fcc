use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use fairing_tests::harness::{Cluster, Command, Host, example, wait_until};

fn script(cluster: &Cluster, name: &str, body: &str) -> PathBuf {
    cluster.write("source", format!("#!/bin/sh\ncd {:?}\n{body}\n", cluster.path("")));
    Command::new("install").arg(cluster.path("source")).arg(cluster.path(name)).ok();
    cluster.path(name)
}

#[test]
fn a_health_check_drains_its_host_while_it_fails() {
    let cluster = Cluster::start(2, 1);
    let check = script(
        &cluster,
        "check",
        "[ -e sick-$FAIRING_HOST ] || exit 0\necho looking; echo no fan; echo; exit 1",
    );
    cluster.reconfigure(format!("[extensions.health]\nprogram = {check:?}\nevery = '1s'")).ok();
    cluster.touch("sick-n2");
    cluster.await_host("n2", "draining", "health: no fan");
    cluster.await_host("n1", "up", "");
    assert!(cluster.agent("n1").log().contains(r#"host=n2 state="draining" why="health: no fan""#));
    fs::remove_file(cluster.path("sick-n2")).unwrap();
    cluster.await_host("n2", "up", "");
}

#[test]
fn a_sick_host_takes_no_job_even_right_after_a_restart() {
    let mut cluster = Cluster::of([Host::new("n1", 0), Host::new("n2", 1)]);
    let check = script(&cluster, "check", "exit 3");
    cluster.reconfigure(format!("[extensions.health]\nprogram = {check:?}")).ok();
    cluster.await_host("n2", "draining", "exit status: 3");
    let job = cluster.fairing("submit -- true").id();
    for name in ["n2", "n1", "n2"] {
        let before = cluster.agent(name).log().len();
        cluster.restart(name);
        wait_until("the new agent", || cluster.agent(name).log()[before..].contains("agent starting"));
        wait_until("its load", || cluster.agent(name).metrics().get("fairing_load") > 0.0);
        cluster.await_host("n2", "draining", "exit status: 3");
    }
    assert_eq!(cluster.job(job).state, "pending");
}

#[test]
fn a_health_check_that_hangs_or_that_anyone_could_change_drains_too() {
    let cluster = Cluster::start(1, 1);
    let check = script(&cluster, "check", "sleep 987 & wait");
    let sleepers =
        || cluster.processes().iter().filter(|process| process.arguments == ["sleep", "987"]).count();
    cluster.reconfigure(format!("[extensions.health]\nprogram = {check:?}\ntimeout = '1s'")).ok();
    cluster.await_host("n1", "draining", "took more than 1 s");
    wait_until("the check's child to be killed", || sleepers() == 0);

    fs::set_permissions(&check, Permissions::from_mode(0o777)).unwrap();
    cluster.reconfigure(format!("[extensions.health]\nprogram = {check:?}")).ok();
    cluster.await_host("n1", "draining", "not permitted");
}

#[test]
fn load_sensors_speak_grid_engines_protocol() {
    let cluster = Cluster::start(1, 1);
    let sensor = script(
        &cluster,
        "sensor",
        r#"echo $$ >>pids
        while read -r line && [ "$line" != quit ] && [ ! -e die ]; do
            printf 'begin\r\n%s:users:%s\nglobal:licences:2K\nelsewhere:x:1\nrubbish\nend\n' "$(hostname)" "$(cat users)"
        done"#,
    );
    let stuck = script(&cluster, "stuck", "exec sleep 986");
    cluster.write("users", "3");
    let rest = format!("[extensions.load_sensors]\nprograms = [{stuck:?}, {sensor:?}, '/no/such/sensor']");
    cluster.reconfigure(format!("host_timeout = '6s'\n[load_thresholds]\nusers = 5\n{rest}")).ok();
    let value = |name: &str| cluster.host("n1").load.get(name).copied();
    wait_until("its values", || (value("users"), value("cluster.licences")) == (Some(3.0), Some(2048.0)));
    assert!(value("x").is_none() && value("load_1").is_some());

    cluster.write("users", "9");
    cluster.await_host("n1", "draining", "users is above 5");
    assert_eq!(cluster.read("pids").lines().count(), 1);
    let log = cluster.agent("n1").log();
    assert_eq!(
        ["is about another host", "No such file"].map(|text| log.matches(text).count()),
        [1, 1],
        "{log}"
    );

    cluster.touch("die");
    wait_until("its values to go", || value("users").is_none());
    let silence = "users has a threshold but no value, since a load sensor is silent";
    cluster.await_host("n1", "draining", silence);
    let job = cluster.fairing("submit -- true").id();
    cluster.await_why(job, "a host that is not up");
    // The two other sensors stay silent, but no threshold needs them.
    cluster.write("users", "4");
    fs::remove_file(cluster.path("die")).unwrap();
    cluster.await_state(job, "completed");
    assert_eq!((value("users"), value("silent_sensors")), (Some(4.0), Some(2.0)));

    cluster.reconfigure("").ok();
    let is_sensor =
        |arguments: &[String]| arguments.iter().any(|word| word == "986" || word.ends_with("/sensor"));
    wait_until("the sensors to end", || {
        !cluster.processes().iter().any(|process| is_sensor(&process.arguments))
    });
}

#[test]
fn an_overloaded_host_takes_no_job_even_right_after_a_restart() {
    let mut cluster = Cluster::of([Host::new("n1", 0), Host::new("n2", 1)]);
    let slow = r"while read -r line; do sleep 0.3; printf 'begin\nn2:users:9\nend\n'; done";
    let sensors = format!("[extensions.load_sensors]\nprograms = [{:?}]", script(&cluster, "sensor", slow));
    for (name, section) in [("memory_used", ""), ("users", &sensors)] {
        cluster.reconfigure(format!("[load_thresholds]\n{name} = 5\n{section}")).ok();
        let reason = format!("{name} is above 5");
        cluster.await_host("n2", "draining", &reason);
        let job = cluster.fairing("submit -- true").id();
        cluster.restart("n2");
        let series = format!("fairing_load{{name={name:?}}}");
        wait_until("its load", || cluster.agent("n2").metrics().get(&series) > 0.0);
        cluster.await_host("n2", "draining", &reason);
        cluster.await_why(job, "a host that is not up");
        cluster.fairing(format!("cancel {job}")).ok();
    }
}

#[test]
fn a_threshold_on_what_is_free_is_a_floor() {
    let cluster = Cluster::start(1, 1);
    cluster.reconfigure("load_thresholds.memory_free = 1e15").ok();
    cluster.await_host("n1", "draining", "memory_free is below 1000000000000000");
    cluster.reconfigure("load_thresholds.memory_free = 1").ok();
    cluster.fairing("run true").ok();
}

#[test]
fn a_sites_program_keeps_the_log_json_and_dies_with_its_agent() {
    let mut cluster = Cluster::of([Host::new("n1", 1).env("FAIRING_LOG_FORMAT", "json")]);
    let check = script(&cluster, "check", "sleep 985 & echo 'no \"fan\"' >&2; wait");
    cluster.reconfigure(format!("[extensions.health]\nprogram = {check:?}")).ok();
    wait_until("its line", || cluster.agent("n1").log().contains(r#""line":"no \"fan\"""#));
    let sleeps =
        |cluster: &Cluster| cluster.processes().iter().any(|process| process.arguments == ["sleep", "985"]);
    wait_until("its child", || sleeps(&cluster));
    cluster.agent_mut("n1").kill();
    wait_until("its child to be killed", || !sleeps(&cluster));
}

#[test]
fn a_check_that_passes_may_leave_a_daemon() {
    let cluster = Cluster::start(1, 1);
    let daemon = "setsid sh -c 'touch began; while [ -e began ]; do sleep 0.1; done' &";
    let check = script(&cluster, "check", &format!("{daemon}\nuntil [ -e began ]; do sleep 0.1; done"));
    cluster.reconfigure(format!("[extensions.health]\nprogram = {check:?}\ntimeout = '1h'")).ok();
    wait_until("the daemon", || cluster.path("began").exists());
    cluster.fairing("run -- rm began").ok();
}

#[test]
fn mistakes_in_sections_are_named() {
    let cluster = Cluster::start(1, 1);
    for (text, line, complaint) in [
        ("\n[extensions.helth]\nprogram = '/bin/true'", 2, "health"),
        ("[extensions.health]\nprogram = '/bin/true'\nevry = '1s'", 3, "`every`"),
        ("\u{feff}[extensions.health]\r\n\r\nprogram = 3\r\n", 3, "invalid type"),
        ("[extensions.health]\nprogram = 'check'", 1, "must be an absolute path"),
        ("[extensions.load_sensors]", 1, "missing field `programs`"),
    ] {
        cluster.write("bad.toml", text);
        let line = format!("line {line}: ");
        cluster.fairing("config check bad.toml").run().fails().complains(&line).complains(complaint);
        cluster.fairing("agent --dir other --config bad.toml").run().fails().complains(complaint);
        cluster.reconfigure(text).fails().complains(complaint);
    }
}

#[test]
fn an_extension_hears_of_jobs_and_hosts_and_the_log_can_be_json() {
    let host =
        |name, slots| Host::new(name, slots).program(example("event_log")).env("FAIRING_LOG_FORMAT", "json");
    let cluster = Cluster::of([host("n1", 0), host("n2", 1)]);
    cluster.fairing("submit --wait -- false").run().exits(1);
    let held = cluster.fairing("submit --hold --array 1-1000 -- true").id();
    cluster.fairing(format!("cancel {held}")).ok();
    cluster.fairing("hosts drain n2").ok();

    let heard = |name: &str| -> Vec<String> {
        let log = cluster.agent(name).log();
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let entries = lines.map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let events = entries.filter(|entry| entry["target"] == "event_log");
        events.map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
    };
    wait_until("the drain", || heard("n1").iter().any(|event| event.contains("Draining")));
    wait_until("the job's end on its host", || heard("n2").len() >= 2);
    let kinds = |events: Vec<String>| {
        let kinds = events.iter().map(|event| event.split([' ', '(']).next().unwrap());
        kinds.filter(|&kind| kind != "HostChanged").collect::<Vec<_>>().join(" ")
    };
    assert_eq!(kinds(heard("n1")), "Submitted Started Ended Submitted Ended");
    assert_eq!(kinds(heard("n2")), "Arrived Left");
}

#[test]
fn rust_log_filters_by_target_and_a_mistake_in_it_hides_nothing() {
    let log_with = |filter: &str| {
        let cluster = Cluster::of([Host::new("n1", 1).env("RUST_LOG", filter)]);
        cluster.fairing("run true").ok();
        cluster.agent("n1").log()
    };
    assert!(!log_with("info, fairing_actors=warn").contains("host changed state"));
    let log = log_with("info,fairing_actors=loud");
    assert!(log.contains("RUST_LOG is ignored") && log.contains("host changed state"), "{log}");
}
