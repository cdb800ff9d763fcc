//! Jobs are cleared away with cgroups, and without.

use fairing_tests::harness::{Cluster, Signal, wait_until};
use fairing_tests::scenarios::leftovers;

fn check(tracking: &str, start: impl Fn(u32, u32) -> Cluster) {
    let start = |hosts, slots| {
        let cluster = start(hosts, slots);
        assert_eq!(cluster.hosts()[0].tracking.as_deref(), Some(tracking));
        cluster
    };
    leftovers::nothing_outlives_its_job(&mut start(2, 1));
    leftovers::clearing_one_job_spares_the_orphans_of_another(&start(1, 2));
    leftovers::a_dead_keepers_jobs_are_killed_and_lost(&start(1, 1));
    leftovers::a_stopped_keeper_does_not_break_the_lease(&mut start(1, 3));
}

#[test]
fn root_uses_cgroups() {
    check("cgroup", Cluster::start);
}

#[test]
fn an_agent_without_root_is_a_subreaper() {
    let nobody = crate::user("nobody");
    check("subreaper", |hosts, slots| Cluster::start_with(hosts, slots, |host| host.user(&nobody)));
}

/// Task 0 keeps the array on the host, so that the others pass their cgroups on. Every third leaves a daemon.
#[test]
fn each_task_of_an_array_has_a_cgroup_to_itself() {
    let cluster = Cluster::start(1, 3);
    let task = r#"
        [ "$FAIRING_TASK_ID" = 0 ] && { await last; exit; }
        mount=$(awk '$3 == "cgroup2" { print $2; exit }' /proc/mounts)
        members=$mount$(sed -n 's/^0:://p' /proc/self/cgroup)/cgroup.procs
        while read -r pid; do [ "$pid" = $$ ] || exit 9; done <"$members"
        [ $((FAIRING_TASK_ID % 3)) = 0 ] && setsid -f sleep 600
        [ "$FAIRING_TASK_ID" != 40 ] || touch last
    "#;
    cluster.fairing("submit --wait --array 0-40 --output /dev/null").sh(task).ok();
    assert_eq!(cluster.traces_of_jobs().iter().filter(|trace| !trace.contains("spool")).count(), 0);
    cluster.await_idle();
}

#[test]
fn a_dead_subreapers_jobs_are_found_without_their_environment() {
    let cluster = Cluster::start_with(1, 1, |host| host.user(&crate::user("nobody")));
    cluster.write("stay.sh", "echo $$ > $1.new; mv $1.new $1; while [ -e stay.sh ]; do sleep 0.05; done");
    let script = "(setsid sh stay.sh orphan &); exec sh stay.sh leader";
    let id = cluster.fairing("submit -- env -i /bin/sh -c").arg(script).id();
    let pids = ["leader", "orphan"].map(|name| {
        cluster.await_file(name);
        cluster.read(name)
    });
    let notes = || cluster.agent("n1").folder().join("private/leaders").read_dir().unwrap().count();
    wait_until("the keeper's note", || notes() == 1);
    cluster.agent("n1").keeper().signal(Signal::SIGKILL);
    cluster.await_state(id, "lost");
    for pid in pids {
        assert_eq!(std::fs::read(format!("/proc/{}/cmdline", pid.trim())).unwrap_or_default(), b"");
    }
    cluster.fairing("submit --wait -- true").ok();
    wait_until("the notes to be gone", || notes() == 0);
}
