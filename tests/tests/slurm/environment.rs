//! What a job finds in its environment.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fairing_tests::harness::Cluster;

use crate::output_of;

#[test]
fn a_job_and_an_array_task_have_slurms_variables() {
    let cluster = Cluster::start(2, 4);
    let values = |options, names: &str| {
        let names: Vec<String> = names.split(' ').map(|name| format!("${{SLURM_{name}-unset}}")).collect();
        output_of(&cluster, &format!("{options} --wrap 'echo {}'", names.join(" ")))
    };
    let layout = "JOB_ID JOB_NODELIST JOB_NUM_NODES NTASKS TASKS_PER_NODE JOB_CPUS_PER_NODE CPUS_ON_NODE CPUS_PER_TASK";
    assert_eq!(values("-N2 -n4 -c2", layout), "1 n[1-2] 2 4 2(x2) 4(x2) 4 2\n");
    assert_eq!(values("-w n2", layout), "2 n2 1 unset 1 1 1 unset\n");
    assert_eq!(values("-N2 --exclusive", layout), "3 n[1-2] 2 unset 4(x2) 4(x2) 4 unset\n");
    let array = "ARRAY_JOB_ID ARRAY_TASK_ID ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_STEP ARRAY_TASK_COUNT";
    assert_eq!(values("-a 1-3:2%1", array), "4 1 1 3 2 2\n4 3 1 3 2 2\n");
    assert_eq!(
        values("-J a -A b --mem=64", "JOB_NAME JOB_ACCOUNT MEM_PER_NODE MEM_PER_CPU"),
        "a b 64 unset\n"
    );
}

#[test]
fn exports_deliver_exact_values() {
    let cluster = Cluster::start(1, 1);
    for (list, expected) in [
        ("ALL", "a,b|why|"),
        ("ALL,A=1", "a,b|why|1"),
        ("X", "a,b||"),
        ("\"Y,A='1,2'\"", "|why|1,2"),
        ("NONE", "||"),
    ] {
        let line = format!(
            "X=a,b Y=why sbatch -QW -o out --export={list} --wrap 'srun echo \"$X|$Y|$A\"' && cat out"
        );
        assert_eq!(cluster.shell(line).ok().trim_end(), expected, "{list}");
    }
}

#[test]
fn a_job_can_begin_with_its_users_login_files() {
    let cluster = Cluster::start(1, 1);
    cluster.write(".profile", "export FROM_LOGIN=yes");
    assert_eq!(output_of(&cluster, "--get-user-env=L --wrap 'echo $FROM_LOGIN'").lines().last(), Some("yes"));
}

#[test]
fn functions_newlines_and_stray_bytes_arrive_unchanged() {
    let (cluster, value) = (Cluster::start(1, 1), b"one\ntwo \xff\xfe,\r\n");
    cluster.write("job.sh", "#!/bin/bash\ngreet script; srun bash -c 'greet step'\n");
    let line = "greet() {\n echo hello \"$1\"\n printf %s \"$ODD\"\n}; export -f greet; sbatch -QW -o out job.sh; cat out";
    let job = cluster.shell(line).env("ODD", OsStr::from_bytes(value)).run().exits(0);
    assert_eq!(job.bytes, [&b"hello script\n"[..], value, b"hello step\n", value].concat());
}

#[test]
fn a_job_from_a_job_sees_nothing_of_its_parent() {
    let cluster = Cluster::start(1, 3);
    cluster.write(
        "child.sh",
        "#!/bin/sh\nsrun env | grep -E '^SLURM_(MEM|ARRAY|CPUS_PER|JOB_NAME|NTASKS_PER)' | sort\n",
    );
    for launcher in ["", "srun --ntasks-per-node=1"] {
        let parent =
            format!("-a 1 -c2 --mem-per-cpu=64 --wrap '{launcher} sbatch -QW -o child --mem=100 child.sh'");
        assert_eq!(output_of(&cluster, &parent), "");
        assert_eq!(cluster.read("child"), "SLURM_JOB_NAME=child.sh\nSLURM_MEM_PER_NODE=100\n");
    }
    assert_eq!(output_of(&cluster, "--wrap 'fairing submit --wait --output native -- env >/dev/null'"), "");
    assert!(!cluster.read("native").contains("SLURM"), "{}", cluster.read("native"));
}
