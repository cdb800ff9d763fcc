//! When a job ends, nothing of it remains.

use crate::harness::{Cluster, Signal, wait_until};

/// Leaves a process that has lost its parent, left its session, and ignores TERM.
const ESCAPE: &str = "(setsid sh -c 'trap \"\" TERM; exec sleep 987' >/dev/null 2>&1 &)";

#[track_caller]
fn await_escapes(cluster: &Cluster, count: usize) {
    wait_until(format!("{count} escaped processes"), || {
        cluster.processes().iter().filter(|process| process.arguments == ["sleep", "987"]).count() == count
    });
}

/// Needs hosts `n1` and `n2`, each with a slot.
pub fn nothing_outlives_its_job(cluster: &mut Cluster) {
    // A job's end is announced only after the clean-up, so there is nothing to wait for.
    let assert_clean = |cluster: &Cluster| {
        let left: Vec<_> = cluster.processes().into_iter().filter(|process| process.job.is_some()).collect();
        assert!(left.is_empty(), "{left:?}");
        cluster.await_idle();
    };

    let id = cluster.fairing("submit").sh(format!("{ESCAPE}; await exit")).id();
    await_escapes(cluster, 1);
    cluster.touch("exit");
    cluster.fairing(format!("wait {id}")).ok();
    assert_clean(cluster);

    let step = cluster.fairing("run -N 2").sh(format!("{ESCAPE}; await leave")).spawn();
    await_escapes(cluster, 2);
    cluster.touch("leave");
    step.finish().ok();
    assert_clean(cluster);

    cluster.write("escape.sh", format!("{ESCAPE}; await never"));
    let id = cluster.fairing("submit -N 2").sh(format!("{ESCAPE}; fairing run sh escape.sh")).id();
    await_escapes(cluster, 3);
    cluster.restart("n1");
    cluster.restart("n2");
    cluster.fairing(format!("cancel {id}")).ok();
    cluster.await_state(id, "cancelled");
    assert_clean(cluster);

    let id = cluster.fairing("submit --time 1s").sh(format!("{ESCAPE}; await never")).id();
    cluster.await_state(id, "timeout");
    assert_clean(cluster);
}

/// Needs two slots on its only host.
pub fn clearing_one_job_spares_the_orphans_of_another(cluster: &Cluster) {
    let staying = cluster.fairing("submit").sh(format!("{ESCAPE}; await never")).id();
    await_escapes(cluster, 1);
    let leaving = cluster.fairing("submit").sh(format!("{ESCAPE}; await exit")).id();
    await_escapes(cluster, 2);
    cluster.touch("exit");
    cluster.fairing(format!("wait {leaving}")).ok();
    let escaped = cluster.processes().into_iter().filter(|process| process.arguments == ["sleep", "987"]);
    assert_eq!(escaped.map(|process| process.job).collect::<Vec<_>>(), [Some(staying)]);
}

/// Needs one host, `n1`.
pub fn a_dead_keepers_jobs_are_killed_and_lost(cluster: &Cluster) {
    let id = cluster.fairing("submit").sh(format!("{ESCAPE}; await never")).id();
    await_escapes(cluster, 1);
    cluster.agent("n1").keeper().signal(Signal::SIGKILL);
    cluster.await_state(id, "lost").assert_reason("n1");
    cluster.await_idle();
    cluster.fairing("submit --wait -- true").ok();
}

/// Needs a host with three slots.
pub fn a_stopped_keeper_does_not_break_the_lease(cluster: &mut Cluster) {
    cluster.reconfigure("host_timeout = '3s'\nrerun_timeout = '3s'").ok();
    // The keeper would keep its long lease until the next report.
    cluster.restart("n1");
    let script = "trap '' TERM; (setsid await go &); echo began; touch up; await go";
    let once = cluster.fairing("submit -- await go").id();
    cluster.await_state(once, "running");
    let rerun = cluster.fairing("submit --rerun --output out").sh(script).id();
    cluster.await_file("up");
    // Its answer to a later launch shows that the keeper has got past this one.
    cluster.fairing("submit --wait -- true").ok();
    let is_running =
        |cluster: &Cluster, id| cluster.processes().iter().any(|process| process.job == Some(id));
    let keeper = cluster.agent("n1").keeper();
    keeper.signal(Signal::SIGSTOP);
    cluster.agent_mut("n1").kill();
    wait_until("the lease to run out", || !is_running(cluster, rerun));
    assert!(is_running(cluster, once));
    keeper.signal(Signal::SIGCONT);
    cluster.touch("go");
    cluster.restart("n1");
    assert_eq!([rerun, once].map(|id| cluster.await_state(id, "completed").attempt), [2, 1]);
    assert_eq!(cluster.read("out").matches("began").count(), 2);
    cluster.await_idle();
}
