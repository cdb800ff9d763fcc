//! Grid Engine's commands. The group `gridengine_peers` compares their output with the originals'.

mod environment;
mod exits;
mod interactive;
mod listings;
mod nextflow;
mod requests;
mod scripts;
mod steering;

use fairing_tests::harness::Cluster;

/// Runs `qsub` with this line, and returns what the job wrote to either stream.
#[track_caller]
fn output_of(cluster: &Cluster, line: &str) -> String {
    let job = cluster.shell(format!("rm -f out; qsub -sync y -j y -o \"$PWD/out\" {line}")).run();
    assert_eq!(job.status, 0, "{job}{:?}", std::fs::read_to_string(cluster.path("out")));
    cluster.read("out")
}

/// The value of a line of `qstat -j` or `qacct -j`.
#[track_caller]
fn field(listing: &str, name: &str) -> String {
    let value = listing.lines().find_map(|line| line.strip_prefix(name));
    value.unwrap_or_else(|| panic!("no {name} in {listing}")).trim().into()
}
