//! The packaged unit under this machine's systemd, in an emulated machine that has only version 2 cgroups.

use fairing_tests::harness::{Sandbox, source_path};

#[test]
fn the_service_limits_jobs_and_its_restart_stops_none() {
    let sandbox = Sandbox::default();
    let boot = sandbox.command("bash").arg(source_path("tests/deploy/boot.sh"));
    let mut machine =
        boot.arg(source_path("tests/deploy/service.sh")).arg(env!("CARGO_TARGET_TMPDIR")).spawn();
    // Emulation is slow, so each line has its own time to come.
    let expected = [
        "booted",
        "limits: cgroup2 cgroup2",
        "job 1: 67108864 105000 100000",
        "after restarts: running 67108864 105000 100000",
        "job 2: out_of_memory",
        "job 1: completed",
        "after the keeper's death: lost, cgroup2 cgroup2",
        "nothing is left",
    ];
    expected.iter().for_each(|line| machine.await_lines(line, 1));
    assert_eq!(machine.finish().ok().lines().collect::<Vec<_>>(), expected);
}
