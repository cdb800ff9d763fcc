//! `kill -9` of the manager, an agent and a keeper, in turn, under running jobs.

use fairing_tests::harness::Toolchain::{Mpich, OpenMpi};
use fairing_tests::harness::{Cluster, Host, Running, Signal, Toolchain, mpi_turn, wait_until};

#[test]
fn batch_jobs_outlive_the_manager_and_their_agent_and_not_their_keeper() {
    let mut cluster = Cluster::of([Host::new("n1", 0), Host::new("n2", 6)]);
    let submit = |name: &str, options: &str, status: u8| {
        let script = format!("echo run >> {name}.ran; await {name}.go; touch {name}.done; exit {status}");
        let id = cluster.fairing(format!("submit {options}")).sh(script).id();
        cluster.await_file(format!("{name}.ran"));
        id
    };
    let [without_manager, without_agent, after_both, lost, rerun] =
        [("a", "", 11), ("b", "", 12), ("c", "", 0), ("d", "", 14), ("e", "--rerun", 15)]
            .map(|(name, options, status)| submit(name, options, status));
    let ending = |cluster: &Cluster, id, state| {
        let job = cluster.await_state(id, state);
        (job.exit_code, job.attempt)
    };

    for (victim, name, id, status) in [("n1", "a", without_manager, 11), ("n2", "b", without_agent, 12)] {
        cluster.agent_mut(victim).kill();
        cluster.touch(format!("{name}.go"));
        cluster.await_file(format!("{name}.done"));
        cluster.restart(victim);
        assert_eq!(ending(&cluster, id, "failed"), (Some(status), 1));
    }
    cluster.touch("c.go");
    assert_eq!(ending(&cluster, after_both, "completed"), (Some(0), 1));

    cluster.agent("n2").keeper().signal(Signal::SIGKILL);
    cluster.await_state(lost, "lost").assert_reason("n2");
    cluster.fairing(format!("wait {lost}")).run().exits(1);
    cluster.touch("e.go");
    assert_eq!(ending(&cluster, rerun, "failed"), (Some(15), 2));
    let runs = ["a", "b", "c", "d", "e"].map(|name| cluster.read(format!("{name}.ran")).lines().count());
    assert_eq!(runs, [1, 1, 1, 1, 2]);
    cluster.await_idle();
}

/// Rank 2 of 3 waits for the file `go`, and the others for it. A script adds 17 to the step's status.
fn stalled_mpi_job(cluster: &Cluster, toolchain: Toolchain, is_script: bool) -> Running {
    let program = format!("{} 2 stall", toolchain.build("mpi_fault").display());
    if !is_script {
        let mut run = cluster.fairing(format!("run -N 3 {program}")).spawn();
        run.await_lines("stalled", 1);
        return run;
    }
    let script = format!("fairing run {program}; exit $(($? + 17))");
    let submit = cluster.fairing("submit --wait -N 3 --output out").sh(script).spawn();
    cluster.await_file("out");
    wait_until("the ranks to stall", || cluster.read("out").contains("stalled"));
    submit
}

fn survives_the_manager_and_an_agent(toolchain: Toolchain, is_script: bool, status: i32) {
    let (_turn, mut cluster) = (mpi_turn(), Cluster::start(3, 1));
    let client = stalled_mpi_job(&cluster, toolchain, is_script);
    for victim in ["n1", "n2"] {
        cluster.restart(victim);
        cluster.await_up();
    }
    // The last barrier is passed while a host has no agent.
    cluster.agent_mut("n3").kill();
    cluster.touch("go");
    cluster.restart("n3");
    client.finish().exits(status);
    let job = cluster.job(1);
    assert_eq!((job.exit_code, job.attempt), (Some(status), 1), "{job:?}");
    cluster.await_idle();
}

#[test]
fn an_mpi_job_in_the_foreground_outlives_the_manager_and_its_agents() {
    survives_the_manager_and_an_agent(OpenMpi, false, 0);
}

#[test]
fn an_mpi_job_in_a_script_outlives_the_manager_and_its_agents() {
    survives_the_manager_and_an_agent(Mpich, true, 17);
}

#[test]
fn an_mpi_job_is_lost_with_any_of_its_keepers() {
    let _turn = mpi_turn();
    for (is_script, victim) in [(false, "n2"), (true, "n2"), (true, "n1")] {
        let cluster = Cluster::start(3, 1);
        let client = stalled_mpi_job(&cluster, OpenMpi, is_script);
        cluster.agent(victim).keeper().signal(Signal::SIGKILL);
        client.finish().fails().says(victim);
        let job = cluster.await_state(1, "lost");
        job.assert_reason(victim);
        assert_eq!(job.attempt, 1);
        cluster.await_idle();
        cluster.fairing("run -N 3 fairing barrier").ok();
    }
}
