//! A work queue: rank 0 hands out ranges of numbers, and the other ranks send back the primes in them.
//!
//!     cargo build --release --bin fairing --example work_queue
//!     target/release/fairing run -n 4 target/release/examples/work_queue 10000000
//!
//! Nobody knows how long an answer will be, so the manager claims each one first, and then makes a
//! buffer of just that size.

use std::error::Error;
use std::ops::Range;

use fairing_node::rank::{Blocking, Filter};

const MANAGER: u32 = 0;
const PIECE: u64 = 100_000;
/// Work is tagged with the start of its range, and so is its answer. This tag ends a worker.
const STOP: u64 = u64::MAX;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let limit: u64 = std::env::args().nth(1).ok_or("usage: work_queue LIMIT")?.parse()?;
    let rank = Blocking::join()?;
    match (rank.rank(), rank.size()) {
        (_, 1) => return Err("start it with `fairing run -n RANKS`, and at least two ranks".into()),
        (MANAGER, _) => manage(&rank, limit)?,
        _ => work(&rank)?,
    }
    Ok(rank.leave()?)
}

fn manage(rank: &Blocking, limit: u64) -> Result<()> {
    let mut starts = (0..limit).step_by(PIECE as usize);
    // Says whether there was any work left to give.
    let mut employ = |worker| match starts.next() {
        Some(start) => rank.send(worker, start, &limit.min(start + PIECE).to_le_bytes()).map(|()| true),
        None => rank.send(worker, STOP, &[]).map(|()| false),
    };
    let mut busy = 0;
    for worker in 1..rank.size() {
        busy += u32::from(employ(worker)?);
    }

    let (mut count, mut largest) = (0, 0);
    while busy > 0 {
        let claim = rank.next(Filter::ANY)?;
        let envelope = claim.envelope();
        let answer = rank.wait(claim.receive(vec![0; envelope.len]))?;
        busy -= u32::from(!employ(envelope.source)?);

        let (primes, _) = answer.data().as_chunks();
        count += primes.len();
        largest = primes.last().map_or(largest, |&last| largest.max(u64::from_le_bytes(last)));
    }
    println!("{count} primes below {limit}; the largest is {largest}");
    Ok(())
}

fn work(rank: &Blocking) -> Result<()> {
    loop {
        let order = rank.receive(Filter::ANY.from(MANAGER), vec![0; 8])?;
        if order.tag == STOP {
            return Ok(());
        }
        let answer: Vec<u8> = primes(order.tag..u64::from_le_bytes(order.data().try_into()?))
            .flat_map(u64::to_le_bytes)
            .collect();
        rank.send(MANAGER, order.tag, &answer)?;
    }
}

/// A sieve of Eratosthenes over one range.
fn primes(range: Range<u64>) -> impl Iterator<Item = u64> {
    let mut is_prime: Vec<bool> = range.clone().map(|number| number >= 2).collect();
    for factor in 2..=range.end.isqrt() {
        let first = range.start.next_multiple_of(factor).max(factor * factor);
        (first..range.end)
            .step_by(factor as usize)
            .for_each(|multiple| is_prime[(multiple - range.start) as usize] = false);
    }
    range.zip(is_prime).filter_map(|(number, is_prime)| is_prime.then_some(number))
}
