//! `fairing local`, and `fairing run` where no cluster is set up.

use std::path::Path;

use fairing_tests::harness::{Command, Sandbox, Signal, User, wait_until};

fn is_clean(sandbox: &Sandbox) -> bool {
    sandbox.processes().is_empty() && sandbox.root().join("tmp").read_dir().unwrap().next().is_none()
}

#[test]
fn run_needs_no_set_up() {
    assert!(!Path::new("/var/lib/fairing/private").exists(), "this would run on the machine's own cluster");
    let sandbox = Sandbox::default();
    let run = sandbox.fairing("run -N 2 -n 4").sh("fairing gather $FAIRING_HOST | xargs").run().exits(0);
    assert_eq!((&*run.stdout, &*run.stderr), (&*"n1 n1 n2 n2\n".repeat(4), ""));
    assert!(is_clean(&sandbox), "{:?}", sandbox.processes());
    sandbox.fairing("submit -- true").run().complains("no cluster is set up here");
}

#[test]
fn local_has_the_commands_status_and_removes_everything() {
    let sandbox = Sandbox::default();
    let script =
        "fairing submit -- sh -c 'touch up; await never'; await up; fairing hosts | grep -c up; exit 3";
    assert_eq!(sandbox.fairing("local --hosts 3 --slots 1").sh(script).run().exits(3).stdout, "1\n3\n");
    assert!(is_clean(&sandbox), "{:?}", sandbox.processes());
    sandbox.fairing("local -- nonesuch").run().exits(127).complains("cannot run nonesuch");
}

#[test]
fn local_does_not_wait_for_a_host_that_is_above_a_load_threshold() {
    let sandbox = Sandbox::default();
    std::fs::write(sandbox.path("site.toml"), "load_thresholds.memory_used = 1").unwrap();
    let script = "until fairing hosts | grep -q 'memory_used is above 1'; do :; done";
    sandbox.fairing("local --config site.toml").sh(script).ok();
}

#[test]
fn a_killed_local_takes_its_cluster_along() {
    let sandbox = Sandbox::default();
    let mut local = sandbox.fairing("local --hosts 2 -- fairing run -N 2").sh("echo up; await never").spawn();
    local.await_lines("up", 2);
    local.signal(Signal::SIGKILL);
    wait_until("everything to be gone", || is_clean(&sandbox));
}

#[test]
fn a_failed_first_join_sets_nothing_up() {
    let sandbox = Sandbox::default();
    // Root has no folder of its own, and would use the machine's.
    let user = User::from_name("nobody").unwrap().filter(|_| nix::unistd::geteuid().is_root());
    let fairing = |words| user.iter().fold(sandbox.fairing(words), Command::user);
    fairing("agent --metrics 127.0.0.1:0 --listen 127.0.0.1:0 --join nonesuch").run().fails();
    assert!(sandbox.path(".local/state/fairing/private").exists());
    fairing("jobs").run().complains("no cluster is set up here");
}
