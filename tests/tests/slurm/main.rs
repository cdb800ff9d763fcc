//! Slurm's commands, as scripts and workflow tools use them.

mod cluster;
mod environment;
mod gpus;
mod launchers;
mod listings;
mod replays;
mod requests;
mod scripts;
mod steering;
mod steps;

use fairing_tests::harness::{Cluster, wait_until};

/// Runs a batch job to its successful end, and gives its output.
#[track_caller]
fn output_of(cluster: &Cluster, options: &str) -> String {
    let job = cluster
        .shell(format!("rm -f out; sbatch -Q --wait -o out {options}; status=$?; cat out; exit $status"));
    job.ok()
}

/// Waits until the line prints the text.
#[track_caller]
fn await_output(cluster: &Cluster, line: &str, text: &str) {
    wait_until(format!("`{line}` to print {text:?}"), || cluster.shell(line).ok() == text);
}
