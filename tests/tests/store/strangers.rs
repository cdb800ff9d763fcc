//! Callers that break the rules are refused, while others are served.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use fairing_messages::OsText;
use fairing_messages::frame::{self, Account, FrameHeader, HandlerId, Lane, MAX_HEAD, MessageHeader};
use fairing_messages::greeting::Welcome;
use fairing_messages::job::{JobSpec, OutputFiles, Program};
use fairing_messages::request::{Limit, Refusal};
use fairing_node::client::{Client, ClientError};
use fairing_node::home::Home;
use fairing_tests::harness::{Cluster, DEADLINE, wait_until};

use super::{Keys, dial};

fn connect(cluster: &Cluster) -> UnixStream {
    let stream = UnixStream::connect(cluster.agent("n1").folder().join("agent.sock")).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

/// A link's first bytes, which announce a message of these sizes.
fn opening(head: usize, payload: usize, body: &[u8]) -> Vec<u8> {
    let header = MessageHeader { head, payload, account: Account::COMMON, handler: HandlerId::TYPED };
    let chunk = FrameHeader::Chunk(Lane::Control, MessageHeader::LEN + body.len());
    [&frame::preamble()[..], &chunk.to_bytes(), &header.to_bytes(), body].concat()
}

#[track_caller]
fn assert_hangs_up(mut stream: impl Read + Write, bytes: &[u8]) {
    let ending = stream.write_all(bytes).and_then(|()| stream.read_to_end(&mut Vec::new()));
    let is_closed = |kind| matches!(kind, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe);
    assert!(ending.as_ref().map_or_else(|error| is_closed(error.kind()), |_| true), "{ending:?}");
}

#[track_caller]
fn assert_serves(cluster: &Cluster) {
    assert_eq!(cluster.fairing("run -N 2 fairing gather x").ok(), "x\n".repeat(4));
}

#[test]
fn rubbish_and_false_lengths_end_a_session() {
    let cluster = Cluster::start(2, 1);
    let mut random = fastrand::Rng::with_seed(1);
    let rubbish: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(100_000).collect();
    let huge_chunk = [&frame::preamble()[..], &[0, 255, 255, 255]].concat();
    // A request to wait for more jobs than there is memory.
    let huge_list = [0, 1, 0, 1, 253, 0, 0, 0, 0, 0, 0, 0, 64];
    for bytes in [
        rubbish.clone(),
        [&frame::preamble()[..], &rubbish].concat(),
        huge_chunk,
        opening(1000, 0, &rubbish[..1000]),
        opening(huge_list.len(), 0, &huge_list),
        opening(u32::MAX as usize, 0, &[]),
        opening(1, u32::MAX as usize, &[0]),
        opening(1, 200 << 20, &[0]),
    ] {
        assert_hangs_up(connect(&cluster), &bytes);
    }
    ["n1", "n2"].iter().for_each(|host| assert_hangs_up(dial(&cluster, host), &rubbish));
    assert_serves(&cluster);
    cluster.await_idle();
}

#[test]
fn a_huge_script_is_refused() {
    let cluster = Cluster::start(2, 1);
    let script = vec![b'#'; 9 << 20];
    cluster.write("huge.sh", &script);
    cluster.fairing("submit huge.sh").run().complains("larger than the 8 MiB");

    // The command checks first, and another client need not.
    let script = Some(Arc::new(OsText(script)));
    let program =
        Program { script, arguments: vec!["huge.sh".into()], directory: "/".into(), ..Program::default() };
    let files = Some(OutputFiles { stdout: "/dev/null".into(), ..OutputFiles::default() });
    let spec = JobSpec { name: "huge".into(), files, ..JobSpec::default() };
    let mut client = Client::connect(Home::new(cluster.agent("n1").folder()), drop).unwrap();
    let answer = client.submit(spec, Some(program), false);
    assert!(
        matches!(answer, Err(ClientError::Refused(Refusal::OverLimit { what: Limit::ScriptBytes, .. }))),
        "{answer:?}"
    );
    assert_serves(&cluster);
}

#[test]
fn unfinished_messages_cannot_take_the_agents_memory() {
    let cluster = Cluster::start(2, 1);
    let endpoints = || cluster.agent("n1").metrics().get("fairing_endpoints");
    let before = endpoints();
    let stalled = [(); 40].map(|()| {
        let mut stream = connect(&cluster);
        stream.write_all(&opening(1, MAX_HEAD * 3 / 4, &[0])).unwrap();
        stream.read_exact(&mut [0]).unwrap();
        stream
    });
    wait_until("all but two to be closed", || endpoints() <= before + 2.0);
    assert_serves(&cluster);
    drop(stalled);
    cluster.await_idle();
}

#[test]
fn silent_callers_cannot_use_up_an_agent() {
    let mut cluster = Cluster::start(2, 1);
    let manager = cluster.agent("n1").folder().to_str().unwrap();
    let is_manager = |process: &&fairing_tests::harness::Process| {
        process.arguments.iter().any(|word| word.starts_with(manager) && word.ends_with("config.toml"))
    };
    let pid = cluster.processes().iter().find(is_manager).unwrap().pid;
    cluster.command("prlimit").words(format!("--nofile=200 --pid {pid}")).ok();

    let callers: Vec<_> = (0..250).map(|_| dial(&cluster, "n1")).collect();
    let clients: Vec<_> = (0..250).map(|_| connect(&cluster)).collect();
    assert_hangs_up(connect(&cluster), &[]);
    let member = Keys::of(&cluster, "n2");
    cluster.agent_mut("n2").kill();
    assert!(matches!(member.call(&cluster, "n1"), Ok(Welcome::Linked)));
    assert!(!cluster.agent("n1").log().contains("cannot accept"));

    drop(clients);
    wait_until("the sessions to end", || cluster.agent("n1").metrics().get("fairing_endpoints") < 10.0);
    cluster.restart("n2");
    assert_serves(&cluster);
    callers.into_iter().for_each(|caller| assert_hangs_up(caller, &[]));
}

#[test]
fn a_caller_needs_this_clusters_certificate_for_its_own_name() {
    let (mut cluster, other) = (Cluster::start(3, 1), Cluster::start(3, 1));
    cluster.agent_mut("n3").stop();
    let member = Keys::of(&cluster, "n3");
    let callers = [
        Keys { certificate: Vec::new(), ..member.clone() },
        Keys { name: "n4".into(), ..member.clone() },
        Keys::of(&other, "n3"),
    ];
    for host in ["n1", "n2"] {
        callers.iter().for_each(|caller| assert!(caller.call(&cluster, host).is_err()));
        let refused = || cluster.agent(host).metrics().get("fairing_connections_refused_total");
        wait_until("the refusals to be counted", || refused() == 3.0);
        assert!(matches!(member.call(&cluster, host), Ok(Welcome::Linked)));
    }
    assert_serves(&cluster);
}
