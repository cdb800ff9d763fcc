//! The ranks of the `ranks` tests: `rank_probe TRANSPORT SCENARIO`. Each rank prints `ok` at its end.

mod endings;
mod hardship;
mod semantics;

use std::time::{Duration, Instant};

use fairing_node::rank::{Blocking, Bytes, Census, Filter, Transports, WithinHost};

/// Tells the other rank that it may go on.
const GO: u64 = u64::MAX;

fn main() {
    let [_, transport, scenario] = &std::env::args().collect::<Vec<_>>()[..] else { panic!("usage") };
    let within_host = match transport.as_str() {
        "auto" | "shm" => WithinHost::SharedMemory,
        "unix" => WithinHost::UnixSocket,
        _ => WithinHost::Network,
    };
    let transports = Transports { within_host, plaintext: transport == "tcp" };
    if scenario == "async" {
        semantics::asynchronous(transports);
        return println!("ok");
    }
    let mut rank = Blocking::join_with(transports).unwrap();
    match scenario.as_str() {
        "conformance" => semantics::conformance(&rank),
        "matching" => semantics::matching(&rank),
        "cancel" => semantics::cancel(&rank),
        "active" => semantics::active(&rank),
        "waiting" => semantics::waiting(&rank),
        "everyone" => semantics::everyone(&rank),
        "disconnect" => endings::disconnect(&rank),
        "destroy" => rank = endings::destroy(rank),
        "close" => endings::close(&rank),
        "decline" => endings::decline(&rank),
        "killed" => hardship::killed(&rank),
        "deaf" => hardship::deaf(&rank),
        "flood" => hardship::flood(&rank),
        "strangers" => hardship::strangers(&rank),
        other => panic!("no scenario {other}"),
    }
    rank.leave().unwrap();
    println!("ok");
}

fn pattern(seed: u64, len: usize) -> Bytes {
    let period: Vec<u8> = (0..251).map(|at| (at + seed % 251) as u8).collect();
    Bytes::from(period.repeat(len / 251 + 1)).slice(..len)
}

fn go(rank: &Blocking, to: u32) {
    rank.send(to, GO, &[]).unwrap();
}

fn await_go(rank: &Blocking, from: u32) {
    rank.receive(Filter::tag(GO).from(from), Vec::new()).unwrap();
}

/// Keeps the links moving until the condition holds.
#[track_caller]
fn until(rank: &Blocking, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "still {:?}", census(rank));
        rank.wait_timeout(&mut std::future::pending::<()>(), Duration::from_millis(1));
    }
}

fn census(rank: &Blocking) -> Census {
    rank.wait(rank.census())
}

fn resident_mib() -> usize {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() / 256
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}
