use std::fs;

use fairing_tests::harness::{Cluster, Host, wait_until};

const GUARD: &str = env!("CARGO_BIN_EXE_scratch-guard");
const RESTARTS: &str = r#"fairing_actor_restarts_total{actor="scratch_guard"}"#;

fn guarded_cluster() -> Cluster {
    let cluster = Cluster::of([Host::new("n1", 0).program(GUARD), Host::new("n2", 2).program(GUARD)]);
    fs::create_dir(cluster.path("scratch")).unwrap();
    cluster
}

fn section(cluster: &Cluster, least_free: &str) -> String {
    let folder = cluster.path("scratch");
    format!(
        "host_timeout = '6s'\n[extensions.scratch_guard]\nfolder = {folder:?}\nleast_free = '{least_free}'"
    )
}

#[test]
fn it_reports_drains_and_tells_its_twin() {
    let cluster = guarded_cluster();
    cluster.reconfigure(section(&cluster, "1K")).ok();
    wait_until("its load value", || cluster.host("n2").load.get("guarded_free") > Some(&1024.0));
    cluster.fairing("submit --wait -- true").ok();
    wait_until("the job's event", || cluster.agent("n2").metrics().get("scratch_guard_jobs_total") == 1.0);

    cluster.reconfigure(section(&cluster, "1000000T")).ok();
    cluster.await_host("n2", "draining", "scratch is nearly full");
    wait_until("both alarms", || cluster.agent("n1").metrics().get("scratch_guard_alarms_total") == 2.0);
    assert!(cluster.agent("n1").log().contains("scratch space is running out host=n2"));
    let job = cluster.fairing("submit -- true").id();
    assert_eq!(cluster.job(job).state, "pending");

    cluster.reconfigure("").ok();
    cluster.await_state(job, "completed");
    wait_until("its load value to go", || !cluster.host("n2").load.contains_key("guarded_free"));
}

#[test]
fn a_panic_restarts_it_and_harms_no_job() {
    let cluster = guarded_cluster();
    cluster.reconfigure(section(&cluster, "1K")).ok();
    wait_until("its load value", || cluster.host("n2").load.contains_key("guarded_free"));
    let mut step = cluster.fairing("run -n 2").sh("echo up; await go; fairing barrier").spawn();
    step.await_lines("up", 2);

    fs::remove_dir(cluster.path("scratch")).unwrap();
    wait_until("two restarts", || cluster.agent("n2").metrics().get(RESTARTS) >= 2.0);
    wait_until("its load value to go", || !cluster.host("n2").load.contains_key("guarded_free"));
    assert!(cluster.agent("n2").log().contains("the scratch folder is there"));

    fs::create_dir(cluster.path("scratch")).unwrap();
    wait_until("a guard that works", || cluster.host("n2").load.contains_key("guarded_free"));
    cluster.touch("go");
    step.finish().ok();
    cluster.await_idle();
}

#[test]
fn a_host_whose_agent_lacks_it_takes_no_work() {
    let mut cluster = guarded_cluster();
    cluster.add(Host::new("n3", 1));
    cluster.reconfigure(section(&cluster, "1K")).ok();
    cluster.await_host("n3", "draining", "scratch_guard: this host's agent was built without it");
}

#[test]
fn a_mistake_in_its_section_is_refused() {
    let cluster = guarded_cluster();
    let text = section(&cluster, "1K").replace("least_free", "least_fre");
    cluster.reconfigure(text).fails().complains("line 4").complains("`least_free`");
}

#[test]
fn it_has_fewer_than_100_lines() {
    assert!(include_str!("../src/main.rs").lines().count() < 100);
}
