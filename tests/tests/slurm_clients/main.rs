//! Workflow tools from PyPI, unchanged, on Slurm's commands.
#![cfg(feature = "clients")]

use fairing_tests::harness::{Command, Sandbox, client_program, source_path};

/// The line runs beside a private cluster, and `$0` is the folder of the tools' scripts.
fn beside_cluster(sandbox: &Sandbox, line: &str) -> Command {
    let line = format!("PATH={}:$PATH\n{line}", client_program("python").parent().unwrap().display());
    sandbox.fairing("local --hosts 2 --slots 2 -- bash -ec").arg(line).arg(source_path("clients/slurm"))
}

/// Gives what the script prints, and then how each job has ended.
fn python(script: &str) -> String {
    let states =
        "until [ -z \"$(squeue -h)\" ]; do sleep 0.1; done; sacct -nXP -o State | cut -d' ' -f1 | xargs";
    let line = format!("python \"$0/{script}\"; {states}");
    beside_cluster(&Sandbox::default(), &line).env("PYTHONDONTWRITEBYTECODE", "1").ok()
}

#[test]
fn submitit() {
    assert_eq!(
        python("with_submitit.py"),
        "slurm\n[4.0, 9.0] True\n2 [(0, 'n1'), (1, 'n2')]\nTrue\nCOMPLETED COMPLETED FAILED COMPLETED CANCELLED COMPLETED\n"
    );
}

#[test]
fn dask() {
    let output = python("with_dask.py");
    assert!(
        output.starts_with("['n1', 'n2']\n285\nZeroDivisionError\n") && output.contains("CANCELLED"),
        "{output}"
    );
}

#[test]
fn parsl() {
    assert_eq!(python("with_parsl.py"), "(4, 'n[1-2]') ZeroDivisionError\nFAILED\nCANCELLED FAILED\n");
}

const SNAKEMAKE: &str = "snakemake --snakefile \"$0/Snakefile\" --executor slurm --jobs 4";
const EAGERLY: &str = "--slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1";

#[test]
fn snakemake_finishes_what_it_can_and_reports_a_failure() {
    let sandbox = Sandbox::default();
    let run = beside_cluster(&sandbox, &format!("{SNAKEMAKE} {EAGERLY} --keep-going total failing")).run();
    run.exits(1).says("SLURM status is: 'FAILED'");
    assert_eq!(sandbox.read("total"), "4 2\n9 2\n");
}

/// Snakemake forgets to cancel the jobs that it is polling, so it gets its usual 40 s before the first poll.
/// It sleeps those out before it exits, and is not waited for.
#[test]
fn snakemake_cancels_its_jobs_when_it_is_interrupted() {
    let line = format!(
        "set -m; {SNAKEMAKE} endless & await started; kill -INT $!
         until [ -z \"$(squeue -h)\" ]; do sleep 0.1; done; squeue -h -t all -o %T"
    );
    assert_eq!(beside_cluster(&Sandbox::default(), &line).ok(), "CANCELLED\n");
}
