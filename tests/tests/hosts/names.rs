//! Neither a host's name nor its address is what identifies it.

use fairing_tests::harness::{Cluster, Network};

#[test]
fn hosts_work_together_whatever_their_names_resolve_to_and_after_a_new_address() {
    let mut network = Network::default();
    let members = [(); 4].map(|()| network.add());
    members.iter().for_each(|member| member.resolve("127.0.1.1 n2\n198.18.0.4 n4\n"));
    let mut unused = members.iter();
    let mut cluster = Cluster::start_with(4, 1, |host| host.namespace(unused.next().unwrap()));
    let resolved = cluster.fairing("run -N 4 getent hosts n2").ok();
    assert_eq!(resolved.matches("127.0.1.1").count(), 4, "{resolved}");
    cluster.fairing("run getent hosts n3").run().exits(2);

    let script = "fairing barrier; echo up; await go; fairing gather $FAIRING_HOST | xargs";
    let mut step = cluster.fairing("run -N 4").sh(script).spawn();
    step.await_lines("up", 4);
    cluster.agent_mut("n4").stop();
    members[3].move_to(104);
    cluster.restart("n4");
    cluster.touch("go");
    assert_eq!(step.finish().exits(0).sorted_lines(), [["n1 n2 n3 n4"; 4], ["up"; 4]].concat());

    assert!(cluster.hosts()[3].address.as_ref().unwrap().starts_with("198.18.0.104:"));
    assert_eq!(cluster.fairing("run -N 4").sh(script).run().exits(0).sorted_lines()[..4], ["n1 n2 n3 n4"; 4]);
    cluster.await_idle();
}
