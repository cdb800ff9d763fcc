//! `report_load HOSTS` joins that many hosts to the manager in `FAIRING_DIR`, for the benchmarks.
//!
//! Each has a key, a TLS link and a thread of its own, and reports through the agent's own state machine, with
//! load values that all change. It calls again when its link breaks. All end when standard input does.

use std::convert::Infallible;
use std::io::Read;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fairing_actors::host::Simulation;
use fairing_messages::HostName;
use fairing_messages::host::Load;
use fairing_node::home::Home;
use fairing_tests::harness::{DEADLINE, Invitation, Peer};

const LOAD_VALUES: [&str; 9] = [
    "load_1",
    "load_5",
    "load_15",
    "load_per_processor",
    "cpu_percent",
    "memory_free",
    "swap_free",
    "swap_used",
    "scratch_free",
];
/// Their joins share commits.
const JOINING_AT_ONCE: usize = 32;
/// As an agent does, once it has failed a few times.
const CALL_EVERY: Duration = Duration::from_secs(1);

fn load(_: &HostName) -> Load {
    LOAD_VALUES.iter().map(|&name| (name.into(), fastrand::f64())).collect()
}

fn report(peer: &Peer) -> Result<Infallible, Box<dyn std::error::Error>> {
    let mut link = peer.call()?;
    let mut host = Simulation::new(peer.name.clone(), peer.name.clone(), Peer::profile(64), Instant::now());
    loop {
        host.advance(load, Instant::now()).into_iter().try_for_each(|message| link.send(message))?;
        let message = link.receive(host.deadline().unwrap_or(Instant::now() + DEADLINE))?;
        message.into_iter().for_each(|message| host.on_message(message, Instant::now()));
    }
}

fn main() {
    let hosts: u32 =
        std::env::args().nth(1).and_then(|hosts| hosts.parse().ok()).expect("usage: report_load HOSTS");
    let invitation = Invitation::new(Home::for_client().expect("FAIRING_DIR is set").path(), hosts);
    let (numbers, peers) = (Mutex::new(1..=hosts), Mutex::new(Vec::new()));
    let join = || {
        for number in std::iter::from_fn(|| numbers.lock().unwrap().next()) {
            let peer = invitation.join(&format!("h{number}")).unwrap();
            peers.lock().unwrap().push(peer);
        }
    };
    std::thread::scope(|scope| (0..JOINING_AT_ONCE).for_each(|_| _ = scope.spawn(join)));
    for peer in peers.into_inner().unwrap() {
        let stay_linked = move || {
            loop {
                let Err(_) = report(&peer);
                std::thread::sleep(CALL_EVERY);
            }
        };
        std::thread::Builder::new().stack_size(256 << 10).spawn(stay_linked).unwrap();
    }
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}
