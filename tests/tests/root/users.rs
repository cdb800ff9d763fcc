//! Users who share a cluster.

use std::os::unix::fs::MetadataExt;

use fairing_tests::harness::Toolchain::{OpenMpi, Pmix};
use fairing_tests::harness::{Cluster, Host, User, mpi_turn};

use crate::user;

#[test]
fn a_job_runs_as_its_owner_and_only_they_may_change_it() {
    let (owner, other, cluster) = (user("nobody"), user("daemon"), Cluster::start(1, 2));
    cluster.write("job.sh", "id -u; id -G; touch up; await never");
    let id = cluster.fairing("submit --output out job.sh").user(&owner).id();
    cluster.await_file("up");
    assert_eq!(cluster.read("out"), format!("{}\n{}\n", owner.uid, owner.gid));
    assert_eq!(cluster.path("out").metadata().unwrap().uid(), owner.uid.as_raw());
    assert_eq!(cluster.job(id).user, "nobody");

    cluster.fairing(format!("cancel {id}")).user(&other).run().complains("the job belongs to nobody");
    let step = cluster.fairing("run true").env("FAIRING_JOB_ID", id.to_string());
    step.user(&other).run().complains("the job belongs to nobody");
    cluster.fairing("token").user(&other).run().complains("only an administrator");
    cluster.fairing(format!("cancel {id}")).user(&owner).ok();

    let forbidden = cluster.root().join("bin/out");
    let job = cluster.fairing("submit --wait --output").arg(&forbidden).words("-- true").user(&owner).run();
    job.fails().says("Permission denied");
    assert!(!forbidden.exists());
}

#[test]
fn root_counts_only_on_the_managers_host() {
    let cluster = Cluster::start(2, 1);
    cluster.fairing_on("n2", "run true").run().complains("root on n2 has no authority");
    cluster.fairing_on("n2", "run true").user(&user("nobody")).ok();
}

#[test]
fn an_agent_without_root_serves_only_its_own_user() {
    let cluster = Cluster::start_with(1, 1, |host| host.user(&user("nobody")));
    cluster.fairing("run true").ok();
    cluster.fairing("run true").user(&user("daemon")).run().complains("it runs without root");
}

#[test]
fn a_root_agent_runs_another_users_mpi_job() {
    let (_turn, cluster) = (mpi_turn(), Cluster::start(2, 2));
    cluster.install(&OpenMpi.build("mpi_check"));
    let run = cluster.fairing("run -N 2 -n 4 mpi_check 4").user(&user("nobody"));
    assert_eq!(run.ok(), "mpi ok size=4 nodes=2\n");
    cluster.await_idle();
}

#[test]
fn a_second_user_can_neither_join_nor_hang_a_step_through_libpmix() {
    let (owner, other, cluster) = (user("nobody"), user("daemon"), Cluster::start(1, 2));
    cluster.install(&Pmix.build("pmix_probe"));
    let script =
        "[ $FAIRING_RANK = 1 ] || { env | grep ^PMIX_; echo up; }; await go; exec pmix_probe rounds 2 0";
    let mut step = cluster.fairing("run -n 2").sh(script).user(&owner).spawn();
    step.await_lines("up", 1);

    // The other user is even given what they could not have found out: all that rank 0 was told.
    let printed = step.stdout();
    let variables: Vec<(&str, &str)> = printed.lines().filter_map(|line| line.split_once('=')).collect();
    let value = |name: &str| variables.iter().find(|(found, _)| *found == name).unwrap().1;
    let joiner = cluster.command("pmix_probe").words("rounds 2 0").user(&other);
    joiner.with(|command| command.envs(variables.iter().copied())).run().exits(1).says("PMIx_Init");

    // One connection says nothing, and one says too little. Both stay open.
    let port = value("PMIX_SERVER_URI4").split_once("tcp4://127.0.0.1:").unwrap().1;
    let socket = format!("/dev/tcp/127.0.0.1/{port}");
    let script =
        format!("trap '' PIPE; exec 3<>{socket} 4<>{socket}; echo hello >&4; echo open; await never");
    let mut loiterer = cluster.command("bash").arg("-c").arg(script).user(&other).spawn();
    loiterer.await_lines("open", 1);

    let public = "cat /proc/[0-9]*/cmdline /proc/net/unix; find /dev/shm \"$TMPDIR\"/..";
    let public = cluster.command("sh").arg("-c").arg(public).user(&other).run();
    assert!(!public.stdout.contains(value("PMIX_NAMESPACE")));

    cluster.touch("go");
    assert!(step.finish().ok().ends_with("up\nok\nok\n"));
    cluster.await_idle();
}

#[test]
fn a_job_gets_no_group_that_its_owner_lacks_on_the_host() {
    let (owner, cluster) = (user("nobody"), Cluster::start(1, 1));
    let run = cluster.fairing("run id -G").user(&User { gid: user("daemon").gid, ..owner.clone() });
    assert_eq!(run.ok(), format!("{}\n", owner.gid));
}

#[test]
fn each_users_job_has_their_groups_their_umask_and_a_folder_closed_to_others() {
    let (owner, other, cluster) = (user("nobody"), user("daemon"), Cluster::start(1, 2));
    let script =
        "id -G; umask; fairing run sh -c 'id -G; umask'; stat -c %U.%a $TMPDIR; echo $TMPDIR >new; mv new up
        await go";
    let submit =
        cluster.command("sh").words("-c").arg("umask 027; exec fairing submit --output out -- sh -c \"$0\"");
    let id = submit.arg(script).env("FAIRING_DIR", cluster.agent("n1").folder()).user(&owner).id();
    cluster.await_file("up");
    let groups = cluster.command("id").words("-G nobody").ok();
    assert_eq!(cluster.read("out"), format!("{groups}0027\n{groups}0027\nnobody.700\n"));
    assert_eq!(cluster.path("out").metadata().unwrap().mode() & 0o777, 0o640);
    cluster
        .fairing("run ls")
        .arg(cluster.read("up").trim())
        .user(&other)
        .run()
        .fails()
        .says("Permission denied");
    cluster.touch("go");
    cluster.await_state(id, "completed");
}

#[test]
fn the_line_about_a_limit_goes_nowhere_that_the_user_could_not_write() {
    let (owner, cluster) = (user("nobody"), Cluster::start(1, 1));
    cluster.write("roots", "untouched");
    let id = cluster
        .fairing("submit --time 2s --output out")
        .sh("ln -sf roots out; await never")
        .user(&owner)
        .id();
    cluster.await_state(id, "timeout");
    assert!(cluster.path("out").is_symlink());
    assert_eq!(cluster.read("roots"), "untouched");
}

#[test]
fn a_user_whom_the_host_does_not_know_is_told_so_and_drains_nothing() {
    let forgetful =
        Host::new("n2", 1).mounting("grep -v ^daemon: /etc/passwd >passwd; mount --bind passwd /etc/passwd");
    let cluster = Cluster::of([Host::new("n1", 0), forgetful]);
    for _ in 0..3 {
        for command in ["submit --wait -- true", "run true"] {
            cluster.fairing(command).user(&user("daemon")).run().fails().says("the host has no user daemon");
        }
    }
    assert_eq!(cluster.hosts()[1].state, "up");
    cluster.fairing("run true").user(&user("nobody")).ok();
    cluster.await_idle();
}
