//! The manager's disk fills up.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use fairing_tests::harness::{Cluster, Command, Host, wait_until};

/// A small file system in the place of the manager's `private` folder.
struct Disk(PathBuf);

impl Disk {
    fn under_manager(cluster: &mut Cluster) -> Self {
        cluster.agent_mut("n1").stop();
        wait_until("the keeper to end", || cluster.processes().is_empty());
        let folder = cluster.agent("n1").folder().join("private");
        fs::rename(&folder, cluster.path("old")).and_then(|()| fs::create_dir(&folder)).unwrap();
        Command::new("mount").words("-t tmpfs -o size=48m,mode=700 tmpfs").arg(&folder).ok();
        let disk = Self(folder);
        cluster.command("cp").words("-a old/.").arg(&disk.0).ok();
        cluster.restart("n1");
        cluster.await_up();
        disk
    }

    fn fill(&self, cluster: &Cluster) {
        let mut filler = File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(0), &mut filler).unwrap_err().kind(), ErrorKind::StorageFull);
        await_health(cluster, 0.0);
    }

    fn make_room(&self, cluster: &Cluster) {
        fs::remove_file(self.0.join("filler")).unwrap();
        await_health(cluster, 1.0);
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).run();
    }
}

fn await_health(cluster: &Cluster, value: f64) {
    wait_until("the store's health", || cluster.agent("n1").metrics().get("fairing_store_healthy") == value);
}

#[track_caller]
fn assert_refuses(cluster: &Cluster) {
    for command in ["submit --name refused -- true", "run --name refused true", "token"] {
        cluster.fairing(command).run().complains("is full; make room");
    }
}

#[test]
fn new_work_is_refused_and_accepted_work_goes_on() {
    let mut cluster = Cluster::start(1, 0);
    let disk = Disk::under_manager(&mut cluster);
    cluster.add(Host::new("n2", 1));
    let running = cluster.fairing("submit").sh("touch up; await go; exit 17").id();
    let queued = cluster.fairing("submit -- true").id();
    cluster.await_file("up");

    disk.fill(&cluster);
    assert_refuses(&cluster);
    cluster.fairing("backup").arg(disk.0.join("saved")).run().complains("cannot write");
    assert!(!disk.0.join("saved").exists());
    cluster.restart("n1");
    assert_refuses(&cluster);
    cluster.await_state(running, "running");
    cluster.touch("go");
    assert_eq!(cluster.await_state(running, "failed").exit_code, Some(17));
    cluster.await_state(queued, "completed");

    disk.make_room(&cluster);
    assert_eq!(cluster.fairing("submit --wait -- true").id(), queued + 1);
    assert!(cluster.jobs().iter().all(|job| job.name != "refused"));
    cluster.await_up();
    cluster.await_idle();
}

#[test]
fn nothing_is_lost_when_even_the_reserve_is_used_up() {
    const TASKS: usize = 2500;
    let mut cluster = Cluster::start(1, 0);
    let disk = Disk::under_manager(&mut cluster);
    cluster.add(Host::new("n2", 1));
    let array = format!("submit --hold --output /dev/null --array 1-{TASKS}");
    let id = cluster.fairing(array).sh("echo $FAIRING_TASK_ID >> ran").id();

    disk.fill(&cluster);
    cluster.fairing(format!("release {id}")).ok();
    let is_stuck = |cluster: &Cluster| cluster.agent("n1").log().contains("cannot commit");
    wait_until("the reserve to be used up", || is_stuck(&cluster));
    assert_refuses(&cluster);
    assert!(cluster.tasks(id).len() < TASKS);
    cluster.restart("n1");
    assert_refuses(&cluster);
    assert!(cluster.tasks(id).len() > 100);

    disk.make_room(&cluster);
    cluster.fairing(format!("wait {id}")).ok();
    assert!(cluster.read("ran") == (1..=TASKS).map(|task| format!("{task}\n")).collect::<String>());
    let log = cluster.agent("n1").log();
    assert!(log.lines().count() < 40, "{log}");
}
