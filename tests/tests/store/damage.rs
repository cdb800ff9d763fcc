//! What was acknowledged is either there, or said to be damaged.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use fairing_tests::harness::{Cluster, wait_until};

use super::{failed_start, private, states};

fn overwrite(file: &Path, at: u64, bytes: &[u8]) {
    File::options().write(true).open(file).unwrap().write_all_at(bytes, at).unwrap();
}

fn truncate(file: &Path, size: u64) {
    File::options().write(true).open(file).unwrap().set_len(size).unwrap();
}

fn size(file: &Path) -> u64 {
    file.metadata().unwrap().len()
}

/// After a restore the whole store is in the database, and none of it in the log.
fn restore(cluster: &mut Cluster) {
    cluster.agent_mut("n1").kill();
    cluster.fairing("restore saved").ok();
}

fn with_backup() -> Cluster {
    let cluster = Cluster::start(1, 1);
    cluster.fairing("submit --wait --name needle -- true").id();
    cluster.fairing("backup saved").ok();
    cluster
}

#[test]
fn kill_9_after_200_submissions_loses_none_and_reuses_no_id() {
    let mut cluster = Cluster::start(1, 4);
    let submit = || cluster.fairing("submit --output /dev/null").sh("echo $FAIRING_JOB_ID >> ran").id();
    let mut ids: Vec<u64> = std::thread::scope(|scope| {
        let submitters = [(); 4].map(|()| scope.spawn(|| [(); 50].map(|()| submit())));
        submitters.into_iter().flat_map(|submitter| submitter.join().unwrap()).collect()
    });
    cluster.restart("n1");
    assert_eq!(cluster.fairing("submit --hold -- true").id(), 201);
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(1..=200));
    cluster.fairing("wait").with(|command| command.args(ids.iter().map(u64::to_string))).ok();
    let mut ran: Vec<u64> = cluster.read("ran").lines().map(|id| id.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, ids);
}

#[test]
fn a_damaged_database_is_reported_and_left_as_it_is() {
    let mut cluster = with_backup();
    let store = private(&cluster, "n1", "store.db");
    let harms: [fn(&Path); 5] = [
        |store| fs::remove_file(store).unwrap(),
        |store| truncate(store, 0),
        |store| truncate(store, size(store) / 2),
        |store| overwrite(store, 0, &vec![0; size(store) as usize]),
        |store| overwrite(store, 4096, &vec![0; size(store) as usize - 4096]),
    ];
    for harm in harms {
        restore(&mut cluster);
        harm(&store);
        let before = fs::read(&store).ok().map(|bytes| bytes.len());
        failed_start(&cluster, "n1").says("store.db is damaged").says("fairing restore FILE");
        cluster.fairing("backup saved").run().complains("is damaged");
        assert_eq!(fs::read(&store).ok().map(|bytes| bytes.len()), before);
    }
    fs::remove_file(private(&cluster, "n1", "identity.json")).unwrap();
    failed_start(&cluster, "n1").says("identity.json is missing").says("fairing restore FILE");
    restore(&mut cluster);
    cluster.restart("n1");
    assert_eq!(states(&cluster), [(1, "completed".into())]);
}

#[test]
fn a_damaged_log_does_not_silently_drop_jobs() {
    let mut cluster = with_backup();
    let log = private(&cluster, "n1", "store.db-wal");
    let harms: [fn(&Path); 3] = [
        |log| overwrite(log, size(log) - 20_000, &[0; 8192]),
        |log| truncate(log, size(log) / 2),
        |log| fs::remove_file(log).unwrap(),
    ];
    for harm in harms {
        let last = [(); 3].map(|()| cluster.fairing("submit --hold -- true").id())[2];
        cluster.agent_mut("n1").kill();
        harm(&log);
        failed_start(&cluster, "n1").says("commits are missing").says("fairing restore FILE");
        // What is left is consistent, and so makes a backup.
        cluster.fairing("backup saved").ok();
        restore(&mut cluster);
        cluster.restart("n1");
        assert!(cluster.fairing("submit --hold -- true").id() > last);
    }
}

#[test]
fn a_newer_schema_is_refused() {
    const USER_VERSION_AT: u64 = 60;
    let mut cluster = with_backup();
    restore(&mut cluster);
    for file in [private(&cluster, "n1", "store.db"), cluster.path("saved")] {
        overwrite(&file, USER_VERSION_AT, &2u32.to_be_bytes());
    }
    failed_start(&cluster, "n1").says("schema version 2, and this release reads up to 1");
    cluster.fairing("restore saved").run().complains("schema version 2");
}

#[test]
fn damage_that_comes_to_light_later_stops_new_work() {
    let mut cluster = with_backup();
    let store = private(&cluster, "n1", "store.db");
    let is_reported = |cluster: &Cluster| {
        wait_until("the report", || cluster.agent("n1").metrics().get("fairing_store_healthy") == 0.0);
        cluster.fairing("submit -- true").run().complains("fairing restore FILE");
    };
    fs::remove_file(&store).unwrap();
    is_reported(&cluster);

    // No start reads the tasks of a job that has ended.
    restore(&mut cluster);
    let task = fs::read(&store).unwrap().windows(10).position(|bytes| bytes == b"{\"attempt\"").unwrap();
    overwrite(&store, task as u64 / 4096 * 4096, &[0; 4096]);
    cluster.restart("n1");
    is_reported(&cluster);
    cluster.fairing("jobs --all").run().complains("is damaged");
    assert_eq!(cluster.agent("n1").log().matches("is damaged").count(), 2);
}

#[test]
fn jobs_share_one_stored_environment_until_the_last_has_ended() {
    let mut cluster = Cluster::start(1, 1);
    let (big, script) = ("x".repeat(100_000), "echo ${#BIG} $1 >> ran\n");
    cluster.write("job.sh", script);
    let submit = |word| cluster.fairing(format!("submit --hold job.sh {word}")).env("BIG", &big).id();
    let ids = ["a", "b", "c"].map(submit);
    let copies = |cluster: &Cluster| {
        cluster.fairing("backup saved").ok();
        fs::read(cluster.path("saved")).unwrap().iter().filter(|&&byte| byte == b'x').count() / big.len()
    };
    for id in ids {
        assert_eq!(copies(&cluster), 1);
        cluster.restart("n1");
        cluster.fairing(format!("release {id}")).ok();
        cluster.await_state(id, "completed");
    }
    assert_eq!((copies(&cluster), cluster.read("ran")), (0, "100000 a\n100000 b\n100000 c\n".into()));
}
