//! When jobs start, how they end, and what `jobs`, `hosts` and `why` say meanwhile.

use fairing_tests::harness::{Cluster, Host, Job, wait_until};

fn count(tasks: &[Job], state: &str) -> usize {
    tasks.iter().filter(|task| task.state == state).count()
}

#[test]
fn a_job_from_start_to_end() {
    let cluster = Cluster::of([Host::new("login", 0), Host::new("n1", 3)]);
    let hosts = || -> Vec<String> {
        let rows = cluster.hosts().into_iter();
        rows.map(|row| format!("{} {} {}/{}", row.name, row.state, row.used, row.slots)).collect()
    };
    let id = cluster.fairing("submit --name demo -c 2").sh("await go; exit 3").id();
    let job = cluster.await_state(id, "running");
    assert_eq!((&*job.name, job.task, job.attempt, job.exit_code), ("demo", None, 1, None));
    assert_eq!(job.hosts, ["n1"]);
    assert_eq!(job.user, cluster.command("id").arg("-un").ok().trim());
    assert_eq!(hosts(), ["login up 0/0", "n1 up 2/3"]);
    assert!(cluster.fairing_on("n1", "jobs").ok().contains("demo"));
    cluster.await_why(id, "running on n1");

    cluster.touch("go");
    cluster.fairing(format!("wait {id}")).run().exits(3).says("exited with status 3 on n1");
    assert_eq!(cluster.await_state(id, "failed").exit_code, Some(3));
    cluster.await_why(id, "exited with status 3 on n1");
    assert!(cluster.fairing("jobs").json::<Vec<Job>>().is_empty());
    assert_eq!(cluster.jobs().len(), 1);
    assert_eq!(hosts(), ["login up 0/0", "n1 up 0/3"]);

    let metrics = cluster.agent("login").metrics();
    assert_eq!(metrics.get("fairing_jobs_submitted_total"), 1.0);
    assert_eq!(metrics.get("fairing_tasks_ended_total{state=\"failed\"}"), 1.0);
    assert!(cluster.agent("n1").metrics().get("fairing_endpoint_sent_bytes_total") > 0.0);
}

#[test]
fn waiting_for_one_task_gives_its_own_status() {
    let cluster = Cluster::start(1, 3);
    let id = cluster
        .fairing("submit --array 0,3,9")
        .sh("[ $FAIRING_TASK_ID != 9 ] || await go; exit $FAIRING_TASK_ID")
        .id();
    cluster.fairing(format!("wait {id}.3")).run().exits(3).says(&format!("job {id}.3 exited with status 3"));
    cluster.fairing(format!("wait {id}.0")).ok();
    cluster.touch("go");
    cluster.fairing(format!("wait {id}.0 {id}.9")).run().exits(9);
}

#[test]
fn submit_with_wait_has_the_jobs_status() {
    let cluster = Cluster::start(1, 1);
    for (script, status) in [("true", 0), ("exit 42", 42), ("kill -9 $$", 137)] {
        let id = cluster.fairing("submit --wait").sh(script).run().exits(status).stdout;
        assert_eq!(cluster.job(id.trim().parse().unwrap()).exit_code, Some(status));
    }
    let array = cluster.fairing("submit --wait --array 1-4").sh("exit $((FAIRING_TASK_ID == 3 ? 5 : 0))");
    array.run().exits(5).says("1 of 4 tasks").says("status 5 on n");
}

#[test]
fn a_job_waits_for_a_slot_and_takes_a_new_hosts() {
    let mut cluster = Cluster::start(1, 1);
    cluster.fairing("submit -- await never").id();
    let id = cluster.fairing("submit -- true").id();
    cluster.await_state(id, "pending").assert_reason("waiting for 1 free slot");
    cluster.add(Host::new("n2", 1));
    assert_eq!(cluster.await_state(id, "completed").hosts, ["n2"]);
}

