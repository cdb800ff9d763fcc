use fairing_tests::harness::{Cluster, Command, Host, Signal, http_get, wait_until};

#[test]
fn the_queue_and_the_slots_are_counted() {
    let cluster = Cluster::start(2, 2);
    cluster.fairing("hosts drain n2").ok();
    let array = cluster.fairing("submit --array 1-10 --mem 100M -- await go").id();
    cluster.fairing(format!("submit --after {array} -- true")).id();
    let held = cluster.fairing("submit --hold --array 1-1000 -- true").id();
    let get = |series: &str| cluster.agent("n1").metrics().get(&format!("fairing_{series}"));
    let by_state = |name: &str, states: &[&str]| -> Vec<f64> {
        states.iter().map(|state| get(&format!("{name}{{state=\"{state}\"}}"))).collect()
    };
    let tasks = || by_state("tasks", &["running", "pending", "blocked", "held"]);
    wait_until("the survey", || tasks() == [2.0, 8.0, 1.0, 1000.0]);
    assert_eq!(by_state("slots", &["used", "free", "unavailable"]), [2.0, 0.0, 2.0]);
    assert_eq!(by_state("memory_bytes", &["used"]), [f64::from(200 << 20)]);
    assert_eq!(by_state("hosts", &["up", "draining", "unknown"]), [1.0, 1.0, 0.0]);
    assert!(get("oldest_pending_job_age_seconds") > 0.0);

    cluster.fairing(format!("cancel {held}")).ok();
    cluster.touch("go");
    wait_until("an empty queue", || tasks() == [0.0; 4]);
    assert_eq!(by_state("tasks_ended_total", &["completed", "cancelled"]), [11.0, 1000.0]);
    assert_eq!((get("task_wait_seconds_count"), get("oldest_pending_job_age_seconds")), (11.0, 0.0));
    assert_eq!(get(r#"actors{actor="host"}"#), 2.0);
    assert!(get(r#"actor_mailbox_depth_sum{actor="jobs"}"#) >= 11.0);
}

#[test]
fn series_of_removed_hosts_and_users_go_away_and_all_pass_promtool() {
    let cluster = Cluster::start(2, 1);
    let page = |path| http_get(cluster.agent("n1").metrics_address(), path).1;
    cluster.write("tree.toml", "ada = 3\nbob = 1\n");
    cluster.fairing("shares set tree.toml").ok();
    cluster.fairing("run -N 2 -- fairing barrier").ok();
    wait_until("the users", || page("/metrics").contains(r#"{node="/ada"}"#));
    assert!(page("/metrics").contains(r#"host="n2""#) && page("/targets").contains("n2"));
    Command::new("promtool").words("check metrics").input(page("/metrics")).ok();

    cluster.write("tree.toml", "default = 1\n");
    cluster.fairing("shares set tree.toml").ok();
    cluster.fairing("hosts remove n2").ok();
    wait_until("them to go", || !page("/metrics").contains("/ada") && !page("/metrics").contains("\"n2\""));
    assert!(!page("/targets").contains("n2"));
}

#[test]
fn healthz_says_what_is_wrong() {
    let mut cluster = Cluster::of([Host::new("n1", 1), Host::new("n2", 1)]);
    let n2 = cluster.agent("n2").metrics_address();
    assert_eq!(http_get(n2, "/healthz"), (200, "ok\n".into()));
    assert_eq!(http_get(n2, "/targets").0, 404);
    cluster.agent_mut("n1").kill();
    let cut_off = (503, "the agent is not in touch with the manager\n".into());
    wait_until("n2 to notice", || http_get(n2, "/healthz") == cut_off);
    cluster.restart("n1");
    wait_until("n2 to be well", || http_get(n2, "/healthz").0 == 200);
}

#[test]
fn healthz_notices_a_manager_that_hangs() {
    let mut cluster = Cluster::start_with(2, 1, |host| host.config("host_timeout = '3s'"));
    cluster.fairing("run -N 2 -- true").ok();
    let n2 = cluster.agent("n2").metrics_address();
    for (signal, status) in [(Signal::SIGSTOP, 503), (Signal::SIGCONT, 200)] {
        cluster.agent_mut("n1").signal(signal);
        wait_until("n2 to notice", || http_get(n2, "/healthz").0 == status);
    }
}

#[test]
fn a_host_whose_keeper_hangs_is_drained_until_it_answers() {
    let cluster = Cluster::start_with(1, 1, |host| host.config("host_timeout = '3s'"));
    cluster.fairing("run -- true").ok();
    let (keeper, pages) = (cluster.agent("n1").keeper(), cluster.agent("n1").metrics_address());
    keeper.signal(Signal::SIGSTOP);
    cluster.await_host("n1", "draining", "its keeper does not answer");
    assert_eq!(http_get(pages, "/healthz"), (503, "the agent has no keeper that answers\n".into()));
    let job = cluster.fairing("submit -- true").id();
    assert_eq!(cluster.job(job).state, "pending");
    keeper.signal(Signal::SIGCONT);
    cluster.fairing(format!("wait {job}")).ok();
}

#[test]
fn a_restarted_agent_reports_as_often_as_the_manager_wants() {
    let mut cluster = Cluster::start_with(2, 1, |host| host.config("host_timeout = '6s'"));
    cluster.fairing("submit -N 2 -- await never").id();
    wait_until("both keepers to hold the job", || cluster.hosts().iter().all(|host| host.used == 1));
    cluster.restart("n2");
    wait_until("its sensors", || cluster.agent("n2").metrics().get("fairing_load") > 0.0);
}
