//! `keep_history`.

use fairing_tests::harness::{Cluster, Host, wait_until};

use super::states;

#[test]
fn old_jobs_go_and_are_still_answered_for() {
    let mut cluster = Cluster::of([Host::new("n1", 4).config("keep_history = '1s'")]);
    let submit =
        |cluster: &Cluster, words: &str| cluster.fairing(format!("submit --output /dev/null {words}")).id();
    let held = submit(&cluster, "--hold -- true");
    let [good, bad, array] =
        ["-- true", "-- false", "--array 1-450 -- true"].map(|words| submit(&cluster, words));
    let only_the_held_job = |cluster: &Cluster| states(cluster) == [(held, "held".into())];
    wait_until("history to go", || only_the_held_job(&cluster));
    wait_until("the tasks to go", || {
        cluster.fairing("backup saved").ok();
        !std::fs::read(cluster.path("saved")).unwrap().windows(9).any(|bytes| bytes == b"\"attempt\"")
    });

    cluster.restart("n1");
    for id in [good, bad] {
        cluster.fairing(format!("wait {id}")).run().complains("on record");
    }
    assert_eq!(submit(&cluster, &format!("--after {bad} -- touch after-bad")), array + 1);
    submit(&cluster, &format!("--after {good} -- touch after-good"));
    wait_until("both to end and go", || only_the_held_job(&cluster));
    assert_eq!(["after-good", "after-bad"].map(|file| cluster.path(file).exists()), [true, false]);
}
