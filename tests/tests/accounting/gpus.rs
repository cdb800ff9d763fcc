//! Finding GPUs, with `programs/nvml.c` in place of NVIDIA's library, and handing them out.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use fairing_tests::harness::{Cluster, Command, Host, Sandbox, Toolchain};

const SHOW: &str = "echo ${CUDA_VISIBLE_DEVICES-unset}";

fn library_path() -> PathBuf {
    let library = Toolchain::Library.build("nvml");
    let link = library.with_file_name("libnvidia-ml.so.1");
    assert!(symlink("nvml", &link).is_ok() || link.exists());
    library.parent().unwrap().into()
}

fn with_nvml(host: Host, devices: &str) -> Host {
    host.env("LD_LIBRARY_PATH", library_path()).env("FAKE_NVML", devices)
}

fn uuids(numbers: &str) -> String {
    let uuid = |number| format!("GPU-{number}0000000-1111-2222-3333-444444444444");
    numbers.chars().map(uuid).collect::<Vec<_>>().join(",")
}

/// What a step sees, whose submitter sees something else.
fn seen(run: Command) -> String {
    run.env("CUDA_VISIBLE_DEVICES", "mine").sh(SHOW).ok().trim_end().into()
}

fn offered(cluster: &Cluster) -> Vec<u64> {
    let hosts: Vec<serde_json::Value> = cluster.fairing("hosts").json();
    hosts.iter().map(|host| host["gpus"].as_u64().unwrap()).collect()
}

/// On a host with these four devices.
fn jobs_get_disjoint_devices_that_all_their_ranks_see(mut cluster: Cluster, devices: &str) {
    let submit = |cluster: &Cluster, name: &str| {
        let script = format!("{SHOW} >{name}; fairing run -n 2 sh -c '{SHOW}' >>{name}; touch {name}.ready");
        cluster.fairing("submit -o /dev/null -n 2 --gpus 2").sh(format!("{script}; await {name}.go")).id()
    };
    let devices_of = |cluster: &Cluster, name: &str| {
        cluster.await_file(format!("{name}.ready"));
        let said = cluster.read(name);
        let lines: Vec<&str> = said.lines().collect();
        assert_eq!(lines, [lines[0]; 3], "the script and both ranks see the same");
        lines[0].split(',').map(String::from).collect::<BTreeSet<_>>()
    };
    let jobs = ["a", "b", "c"].map(|name| submit(&cluster, name));
    let [a, b] = ["a", "b"].map(|name| devices_of(&cluster, name));
    assert_eq!((a.len(), b.len(), &a | &b), (2, 2, devices.split(',').map(String::from).collect()));
    assert_eq!(seen(cluster.fairing("run")), "");

    cluster.restart("n1");
    cluster.await_why(jobs[2], "2 free GPUs");
    cluster.touch("b.go");
    assert_eq!(devices_of(&cluster, "c"), b);
    ["a.go", "c.go"].iter().for_each(|name| cluster.touch(name));
    cluster.await_idle();
}

#[test]
fn found_devices_are_shared_out() {
    let cluster = Cluster::start_with(1, 8, |host| with_nvml(host, "0123"));
    jobs_get_disjoint_devices_that_all_their_ranks_see(cluster, &uuids("0123"));
}

#[test]
fn declared_devices_are_shared_out() {
    let cluster = Cluster::start_with(1, 8, |host| with_nvml(host, "crash").config("gpus = 4"));
    let order = cluster.fairing("run --gpus 1").env("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    assert_eq!(order.sh("echo $CUDA_DEVICE_ORDER").ok(), "FASTEST_FIRST\n");
    jobs_get_disjoint_devices_that_all_their_ranks_see(cluster, "0,1,2,3");
}

#[test]
fn a_host_offers_only_devices_that_work_and_that_its_agent_may_see() {
    let host = |name, devices| with_nvml(Host::new(name, 1), devices);
    let cluster = Cluster::of([
        host("n1", "0x2"),
        host("n2", "012").env("CUDA_VISIBLE_DEVICES", "GPU-2,GPU-0,GPU-7,GPU-1"),
        host("n3", "012").env("CUDA_VISIBLE_DEVICES", "2"),
        host("n4", "no-driver"),
        host("n5", "mismatch"),
        host("n6", "crash"),
        host("n7", "012").config("gpus = 0"),
    ]);
    let counts = offered(&cluster);
    assert_eq!(counts, [2, 2, 1, 0, 0, 0, 0]);
    let on =
        |number: usize| seen(cluster.fairing(format!("run --host n{number} --gpus {}", counts[number - 1])));
    assert_eq!([1, 2, 3, 4, 5, 6, 7].map(on), [&uuids("02"), &uuids("20"), "2", "mine", "", "", ""]);
    for (host, warning) in [("n1", "GPU 1 is left out"), ("n5", "error 18"), ("n6", "offers no GPUs")] {
        assert!(cluster.agent(host).log().contains(warning), "{host} should say {warning:?}");
    }
}

#[test]
fn the_hosts_of_a_private_cluster_share_the_machines_devices() {
    let sandbox = Sandbox::default();
    let fairing =
        |words| sandbox.fairing(words).env("LD_LIBRARY_PATH", library_path()).env("FAKE_NVML", "0123");
    let both = fairing("local --hosts 2 -- fairing run -N 2 --gpus 2").sh(SHOW).run().exits(0);
    assert_eq!(both.sorted_lines(), [uuids("01"), uuids("23")]);
    assert_eq!(fairing("run --gpus 3").sh(SHOW).ok().trim_end(), uuids("012"));
    fairing("run --gpus 5 true").run().complains("5 GPUs");
}
