//! One fence among 4,096 simulated peers, with every invariant checked.
//!
//! Virtual time counts hops alone: 50 µs for the network, 10 for a local socket and 1 for a mailbox.
//! Wall time is what one core takes to play all the peers.

use std::time::Instant;

use fairing_messages::fence::{Algorithm, FenceOptions};
use fairing_tests::sim;

const PEERS: u32 = 4096;
const BYTES_EACH: usize = 8;

fn main() {
    println!("{PEERS} peers, {BYTES_EACH} bytes each");
    println!("{:<10} {:>10} {:>10} {:>12} {:>8}", "shape", "frames", "MiB sent", "virtual ms", "wall s");
    for width in [Some(2), Some(8), Some(64), None] {
        let (algorithm, shape) = match width {
            Some(width) => (Algorithm::Tree, format!("tree of {width}")),
            None => (Algorithm::Ring, "ring".to_owned()),
        };
        let started = Instant::now();
        let report = sim::one_fence(PEERS, FenceOptions { algorithm, width, timeout: None }, BYTES_EACH)
            .unwrap_or_else(|violation| panic!("{shape}: {violation:?}"));
        println!(
            "{shape:<10} {:>10} {:>10.1} {:>12.2} {:>8.1}",
            report.counts.frames,
            report.counts.bytes as f64 / f64::from(1 << 20),
            report.elapsed().as_secs_f64() * 1e3,
            started.elapsed().as_secs_f64(),
        );
    }
}
