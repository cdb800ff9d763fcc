//! Workflow tools from PyPI, unmodified, on two hosts through Grid Engine's commands.
#![cfg(feature = "clients")]

use fairing_tests::harness::{Command, Sandbox, client_program, source_path};

/// What became of each job, once all have ended.
const STATES: &str = "while [ -n \"$(qstat)\" ]; do sleep 0.1; done; \
                      fairing jobs --all --json | python3 -c 'import json, sys; print(*(job[\"state\"] for job in json.load(sys.stdin)))'";

/// The script finds the tools on its `PATH`, and this folder's files in `$0`.
fn on_two_hosts(sandbox: &Sandbox, script: &str) -> Command {
    let script = format!("set -e; PATH=$1:$PATH\n{script}\n{STATES}");
    let local = sandbox.fairing("local --hosts 2 --slots 2 -- bash -c").arg(script);
    local.arg(source_path("clients")).arg(client_program("python").parent().unwrap())
}

#[test]
fn dask_computes_on_both_hosts_and_deletes_its_workers() {
    let output = on_two_hosts(&Sandbox::default(), "python \"$0/gridengine_dask.py\"").ok();
    assert_eq!(output, "n1 n2\n328350\nZeroDivisionError\ncancelled cancelled\n");
}

#[test]
fn parsl_runs_apps_in_a_pilot_job_and_deletes_it() {
    let output = on_two_hosts(&Sandbox::default(), "python \"$0/gridengine_parsl.py\"").ok();
    assert_eq!(output, "328350\n3\ncancelled failed\n");
}

const SNAKEMAKE: &str = "snakemake --snakefile \"$0/gridengine.smk\" --jobs 2 --cores 2 --executor cluster-generic \
    --seconds-between-status-checks 1 --cluster-generic-cancel-cmd qdel \
    --cluster-generic-submit-cmd 'qsub -terse -V -cwd -j y -o logs/ -pe smp {threads} -l h_rt=600'";
const POLLING: &str = "--cluster-generic-status-cmd \"$0/gridengine_status.sh\"";

#[test]
fn snakemake_finishes_a_workflow_on_both_hosts() {
    let output = on_two_hosts(&Sandbox::default(), &format!("{SNAKEMAKE} {POLLING}; sort joined")).ok();
    assert_eq!(output, "n1 2\nn2 2\ncompleted completed completed\n");
}

#[test]
fn snakemake_notices_a_failure() {
    let script = format!("{SNAKEMAKE} {POLLING} -- failing || echo $?");
    let snakemake = on_two_hosts(&Sandbox::default(), &script).run().says("Error in rule failing");
    assert_eq!(snakemake.ok(), "1\nfailed\n");
}

/// Without polling, since Snakemake forgets to cancel a job whose status command is running.
#[test]
fn an_interrupted_snakemake_deletes_its_job() {
    // With job control, a command in the background does not ignore INT.
    let script = format!("set -m; {SNAKEMAKE} -- endless & await endless.up; kill -INT $!; wait $! || true");
    let output = on_two_hosts(&Sandbox::default(), &script).ok();
    assert!(output.ends_with(" has registered the job 1 for deletion\ncancelled\n"), "{output}");
}
