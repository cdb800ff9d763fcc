//! Real MPI programs. Each check needs hosts `n1` to `n4` with two slots, and the caller's `mpi_turn`.

use std::fs;
use std::path::PathBuf;

use crate::harness::{Cluster, Command, Toolchain, source_path, wait_until};

pub const EIGHT_ON_FOUR: &str = "mpi ok size=8 nodes=4\n";

pub fn eight_ranks(cluster: &Cluster, toolchain: Toolchain, options: &str) -> Command {
    cluster.fairing(format!("run -N 4 -n 8 {options}")).arg(toolchain.build("mpi_check")).arg("8")
}

/// Must be the first step on its cluster.
pub fn fences_go_round_the_ring(cluster: &Cluster, toolchain: Toolchain) {
    assert_eq!(eight_ranks(cluster, toolchain, "").ok(), EIGHT_ON_FOUR);
    cluster.await_idle();
    let fences = cluster.agent("n1").metrics().fences("ring");
    assert!(fences > 0.0);
    for agent in cluster.agents() {
        let metrics = agent.metrics();
        assert_eq!((metrics.fences("ring"), metrics.fences("tree")), (fences, 0.0), "{}", agent.name());
        // In a ring of four, each peer sends three frames for each fence.
        assert!(metrics.get("fairing_fence_frames_sent_total") >= 3.0 * fences, "{metrics:?}");
    }
}

fn rank_2_of_4(cluster: &Cluster, toolchain: Toolchain, fault: &str) -> Command {
    cluster.fairing("run -N 4").arg(toolchain.build("mpi_fault")).words(format!("2 {fault}"))
}

pub fn a_failing_rank_ends_the_step(cluster: &Cluster, toolchain: Toolchain) {
    for (fault, status, message) in [
        ("abort", 7, "rank 2 on n3 called MPI_Abort with code 7"),
        ("crash", 137, "rank 2 on n3 was killed by signal 9 (SIGKILL)"),
        ("leave", 1, "rank 2 on n3 exited without calling MPI_Finalize"),
    ] {
        rank_2_of_4(cluster, toolchain, fault).run().exits(status).says(message);
        cluster.await_idle();
    }
}

pub fn spawning_fails_at_once(cluster: &Cluster, toolchain: Toolchain) {
    let output = rank_2_of_4(cluster, toolchain, "spawn").run().exits(9).stdout;
    assert!(output.contains("MPI_Comm_spawn failed"), "{output}");
    cluster.await_idle();
}

/// Runs the command from `fairing run`, and again from `fairing run` inside a submitted script.
fn both_ways(cluster: &Cluster, command: &str, check: impl Fn(String)) {
    check(cluster.fairing(format!("run -N 4 {command}")).ok());
    cluster.write("job.sh", format!("#!/bin/sh\nexec fairing run {command}\n"));
    let job = cluster.fairing("submit --wait -N 4 --output job.out --error job.err job.sh").run();
    assert_eq!(job.status, 0, "{job}{}", cluster.read("job.err"));
    check(cluster.read("job.out"));
    cluster.await_idle();
}

pub fn hpcc_passes(cluster: &Cluster) {
    fs::copy(source_path("programs/hpccinf.txt"), cluster.path("hpccinf.txt")).unwrap();
    both_ways(cluster, "hpcc", |_| {
        let report = cluster.read("hpccoutf.txt");
        let passed = ["Success=1", "CommWorldProcs=4"].iter().all(|line| report.lines().any(|l| l == *line));
        assert!(passed && !report.contains("FAILED"), "{report}");
        fs::remove_file(cluster.path("hpccoutf.txt")).unwrap();
    });
}

pub fn mpi4py_passes(cluster: &Cluster) {
    fs::copy(source_path("programs/mpi_hosts.py"), cluster.path("mpi_hosts.py")).unwrap();
    both_ways(cluster, "/usr/bin/python3 mpi_hosts.py", |output| assert_eq!(output, "n1 n2 n3 n4\n"));
}

/// The files in `/dev/shm` that the job's processes have mapped.
fn segments(cluster: &Cluster, job: u64) -> Vec<PathBuf> {
    let processes = cluster.processes().into_iter().filter(|process| process.job == Some(job));
    let maps: String = processes
        .filter_map(|process| fs::read_to_string(format!("/proc/{}/maps", process.pid)).ok())
        .collect();
    let paths = maps.lines().filter_map(|line| line.find("/dev/shm/").map(|at| PathBuf::from(&line[at..])));
    paths.filter(|path| path.exists()).collect()
}

/// Needs one host with four slots. Each launcher starts two ranks.
pub fn killed_ranks_leave_no_shared_memory(cluster: &Cluster, toolchain: Toolchain, launchers: [&str; 2]) {
    let start = |launcher: &str| {
        let submit = cluster.fairing(format!("submit -n 2 --output %j.out -- {launcher}"));
        let id = submit.arg(toolchain.build("mpi_fault")).words("0 stall").id();
        cluster.await_file(format!("{id}.out"));
        wait_until("the ranks", || cluster.read(format!("{id}.out")).contains("stalled"));
        let files = segments(cluster, id);
        assert!(!files.is_empty(), "{launcher}");
        (id, files)
    };
    let [first, second] = launchers.map(start);
    let kill = |id| {
        cluster.fairing(format!("signal KILL {id}")).ok();
        cluster.await_state(id, "failed");
    };
    kill(first.0);
    assert!(!first.1.iter().any(|path| path.exists()), "{first:?}");
    assert!(second.1.iter().all(|path| path.exists()), "{second:?} is still in use");
    kill(second.0);
    assert!(!second.1.iter().any(|path| path.exists()), "{second:?}");
    cluster.await_idle();
}

/// Needs a host with two slots. No other host is in the fence, so libpmix fails it by itself.
pub fn a_fence_without_a_rank_that_left_early_fails(cluster: &Cluster) {
    let run = cluster.fairing("run -N 1 -n 2").sh("\"$0\" early 1 && touch go");
    let run = run.arg(Toolchain::Pmix.build("pmix_probe")).run();
    run.fails().says("rank 0: PMIx_Fence: PARTIAL SUCCESS");
    cluster.await_idle();
}
