//! `backup` and `restore`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use fairing_tests::harness::{Cluster, Host, wait_until};

use super::{private, states};

#[test]
fn an_older_backup_on_a_new_disk_reuses_no_id_and_reruns_nothing() {
    let mut cluster = Cluster::of([Host::new("n1", 0), Host::new("n2", 3)]);
    let submit = |cluster: &Cluster, options: &str, file: &str| {
        let script = format!("echo $FAIRING_JOB_ID >> ran; touch up$FAIRING_JOB_ID; await {file}");
        cluster.fairing(format!("submit {options}")).sh(script).id()
    };
    let running = [("", "late"), ("", "soon"), ("--rerun", "soon")];
    let [lasting, ending, rerunnable] = running.map(|(options, file)| submit(&cluster, options, file));
    let waiting = submit(&cluster, "", "soon");
    [lasting, ending, rerunnable].iter().for_each(|id| cluster.await_file(format!("up{id}")));
    cluster.fairing("backup saved").ok();
    assert_eq!(cluster.path("saved").metadata().unwrap().mode() & 0o777, 0o600);

    cluster.touch("soon");
    cluster.fairing(format!("wait {ending} {rerunnable} {waiting}")).ok();
    cluster.add(Host::new("n3", 1));
    let unrecorded = submit(&cluster, "", "never");
    cluster.await_file(format!("up{unrecorded}"));
    let ran = cluster.read("ran");

    cluster.agent_mut("n1").kill();
    fs::rename(private(&cluster, "n1", ""), cluster.path("old disk")).unwrap();
    cluster.fairing("restore saved").run().exits(0).says("held 1 waiting job");
    cluster.restart("n1");
    cluster.await_up();

    cluster.await_state(ending, "lost").assert_reason("after the backup");
    cluster.await_state(rerunnable, "held").assert_reason("may have run");
    cluster.await_state(waiting, "held").assert_reason("may have run");
    cluster.fairing(format!("submit --after {unrecorded} -- true")).run().complains("there is no job");
    wait_until("the unrecorded job to be stopped", || {
        cluster.processes().iter().all(|process| !process.arguments.concat().contains("never"))
    });
    assert!(cluster.fairing("submit --wait -- true").id() > unrecorded);
    cluster.restart("n1");
    cluster.touch("late");
    cluster.await_state(lasting, "completed");
    assert_eq!(cluster.read("ran"), ran);

    cluster.fairing(format!("cancel {rerunnable}")).ok();
    cluster.fairing(format!("release {waiting}")).ok();
    cluster.await_state(waiting, "completed");
    assert_eq!(cluster.read("ran"), format!("{ran}{waiting}\n"));
    cluster.await_idle();
}

#[test]
fn restoring_twice_reuses_no_id_and_keeps_what_it_replaces() {
    let mut cluster = Cluster::start(1, 1);
    cluster.fairing("backup saved").ok();
    let mut last = 0;
    for _ in 0..3 {
        let id = cluster.fairing("submit --hold -- true").id();
        assert!(id > std::mem::replace(&mut last, id));
        cluster.agent_mut("n1").kill();
        let log = fs::read(private(&cluster, "n1", "store.db-wal")).unwrap();
        let said = cluster.fairing("restore saved").run().exits(0).stderr;
        let (_, folder) = said.trim().split_once("is now in ").unwrap();
        assert!(fs::read(format!("{folder}/store.db-wal")).unwrap() == log);
        cluster.restart("n1");
        assert_eq!(states(&cluster), []);
    }
    cluster.agent_mut("n1").stop();
    cluster.fairing("restore saved --next-id 0").run().complains("must be above");
    cluster.fairing(format!("restore saved --next-id {}", last + 1)).ok();
    cluster.restart("n1");
    assert_eq!(cluster.fairing("submit -- true").id(), last + 1);
}

#[test]
fn a_backup_amid_work_is_consistent() {
    let mut cluster = Cluster::start(1, 4);
    let id = cluster.fairing("submit --array 1-1000000 --output /dev/null -- true").id();
    cluster.fairing(format!("wait {id}.50")).ok();
    (0..5).for_each(|_| _ = cluster.fairing("backup saved").ok());
    cluster.agent_mut("n1").stop();
    cluster.fairing("restore saved").ok();
    cluster.restart("n1");
    wait_until("the array to stand still", || cluster.tasks(id).iter().all(|task| task.state != "running"));
    let tasks = cluster.tasks(id);
    let started: Vec<u32> = tasks.iter().filter_map(|row| row.task).collect();
    assert_eq!(started, Vec::from_iter(1..=started.len() as u32));
    let waiting = format!("{id}.[{}-1000000]", started.len() + 1);
    assert!(cluster.fairing("jobs").ok().contains(&waiting));
}

#[test]
fn mistakes_are_refused_and_change_nothing() {
    let (mut cluster, other) = (Cluster::start(2, 1), Cluster::start(1, 1));
    let id = cluster.fairing("submit --hold -- true").id();
    cluster.write("notes", "mine");
    cluster.fairing("backup notes").run().complains("is not a backup");
    cluster.fairing("backup").arg(private(&cluster, "n1", "store.db")).run().complains("is not a backup");
    cluster.fairing("backup nowhere/saved").run().complains("cannot write");
    cluster.fairing_on("n2", "backup saved").run().complains("run this on n1");
    cluster.fairing("backup saved").ok();
    cluster.fairing("restore saved").run().complains("stop it first");

    ["n1", "n2"].iter().for_each(|host| cluster.agent_mut(host).stop());
    let whole = fs::read(cluster.path("saved")).unwrap();
    cluster.write("half", &whole[..whole.len() / 2]);
    for file in ["half", "notes", "absent"] {
        cluster.fairing("restore").arg(file).run().complains("is not a backup that can be restored");
    }
    other.fairing("backup").arg(cluster.path("foreign")).ok();
    cluster.fairing("restore foreign").run().complains("--dir");
    cluster.fairing_on("n2", "restore saved").run().complains("belongs to n2");
    cluster.restart("n1");
    assert_eq!((cluster.read("notes"), cluster.fairing("submit -- true").id()), ("mine".into(), id + 1));
}
