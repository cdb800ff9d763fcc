//! Which rank runs where.

use fairing_tests::harness::{Cluster, Host};

const WHERE: &str = "echo $FAIRING_RANK/$FAIRING_SIZE $FAIRING_HOST.$FAIRING_LOCAL_RANK";

#[test]
fn ranks_are_spread_in_blocks_or_packed() {
    let manager = Host::new("n1", 3).config("admin_hosts = ['login']");
    let cluster = Cluster::of([manager, Host::new("n2", 3), Host::new("login", 0)]);
    let run = |options| cluster.fairing_on("login", format!("run {options}")).sh(WHERE).run().exits(0);
    assert_eq!(run("-N 2 -n 4").sorted_lines(), ["0/4 n1.0", "1/4 n1.1", "2/4 n2.0", "3/4 n2.1"]);
    assert_eq!(run("-N 2 -n 3").sorted_lines(), ["0/3 n1.0", "1/3 n1.1", "2/3 n2.0"]);
    assert_eq!(run("-n 3").sorted_lines(), ["0/3 n1.0", "1/3 n1.1", "2/3 n1.2"]);
    assert_eq!(run("-n 2 -c 2").sorted_lines(), ["0/2 n1.0", "1/2 n2.0"]);
    assert!(cluster.jobs().iter().all(|job| job.state == "completed"));
    cluster.await_idle();
}

#[test]
fn inside_a_job_a_step_runs_on_the_jobs_hosts() {
    let cluster = Cluster::start(3, 2);
    cluster.write("where.sh", WHERE);
    let script = "fairing run sh where.sh | sort; fairing run -N 2 sh where.sh | sort; fairing run -N 3 true";
    cluster.fairing("submit --wait -N 2 -n 4 --output out --error err").sh(script).run().exits(1);
    assert_eq!(cluster.read("out"), "0/4 n1.0\n1/4 n1.1\n2/4 n2.0\n3/4 n2.1\n0/2 n1.0\n1/2 n2.0\n");
    assert!(cluster.read("err").contains("it needs 3 hosts"));
    assert_eq!(cluster.jobs().len(), 1);
    cluster.await_idle();
}

#[test]
fn a_step_refuses_the_options_of_a_whole_job() {
    let cluster = Cluster::start(1, 1);
    let options = ["--queue", "--project", "--priority", "--name", "--feature", "--resource"];
    let script = options.map(|option| format!("fairing run {option} 1 touch ran")).join(" || ");
    cluster.fairing("submit --wait --output out").sh(&script).run().exits(1);
    let said = cluster.read("out");
    assert!(options.iter().all(|option| said.contains(&format!("{option} is for whole jobs"))), "{said}");
}

#[test]
fn a_run_that_must_wait_says_so() {
    let cluster = Cluster::start(1, 1);
    cluster.fairing("submit -- await go").id();
    let mut run = cluster.fairing("run echo done").spawn();
    run.wait_for("a notice", |run| run.stderr().contains("job 2 is waiting to start").then_some(()));
    cluster.touch("go");
    assert_eq!(run.finish().ok(), "done\n");
}

/// An agent passes a launch on to at most 16 others.
#[test]
fn a_step_that_is_wider_than_the_fan_out() {
    let cluster = Cluster::start_with(20, 1, |host| host.config("admin_hosts = ['n7']"));
    let everyone = (1..=20).map(|number| format!("n{number}")).collect::<Vec<_>>().join(" ") + "\n";
    for algorithm in ["auto", "ring", "tree"] {
        let run = cluster.fairing_on("n7", format!("run -N 20 --fence {algorithm}"));
        assert_eq!(run.sh("fairing gather $FAIRING_HOST | xargs").ok(), everyone.repeat(20));
    }
    let run = cluster.fairing("run -N 20").sh("[ $FAIRING_RANK = 19 ] && exit 4; await never").run();
    run.exits(4).complains("rank 19 on n20 exited with status 4");
    cluster.await_idle();
}
