//! Jobs survive the death of agents, and run once.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};

use fairing_tests::harness::{Cluster, Host, Signal, wait_until};

#[test]
fn printed_ids_survive_kill_9_and_are_never_reused() {
    let mut cluster = Cluster::start(1, 1);
    let mut ids = vec![cluster.fairing("submit --wait -- true").id()];
    for _ in 0..5 {
        ids.push(cluster.fairing("submit --hold").sh("echo $FAIRING_JOB_ID >> ran").id());
        cluster.restart("n1");
    }
    assert!(ids.is_sorted_by(|a, b| a < b), "{ids:?}");
    assert_eq!(cluster.jobs().iter().map(|job| job.id).collect::<Vec<_>>(), ids);
    let held: String = ids[1..].iter().map(|id| format!("{id}\n")).collect();
    cluster.fairing(format!("release {held}")).ok();
    cluster.fairing(format!("wait {held}")).ok();
    assert_eq!(cluster.read("ran"), held);
}

#[test]
fn a_job_that_ends_while_every_agent_is_down_keeps_its_status() {
    let mut cluster = Cluster::of([Host::new("n1", 0), Host::new("n2", 1)]);
    let mut waiter = cluster.fairing("submit --wait").sh("echo once >> ran; await go; exit 17").spawn();
    waiter.await_lines("", 1);
    cluster.await_file("ran");
    cluster.agent_mut("n1").kill();
    cluster.agent_mut("n2").stop();
    cluster.touch("go");
    wait_until("the job to end", || cluster.processes().iter().all(|process| process.job.is_none()));
    cluster.restart("n2");
    cluster.restart("n1");
    waiter.finish().exits(17);
    assert_eq!(cluster.read("ran"), "once\n");
    cluster.await_idle();
}

#[test]
fn a_silent_host_is_unknown_until_it_is_back() {
    let mut cluster = Cluster::of([Host::new("n1", 0).config("host_timeout = '2s'"), Host::new("n2", 1)]);
    let id = cluster.fairing("submit").sh("touch up; await go").id();
    cluster.await_file("up");
    cluster.agent_mut("n2").kill();
    cluster.await_state(id, "unknown").assert_reason("n2");
    assert_eq!(cluster.hosts()[1].state, "unknown");
    cluster.restart("n2");
    cluster.await_state(id, "running");
    cluster.touch("go");
    cluster.await_state(id, "completed");
}

#[test]
fn only_a_rerunnable_job_runs_again_after_its_keeper_dies() {
    let cluster = Cluster::start(1, 2);
    let [once, again] = ["--output once", "--output again --rerun"].map(|options| {
        cluster.fairing(format!("submit {options}")).sh("echo run; touch up$FAIRING_JOB_ID; await go").id()
    });
    cluster.await_file(format!("up{once}"));
    cluster.await_file(format!("up{again}"));
    cluster.agent("n1").keeper().signal(Signal::SIGKILL);
    cluster.await_state(once, "lost");
    cluster.touch("go");
    assert_eq!(cluster.await_state(again, "completed").attempt, 2);
    assert_eq!([cluster.read("once"), cluster.read("again")], ["run\n", "run\nrun\n"]);
    cluster.await_idle();
}

/// Copies until either end closes. Only what `passes` is written.
fn forward(
    mut from: &UnixStream,
    mut to: &UnixStream,
    mut passes: impl FnMut(&[u8]) -> bool,
) -> io::Result<()> {
    let mut buffer = [0; 1 << 16];
    while let count @ 1.. = from.read(&mut buffer)? {
        if passes(&buffer[..count]) {
            to.write_all(&buffer[..count])?;
        }
    }
    to.shutdown(Shutdown::Both)
}

