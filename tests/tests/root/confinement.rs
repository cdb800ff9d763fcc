//! Each means of enforcing limits. The `limits` group uses whichever its user has.

use std::collections::BTreeSet;

use fairing_tests::harness::Toolchain::{Mpich, OpenMpi};
use fairing_tests::harness::{Cluster, Host, mpi_turn, wait_until};
use fairing_tests::scenarios::limits;

use crate::user;

fn check(memory: &[&str], adjust: impl Fn(Host) -> Host) {
    let start = || Cluster::start_with(2, 2, |host| adjust(host).config("host_timeout = '6s'"));
    let cluster = start();
    assert!(memory.contains(&cluster.hosts()[0].memory_limits.as_deref().unwrap()));
    limits::a_job_that_passes_its_memory_limit_is_told_so(&cluster);
    limits::usage_is_counted_while_a_job_runs_and_at_its_end(&start());
    limits::suspending_stops_every_process_of_a_job(&cluster);
    limits::a_signal_reaches_each_process_once(&cluster);
    limits::each_attempt_has_a_temporary_folder_that_goes_with_it(&start());
    limits::a_keeper_that_dies_while_its_agent_is_down_takes_its_jobs_along(&mut start());
}

#[test]
fn root_limits_jobs_with_cgroups() {
    check(&["cgroup1", "cgroup2"], |host| host);
}

#[test]
fn an_agent_without_root_samples() {
    check(&["sampling"], |host| host.user(&user("nobody")));
}

#[test]
fn a_job_gets_no_more_cpu_time_than_its_slots() {
    // With more slots than processors, no job is bound.
    let cluster = Cluster::start(1, 1000);
    assert!(cluster.hosts()[0].cpu_limits.as_ref().unwrap().starts_with("cgroup"));
    let spin = "for _ in $(seq 16); do timeout 2 sh -c 'while :; do :; done' & done; wait";
    let job = cluster.await_state(cluster.fairing("submit").sh(spin).id(), "completed");
    assert!(job.cpu_time < 1.05 * (job.ended.unwrap() - job.started.unwrap() + 0.2), "{job:?}");

    let joined =
        "until grep -Eq '[:,]cpu[:,].*/job-' /proc/self/cgroup || ! grep -Eq '[:,]cpu[:,]' /proc/self/cgroup
        do sleep 0.05; done";
    cluster.fairing("submit --wait --array 1-2").sh(joined).ok();
    cluster.await_idle();
}

const ALLOWED: &str = "sed -n 's/^Cpus_allowed_list:\t//p' /proc/self/status";

#[test]
fn jobs_and_ranks_have_cores_of_their_own() {
    let (_turn, cluster) = (mpi_turn(), Cluster::of([Host::new("n1", 2).alone()]));
    assert_eq!(cluster.hosts()[0].binding, Some(true), "this test needs two processors");
    let masks = |text: String| text.lines().map(String::from).collect::<BTreeSet<_>>();
    let cores = masks(cluster.fairing("run -n 2").sh(ALLOWED).ok());
    assert_eq!(cores.len(), 2);

    let together = format!("{ALLOWED} >>$1; until [ $(wc -l <$1) = 2 ]; do sleep 0.05; done");
    cluster.write("together.sh", together);
    cluster.fairing("submit --wait --array 1-2 -- sh together.sh jobs").ok();
    let steps = "for _ in 1 2; do fairing run -n 1 sh together.sh steps & done; wait";
    cluster.fairing("submit --wait -n 2").sh(steps).ok();
    assert_eq!([masks(cluster.read("jobs")), masks(cluster.read("steps"))], [cores.clone(), cores.clone()]);

    // Left to itself, Open MPI would move a lone rank to the first core.
    let first =
        cluster.fairing("submit").sh(format!("{ALLOWED} >first.new; mv first.new first; await go")).id();
    cluster.await_file("first");
    let program = format!("import os; from mpi4py import MPI; os.system(r'''{ALLOWED} ''')");
    let second = cluster.fairing("run /usr/bin/python3 -c").arg(program).ok();
    assert_eq!(masks(cluster.read("first") + &second), cores);
    cluster.touch("go");
    cluster.await_state(first, "completed");
    for toolchain in [OpenMpi, Mpich] {
        assert_eq!(
            cluster.fairing("run -n 2").arg(toolchain.build("mpi_check")).arg("2").ok(),
            "mpi ok size=2 nodes=1\n"
        );
    }
}

#[test]
fn nothing_is_bound_where_that_could_crowd_a_core() {
    let everywhere = fairing_tests::harness::Command::new("sh").arg("-c").arg(ALLOWED).ok();
    for cluster in [
        Cluster::start(2, 1),
        Cluster::of([Host::new("n1", 1000).alone()]),
        Cluster::of([Host::new("n1", 1).alone().config("bind = false")]),
    ] {
        assert_eq!(cluster.fairing("run").sh(ALLOWED).ok(), everywhere);
        wait_until("the hosts to say so", || cluster.hosts().iter().all(|host| host.binding == Some(false)));
    }
}

/// A version 1 freezer below this process's own. What is frozen in it outlasts KILL.
struct Freezer<'a>(&'a Cluster);

impl Freezer<'_> {
    fn run(&self, script: &str) {
        let name = self.0.root().file_name().unwrap().display();
        let enter = "mkdir -p freezer; mount -t cgroup -o freezer none freezer
            cd freezer$(sed -n 's/^[0-9]*:freezer://p' /proc/self/cgroup)";
        self.0.command("unshare").words("-m sh -ec").arg(format!("{enter}; own={name}; {script}")).ok();
    }
}

impl Drop for Freezer<'_> {
    fn drop(&mut self) {
        self.run(
            "echo THAWED >$own/freezer.state
            until rmdir $own; do for pid in $(cat $own/cgroup.procs); do echo $pid >cgroup.procs || :; done; done",
        );
    }
}

/// Field fault 16.
#[test]
fn a_process_that_outlasts_kill_keeps_its_slot_until_it_dies() {
    for owner in ["root", "nobody"] {
        let cluster = Cluster::start_with(1, 2, |host| host.user(&user(owner)).config("kill_grace = '0s'"));
        let id = cluster.fairing("submit").sh("setsid sleep 987 & await never").id();
        wait_until("the job", || limits::states(&cluster, id, "987") == "S");
        let stuck =
            cluster.processes().into_iter().find(|process| process.arguments == ["sleep", "987"]).unwrap();
        let freezer = Freezer(&cluster);
        freezer.run(&format!(
            "mkdir $own; echo {} >$own/cgroup.procs; echo FROZEN >$own/freezer.state
            until grep -q FROZEN $own/freezer.state; do :; done",
            stuck.pid
        ));
        cluster.fairing(format!("cancel {id}")).ok();
        let waiting = cluster.fairing("submit -n 2 --hold -- true").id();
        // Other jobs come and go meanwhile, for longer than any patience of the keeper's.
        cluster.await_state(cluster.fairing("submit --time 3s -- await never").id(), "timeout");
        cluster.fairing(format!("release {waiting}")).ok();
        assert_eq!((cluster.hosts()[0].used, cluster.job(id).ended), (1, None));
        assert_eq!(cluster.job(waiting).state, "pending");
        drop(freezer);
        cluster.await_state(waiting, "completed");
        cluster.await_state(id, "cancelled");
        cluster.await_idle();
    }
}
