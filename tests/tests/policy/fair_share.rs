//! Two users who both want the whole cluster.

use fairing_messages::share::Row;
use fairing_tests::harness::{Cluster, wait_for, wait_until};

use crate::two_users;

fn row(cluster: &Cluster, user: &str) -> Row {
    let rows: Vec<Row> = cluster.fairing("shares").json();
    rows.into_iter().find(|row| row.user.as_deref() == Some(user)).expect("the user has no row")
}

/// The jobs of the user with three shares take `seconds[0]`, and the other's `seconds[1]`.
fn three_to_one(slots: u32, seconds: [f64; 2]) {
    let (users, cluster) = (two_users(), Cluster::start(1, slots));
    cluster.write("tree.toml", "nobody = 3\ndaemon = 1");
    cluster.fairing("shares set tree.toml").ok();
    let submit = |at: usize| format!("submit --hold --array 1-100000 -o /dev/null -- sleep {}", seconds[at]);
    let [a, b] = [0, 1].map(|at| cluster.fairing(submit(at)).user(&users[at]).id());
    cluster.fairing(format!("release {a} {b}")).ok();

    // By the jobs' own records, and until no one round of jobs can matter, however busy the machine is.
    let part = wait_for("enough jobs to have run", || {
        let (jobs, now) = (cluster.jobs(), std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
        let times = |id| {
            jobs.iter()
                .filter(move |job| job.id == id)
                .filter_map(|job| Some(job.ended.unwrap_or(now) - job.started?))
        };
        let ([first, second], longest) =
            ([a, b].map(|id| times(id).sum::<f64>()), times(a).chain(times(b)).fold(0.0, f64::max));
        (first + second > 40.0 * longest).then_some(first / (first + second))
    });
    println!("{slots} slots, jobs of {seconds:?} s: three shares of four got {part:.3} of the slot time");
    assert!((part - 0.75).abs() < 0.05);
    cluster.fairing(format!("cancel {a} {b}")).ok();
    cluster.await_idle();
}

#[test]
fn three_to_one_with_short_jobs() {
    three_to_one(2, [0.05, 0.05]);
}

#[test]
fn three_to_one_with_long_jobs() {
    three_to_one(5, [1.0, 1.0]);
}

#[test]
fn three_to_one_with_short_jobs_against_long_ones() {
    three_to_one(4, [0.1, 1.0]);
    three_to_one(4, [1.0, 0.1]);
}

#[test]
fn a_newcomers_job_takes_the_next_free_slot() {
    let ([hog, newcomer], cluster) = (two_users(), Cluster::start(1, 2));
    let hogging =
        cluster.fairing("submit --array 1-1002 -o /dev/null").sh("await go$FAIRING_TASK_ID").user(&hog).id();
    wait_until("running jobs to be charged", || row(&cluster, "nobody").usage > 0.0);
    let late = cluster.fairing("submit -o /dev/null -- await never").user(&newcomer).id();
    cluster.touch("go1");
    cluster.await_state(late, "running");
    assert_eq!(cluster.tasks(hogging).iter().filter(|task| task.started.is_some()).count(), 2);
    cluster.fairing(format!("cancel {hogging} {late}")).ok();
    cluster.await_idle();
}

#[test]
fn one_cpu_with_eight_gpus_costs_more_than_one_cpu() {
    let ([plain, greedy], cluster) = (two_users(), Cluster::start_with(1, 2, |host| host.config("gpus = 8")));
    let a = cluster.fairing("submit --hold -o /dev/null -- await never").user(&plain).id();
    let b = cluster.fairing("submit --hold -o /dev/null --gpus 8 -- await never").user(&greedy).id();
    cluster.fairing(format!("release {a} {b}")).ok();
    wait_until("running jobs to be charged", || row(&cluster, "nobody").usage > 0.0);
    // They started in the same pass, and the default weights are 1 for a slot and 8 for a GPU.
    assert!((row(&cluster, "daemon").actual_share - 65.0 / 66.0).abs() < 1e-6);
    cluster.fairing(format!("cancel {a} {b}")).ok();
    cluster.await_idle();
}

#[test]
fn anyone_may_read_the_tree_and_only_administrators_change_it() {
    let ([admin, other], cluster) =
        (two_users(), Cluster::start_with(1, 1, |host| host.config("admins = ['nobody']")));
    cluster.fairing("links").arg(cluster.root().join("bin")).ok();
    let qconf =
        |words| cluster.command("qconf").words(words).env("FAIRING_DIR", cluster.agent("n1").folder());
    qconf("-astnode /a=3").user(&admin).ok();
    cluster.write("tree.toml", "daemon = 1");
    cluster.write("tree", "id=0\nname=Mine\nshares=1\nchildnodes=NONE");
    cluster.fairing("shares set tree.toml").user(&other).run().complains("only an administrator");
    for words in ["-Astree tree", "-Mstree tree", "-dstree", "-clearusage"] {
        let denied = qconf(words).user(&other).run().exits(1);
        assert_eq!(denied.stderr, "denied: \"daemon\" must be manager for this operation\n");
    }
    assert_eq!(qconf("-sst").user(&other).ok(), "Root=1\n   a=3\n");
}

#[test]
fn an_administrator_on_an_ordinary_host_is_an_ordinary_user() {
    let [admin, other] = two_users();
    let cluster = Cluster::start_with(3, 1, |host| host.config("admins = ['nobody']\nadmin_hosts = ['n2']"));
    let submit = |user| cluster.fairing_on("n3", "submit --hold -o /dev/null -- true").user(user).id();
    let (own, theirs) = (submit(&admin), submit(&other));
    cluster.fairing_on("n3", format!("cancel {own}")).user(&admin).ok();
    for words in ["token", "hosts drain n1", "config reload", &format!("cancel {theirs}")] {
        cluster.fairing_on("n3", words).user(&admin).run().complains("add n3 to admin_hosts");
        cluster.fairing_on("n2", words).user(&admin).run().exits(0);
    }
}
