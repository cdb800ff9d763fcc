//! Jobs are cleared away with cgroups, and without.

use fairing_tests::harness::Cluster;
use fairing_tests::scenarios::leftovers;

fn check(tracking: &str, start: impl Fn(u32, u32) -> Cluster) {
    let start = |hosts, slots| {
        let cluster = start(hosts, slots);
        assert_eq!(cluster.hosts()[0].tracking.as_deref(), Some(tracking));
        cluster
    };
    leftovers::nothing_outlives_its_job(&mut start(2, 1));
    leftovers::clearing_one_job_spares_the_orphans_of_another(&start(1, 2));
    leftovers::a_dead_keepers_jobs_are_killed_and_lost(&start(1, 1));
}

#[test]
fn root_uses_cgroups() {
    check("cgroup", Cluster::start);
}

#[test]
fn an_agent_without_root_is_a_subreaper() {
    let nobody = crate::user("nobody");
    check("subreaper", |hosts, slots| Cluster::start_with(hosts, slots, |host| host.user(&nobody)));
}