#[test]
fn a_submission_whose_reply_is_lost_makes_one_job() {
    let mut cluster = Cluster::start(1, 1);
    let agent_socket = cluster.agent("n1").folder().join("agent.sock");
    let proxy = UnixListener::bind(cluster.path("agent.sock")).unwrap();
    proxy.set_nonblocking(true).unwrap();
    let mut submit =
        cluster.fairing("submit --name lost-reply -- true").env("FAIRING_DIR", cluster.path("")).spawn();

    // Two replies are lost. The manager that gets the third try knows of the others only from its disk.
    for attempt in 1..=3 {
        let (client, _) = submit.wait_for("the client to call", |_| proxy.accept().ok());
        let agent = UnixStream::connect(&agent_socket).unwrap();
        let [asked, answered] = [(); 2].map(|()| AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                forward(&client, &agent, |bytes| {
                    asked.fetch_or(bytes.windows(10).any(|word| word == b"lost-reply"), Ordering::SeqCst);
                    true
                })
            });
            scope.spawn(|| {
                forward(&agent, &client, |_| {
                    let is_reply = asked.load(Ordering::SeqCst);
                    answered.fetch_or(is_reply, Ordering::SeqCst);
                    !is_reply || attempt == 3
                })
            });
            wait_until("a reply", || answered.load(Ordering::SeqCst) && !cluster.jobs().is_empty());
            match attempt {
                1 => agent.shutdown(Shutdown::Both).unwrap(),
                2 => cluster.restart("n1"),
                _ => {}
            }
        });
    }
    let ids: Vec<u64> = cluster.jobs().iter().map(|job| job.id).collect();
    assert_eq!((submit.finish().ok(), ids), ("1\n".into(), vec![1]));
}

#[test]
fn an_end_that_is_not_stored_yet_outlasts_its_keeper() {
    let mut cluster = Cluster::start(1, 1);
    let id = cluster.fairing("submit --rerun").sh("echo $$ >> ran; touch up; await go; exit 17").id();
    cluster.await_file("up");
    let (ran, keeper) = (cluster.read("ran"), cluster.agent("n1").keeper());
    cluster.agent_mut("n1").stop();
    cluster.touch("go");
    let is_reaped = || !std::path::Path::new("/proc").join(ran.trim()).exists();
    wait_until("the job to end", || is_reaped() && cluster.traces_of_jobs().is_empty());
    keeper.signal(Signal::SIGTERM);
    wait_until("the keeper to end", || cluster.processes().is_empty());
    cluster.restart("n1");
    let job = cluster.await_state(id, "failed");
    assert_eq!((job.exit_code, job.attempt, cluster.read("ran")), (Some(17), 1, ran));
    cluster.await_idle();
}

#[test]
fn a_keeper_that_its_agent_has_outgrown_finishes_its_jobs_and_makes_way() {
    let mut cluster = Cluster::start(1, 1);
    let id = cluster.fairing("submit").sh("touch up; await go; exit 17").id();
    cluster.await_file("up");
    cluster.agent_mut("n1").stop();
    let mut newer = UnixStream::connect(cluster.agent("n1").folder().join("private/keeper.sock")).unwrap();
    let mut preamble = fairing_messages::frame::preamble();
    preamble[4] += 1;
    newer.write_all(&preamble).unwrap();
    newer.read_to_end(&mut Vec::new()).unwrap();
    cluster.touch("go");
    wait_until("the keeper to end", || cluster.processes().is_empty());
    cluster.restart("n1");
    assert_eq!(cluster.await_state(id, "failed").exit_code, Some(17));
    cluster.await_idle();
}

#[test]
fn a_brief_fault_does_not_fail_a_whole_array() {
    let cluster = Cluster::start(1, 1);
    let spool = cluster.agent("n1").folder().join("spool");
    std::fs::remove_dir(&spool).unwrap();
    cluster.write("job.sh", "touch up; await never");
    let id = cluster.fairing("submit --array 1-1000000 job.sh").id();
    wait_until("a false start", || cluster.tasks(id).iter().any(|task| task.attempt > 1));
    std::fs::create_dir(&spool).unwrap();
    cluster.await_file("up");
}

#[test]
fn a_login_host_stays_one() {
    let mut cluster = Cluster::start(1, 0);
    cluster.agent_mut("n1").stop();
    let agent = cluster.fairing("agent --metrics 127.0.0.1:0");
    agent.spawn().wait_for("its slots", |agent| agent.stderr().contains("slots=0").then_some(()));
}
