//! Failures that users of other schedulers report: a black hole, a restart amid work, and duplicate runs.

use fairing_tests::harness::{Cluster, Host, Network, wait_until};

#[test]
fn a_host_that_fails_every_launch_is_sidelined_and_all_jobs_finish_elsewhere() {
    let cluster = Cluster::start(3, 1);
    std::fs::remove_dir(cluster.agent("n2").folder().join("spool")).unwrap();
    cluster.write("job.sh", "await go; echo $FAIRING_JOB_ID >> ran; exit $((FAIRING_JOB_ID > 90))");
    let ids: Vec<u64> = (0..100).map(|_| cluster.fairing("submit job.sh").id()).collect();
    cluster.touch("go");
    cluster.await_idle();

    let jobs = cluster.jobs();
    assert!(
        jobs.iter().all(|job| job.exit_code == Some((job.id > 90).into()) && job.hosts != ["n2"]),
        "{jobs:?}"
    );
    assert_eq!(jobs.iter().map(|job| job.attempt - 1).sum::<u32>(), 3, "launches that were wasted");
    let mut ran: Vec<u64> = cluster.read("ran").lines().map(|id| id.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, ids);
    let states: Vec<String> = cluster.hosts().into_iter().map(|host| host.state).collect();
    assert_eq!(states, ["up", "draining", "up"]);
}

#[test]
fn a_manager_that_is_killed_amid_submissions_and_endings_runs_each_job_once() {
    let (mut cluster, mut acknowledged) = (Cluster::start(2, 4), Vec::new());
    for _ in 0..8 {
        let submit =
            |_| cluster.fairing("submit").sh("echo run >> ran$FAIRING_JOB_ID; exit $FAIRING_JOB_ID").spawn();
        let mut submissions: Vec<_> = (0..12).map(submit).collect();
        submissions[4].await_lines("", 1);
        cluster.restart("n1");
        let finished = submissions.into_iter().map(|submission| submission.finish());
        acknowledged.extend(finished.filter_map(|submission| submission.stdout.trim().parse::<u64>().ok()));
    }
    cluster.await_idle();

    acknowledged.sort_unstable();
    assert!(acknowledged.is_sorted_by(|a, b| a < b), "{acknowledged:?}");
    let jobs = cluster.jobs();
    assert!(acknowledged.iter().all(|&id| jobs.iter().any(|job| job.id == id)));
    for job in jobs {
        assert_eq!(
            (job.exit_code, cluster.read(format!("ran{}", job.id))),
            (Some(job.id as i32), "run\n".into())
        );
    }
}

#[test]
fn a_partition_reruns_only_what_may_be_rerun_and_only_once_it_is_dead() {
    let mut network = Network::default();
    let manager = Host::new("n1", 0).config("host_timeout = '2s'\nrerun_timeout = '8s'");
    let mut cluster = Cluster::of([manager, Host::new("n2", 2)].map(|host| host.namespace(&network.add())));
    let script = "exec 9>> $0; flock -n 9 || echo overlap >&9; echo $FAIRING_HOST >&9; await go; exit 17";
    let [once, again] = [("once", ""), ("again", "--rerun")]
        .map(|(name, options)| cluster.fairing(format!("submit {options}")).sh(script).arg(name).id());
    for name in ["once", "again"] {
        cluster.await_file(name);
        wait_until("the job to start", || cluster.read(name) == "n2\n");
    }
    let waiter = cluster.fairing(format!("wait {again}")).spawn();
    cluster.add(Host::new("n3", 2).namespace(&network.add()));

    network.members()[1].cut();
    wait_until("the second attempt", || {
        let job = cluster.job(again);
        assert!(["running", "unknown", "pending"].contains(&job.state.as_str()), "{job:?}");
        cluster.read("again") != "n2\n"
    });
    assert_eq!(cluster.job(once).state, "unknown");
    cluster.touch("go");
    waiter.finish().fails().says("17");

    network.members()[1].heal();
    for (id, attempt) in [(once, 1), (again, 2)] {
        let job = cluster.await_state(id, "failed");
        assert_eq!((job.exit_code, job.attempt), (Some(17), attempt));
    }
    cluster.await_up();
    cluster.await_idle();
    assert_eq!([cluster.read("once"), cluster.read("again")], ["n2\n", "n2\nn3\n"]);
}
