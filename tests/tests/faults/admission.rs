//! Which reports the manager hears, as seen from outside.

use std::time::Instant;

use fairing_messages::host::Hardware;
use fairing_messages::report::{FromHost, PROTOCOL, PackedPart, Part, ReportList, ToHost};
use fairing_tests::harness::{Cluster, DEADLINE, HostRow, Invitation, Peer, PeerLink, wait_until};

struct Caller {
    peer: Peer,
    link: PeerLink,
    incarnation: u64,
}

fn receive(link: &mut PeerLink) -> ToHost {
    link.receive(Instant::now() + DEADLINE).unwrap().expect("the manager should answer")
}

impl Caller {
    fn join(cluster: &Cluster) -> Self {
        Self::call(Invitation::new(cluster.agent("n1").folder(), 1).join("peer").unwrap())
    }

    fn call(peer: Peer) -> Self {
        let mut link = peer.call().unwrap();
        link.send(FromHost::CallIn(Peer::profile(1))).unwrap();
        let ToHost::Admitted { incarnation } = receive(&mut link) else { panic!("it was not admitted") };
        Self { peer, link, incarnation }
    }

    fn list(&self, sequence: u64, parts: &[Part]) -> ReportList {
        let (host, parts) = (self.peer.name.clone(), parts.iter().map(Part::pack).collect());
        ReportList { protocol: PROTOCOL, host, incarnation: self.incarnation, sequence, parts }
    }

    fn send(&mut self, list: ReportList) {
        self.link.send(FromHost::Reports(list)).unwrap();
    }

    /// The very next message must acknowledge it, and nothing else.
    #[track_caller]
    fn is_heard(&mut self, list: ReportList) {
        let sequence = list.sequence;
        self.send(list);
        let answer = receive(&mut self.link);
        assert!(matches!(&answer, ToHost::Directions(said) if said.acknowledged == [sequence]), "{answer:?}");
    }
}

fn mark(value: f64) -> Part {
    Part::FullLoad([("mark".into(), value)].into())
}

fn row(cluster: &Cluster) -> HostRow {
    cluster.hosts().into_iter().find(|row| row.name == "peer").unwrap()
}

fn count(cluster: &Cluster, outcome: &str) -> f64 {
    cluster.agent("n1").metrics().get(&format!("fairing_reports_total{{outcome=\"{outcome}\"}}"))
}

fn start() -> Cluster {
    // The peer reports only when it is told to.
    Cluster::start_with(1, 1, |host| host.config("host_timeout = '1h'"))
}

#[test]
fn each_refusal_is_counted_under_its_reason_and_changes_nothing() {
    let cluster = start();
    let mut caller = Caller::join(&cluster);
    caller.is_heard(caller.list(5, &[mark(1.0)]));

    let bad = caller.list(1000, &[mark(2.0), Part::Hardware(Hardware::default())]);
    // Each also breaks the rules that come after its own.
    let malformed = [&bad.parts[..], &[PackedPart { kind: 1, bytes: vec![255] }]].concat();
    let malformed = ReportList { parts: malformed, ..bad };
    let old = ReportList { sequence: 5, ..malformed.clone() };
    let earlier_call = ReportList { incarnation: caller.incarnation - 1, ..malformed.clone() };
    let version = ReportList { protocol: PROTOCOL + 1, ..old.clone() };
    let other_host = ReportList { host: "n1".parse().unwrap(), ..version.clone() };
    let empty = ReportList { parts: Vec::new(), ..other_host.clone() };
    for (reason, lists) in [
        ("empty", vec![empty]),
        ("not_an_exec_host", vec![other_host]),
        ("version", vec![version]),
        ("old", vec![old, earlier_call]),
        ("malformed", vec![malformed]),
    ] {
        assert_eq!(count(&cluster, reason), 0.0, "{reason}");
        lists.iter().for_each(|list| caller.send(list.clone()));
        wait_until(format!("a refusal as {reason}"), || count(&cluster, reason) == lists.len() as f64);
        let row = row(&cluster);
        assert_eq!((row.load["mark"], row.slots), (1.0, 1), "{reason}");
        assert!(!cluster.hosts()[0].load.contains_key("mark"));
    }
    caller.is_heard(caller.list(6, &[mark(3.0)]));
}

#[test]
fn a_flood_of_refusals_does_not_flood_the_log() {
    let cluster = start();
    let (mut caller, began) = (Caller::join(&cluster), Instant::now());
    (0..500).for_each(|sequence| caller.send(caller.list(sequence, &[])));
    wait_until("the refusals", || count(&cluster, "empty") == 500.0);
    let lines = cluster.agent("n1").log().matches("refused a report").count() as u64;
    assert!((1..=1 + began.elapsed().as_secs() / 10).contains(&lines), "{lines} lines");
}

#[test]
fn a_removed_host_is_unknown() {
    let cluster = start();
    let mut caller = Caller::join(&cluster);
    caller.is_heard(caller.list(1, &[mark(1.0)]));
    cluster.fairing("hosts remove peer").ok();
    assert!(caller.link.receive(Instant::now() + DEADLINE).is_err(), "its link should be closed");
    assert!(caller.peer.call().is_err_and(|error| error.to_string().contains("was removed")));
    assert_eq!((count(&cluster, "unknown_host"), cluster.hosts().len()), (1.0, 1));
}

#[test]
fn a_host_that_calls_again_is_heard_whatever_its_sequence_was() {
    let cluster = start();
    let mut caller = Caller::join(&cluster);
    caller.is_heard(caller.list(u64::MAX, &[mark(1.0)]));
    let mut caller = Caller::call(caller.peer);
    let mut list = caller.list(1, &[mark(2.0)]);
    list.parts.insert(0, PackedPart { kind: 999, bytes: b"from a later release".into() });
    caller.is_heard(list);
    assert_eq!(row(&cluster).load["mark"], 2.0);
}

#[test]
fn changes_count_only_after_a_full_load() {
    let cluster = start();
    let mut caller = Caller::join(&cluster);
    let change = [Part::ChangedLoad([("other".into(), 2.0)].into())];
    caller.send(caller.list(1, &change));
    let answer = receive(&mut caller.link);
    assert!(
        matches!(&answer, ToHost::Directions(said) if said.wants_full_load && said.acknowledged.is_empty())
    );
    assert!(row(&cluster).load.is_empty());
    caller.is_heard(caller.list(2, &[mark(1.0)]));
    caller.is_heard(caller.list(3, &change));
    assert_eq!(row(&cluster).load, [("mark".into(), 1.0), ("other".into(), 2.0)].into());
}