#[test]
fn every_task_of_an_array_runs_once() {
    let cluster = Cluster::start(2, 8);
    let id = cluster.fairing("submit --wait --array 0-2997:3 --output all").sh("echo $FAIRING_TASK_ID").id();
    let mut printed: Vec<u32> = cluster.read("all").lines().map(|line| line.parse().unwrap()).collect();
    printed.sort_unstable();
    assert_eq!(printed, Vec::from_iter((0..3000).step_by(3)));
    let tasks = cluster.tasks(id);
    assert_eq!(tasks.iter().map(|task| task.task.unwrap()).collect::<Vec<_>>(), printed);
    assert_eq!(count(&tasks, "completed"), 1000);
    cluster.await_idle();
}

#[test]
fn an_array_keeps_to_its_limit() {
    let cluster = Cluster::start(1, 8);
    let id = cluster.fairing("submit --array 1-6%2").sh("await go$FAIRING_TASK_ID").id();
    for ended in 0..5 {
        wait_until("two tasks to run", || {
            let tasks = cluster.tasks(id);
            assert!(count(&tasks, "running") <= 2, "{tasks:?}");
            (count(&tasks, "running"), count(&tasks, "completed")) == (2, ended)
        });
        if ended == 0 {
            cluster.await_why(id, "may run only 2 tasks at once");
        }
        cluster.touch(format!("go{}", ended + 1));
    }
}

#[test]
fn a_job_starts_only_after_those_it_depends_on_have_succeeded() {
    let cluster = Cluster::start(1, 4);
    let first = cluster.fairing("submit").sh("await go; touch done").id();
    let second = cluster.fairing(format!("submit --after {first}")).sh("test -e done").id();
    let failing = cluster.fairing(format!("submit --after {second} -- false")).id();
    let doomed = cluster.fairing(format!("submit --after {first},{failing} -- touch ran")).id();
    cluster.await_why(second, &format!("waiting for job {first} to succeed"));
    cluster.touch("go");
    cluster.fairing(format!("wait {first} {second}")).ok();
    cluster.await_state(doomed, "cancelled").assert_reason(&format!("job {failing} did not succeed"));
    assert!(!cluster.path("ran").exists());
    cluster.fairing(format!("submit --wait --after {first} -- true")).ok();
    cluster.fairing(format!("submit --wait --after {failing} -- true")).run().fails().says("did not succeed");
}

#[test]
fn a_held_job_is_passed_over_until_it_is_released() {
    let cluster = Cluster::start(1, 1);
    let born_held = cluster.fairing("submit --hold -- true").id();
    let running = cluster.fairing("submit -- await go").id();
    let held = cluster.fairing("submit -- true").id();
    cluster.fairing(format!("hold {held}")).ok();
    cluster.fairing(format!("hold {running}")).run().complains("nothing left that is waiting");
    cluster.touch("go");
    cluster.fairing("submit --wait -- true").ok();
    for id in [born_held, held] {
        cluster.await_state(id, "held").assert_reason("fairing release");
    }
    cluster.fairing(format!("release {born_held} {held}")).ok();
    cluster.fairing(format!("wait {born_held} {held}")).ok();
}

#[test]
fn cancel_ends_jobs_and_single_tasks() {
    let cluster = Cluster::start(1, 1);
    let running = cluster.fairing("submit").sh("trap 'touch warned; exit' TERM; touch up; await never").id();
    let pending = cluster.fairing("submit -- touch ran").id();
    let array = cluster.fairing("submit --array 1-3").sh("touch task$FAIRING_TASK_ID").id();
    cluster.await_file("up");
    cluster.fairing(format!("cancel {pending} {array}.2 {running}")).ok();
    cluster.fairing(format!("wait {array}.1 {array}.3")).ok();
    cluster.fairing(format!("wait {array}")).run().exits(1);
    for id in [running, pending] {
        cluster.await_state(id, "cancelled").assert_reason("cancelled by");
    }
    let made = ["warned", "ran", "task1", "task2", "task3"].map(|name| cluster.path(name).exists());
    assert_eq!(made, [true, false, true, false, true]);
    cluster.await_idle();
}

#[test]
fn a_time_limit_ends_a_job_that_ignores_term() {
    let cluster = Cluster::start(1, 1);
    let job = cluster.fairing("submit --wait --time 1s").sh("trap '' TERM; await never").run();
    job.fails().says("reached its time limit of 1 s");
    assert_eq!(cluster.jobs()[0].state, "timeout");
    cluster.await_idle();
}
