//! How links end.

use std::cell::Cell;
use std::rc::Rc;

use fairing_node::rank::{Blocking, Census, Completion, Error, Filter, LinkError, Sent};

use crate::{await_go, census, descriptors, pattern, resident_mib, until};

const ROUNDS: u64 = 300;
const HANDLER: u8 = 5;

/// What a rank held before its links came and went.
struct Baseline {
    descriptors: usize,
    resident_mib: usize,
}

impl Baseline {
    fn take(rank: &Blocking) -> Self {
        let baseline = Self { descriptors: descriptors(), resident_mib: resident_mib() };
        rank.barrier().unwrap();
        baseline
    }

    fn is_regained(&self, rank: &Blocking) {
        rank.barrier().unwrap();
        until(rank, || census(rank) == Census::default() && descriptors() <= self.descriptors);
        // The allocator and the pool keep some memory at hand. One leaked buffer a round would be more.
        assert!(
            resident_mib() < self.resident_mib + 40,
            "from {} to {} MiB",
            self.resident_mib,
            resident_mib()
        );
        rank.barrier().unwrap();
    }
}

/// Each rank is the sender in turn, since only the lower one makes links.
pub fn disconnect(rank: &Blocking) {
    let (peer, message) = (1 - rank.rank(), [pattern(0, 256)]);
    let received = Rc::new(Cell::new(0u64));
    let (counted, expected) = (received.clone(), message[0].clone());
    rank.on_active(HANDLER, move |_, message| {
        counted.update(|count| count + u64::from(message.payload == expected))
    })
    .unwrap();
    // Its barrier also keeps the peer from sending before the handler is there.
    let (baseline, mut sent) = (Baseline::take(rank), 0u64);
    for sender in 0..2 {
        for _ in (0..ROUNDS).filter(|_| rank.rank() == sender) {
            rank.connect(peer).unwrap();
            sent += (0..300)
                .take_while(|_| {
                    rank.try_send_active(peer, HANDLER, &[], &message, None).unwrap() != Sent::NoResource
                })
                .count() as u64;
            rank.flush(peer).unwrap();
            rank.close(peer).unwrap();
        }
        rank.barrier().unwrap();
    }
    assert!(sent >= ROUNDS);
    assert_eq!(rank.allgather(&sent.to_le_bytes()).unwrap()[peer as usize], received.get().to_le_bytes()[..]);
    baseline.is_regained(rank);
}

pub fn destroy(mut rank: Blocking) -> Blocking {
    const LEN: usize = 256 << 10;
    let (peer, baseline) = (1 - rank.rank(), Baseline::take(&rank));
    for sender in 0..2 {
        let expected = pattern(0, LEN);
        rank.on_active(HANDLER, move |_, message| assert!(message.payload == expected, "part of a message"))
            .unwrap();
        rank.barrier().unwrap();
        for round in 0..if rank.rank() == sender { ROUNDS } else { 0 } {
            rank = rank.renew();
            rank.connect(peer).unwrap();
            let (buffer, done) = ([pattern(0, LEN)], Completion::new());
            while rank.try_send_active(peer, HANDLER, &[], &buffer, Some(&done)).unwrap() != Sent::NoResource
            {
            }
            if round % 2 == 0 {
                assert_eq!(rank.try_send(peer, 1, &buffer[0], Some(&done)).unwrap(), Sent::InProgress);
            }
            rank.start_flush(peer, &done).unwrap();
            assert!(done.outstanding() > 0);

            rank.destroy(peer);
            assert_eq!(done.outstanding(), 0);
            assert!(buffer[0].is_unique());
            assert!(matches!(rank.wait(done), Err(Error::Link(LinkError::Cancelled))));
        }
        baseline.is_regained(&rank);
    }
    rank
}

/// Send and then close, many times, while the other side does the same.
pub fn close(rank: &Blocking) {
    const TIMES: u64 = 5000;
    let peer = 1 - rank.rank();
    // Rank 1 also sends and closes, now and then, so that closes cross.
    let is_mine = |rank, number: u64| rank == 0 || number.is_multiple_of(10);
    for number in 0..TIMES {
        if is_mine(rank.rank(), number) {
            rank.send(peer, number, &[]).unwrap();
            rank.close(peer).unwrap();
        }
        if is_mine(peer, number) {
            assert_eq!(rank.receive(Filter::ANY, Vec::new()).unwrap().tag, number);
        }
    }
}

/// A close declines the large message that nobody has matched, and keeps the small one.
pub fn decline(rank: &Blocking) {
    if rank.rank() == 0 {
        let done = Completion::new();
        assert_eq!(rank.try_send(1, 1, &pattern(0, 1 << 20), Some(&done)).unwrap(), Sent::InProgress);
        rank.send(1, 2, b"small").unwrap();
        assert!(matches!(rank.wait(done), Err(Error::Link(LinkError::Closed))));
        await_go(rank, 1);
        // Rank 1 leaves now, so nothing more can come of it.
        assert!(matches!(rank.receive(Filter::tag(3).from(1), Vec::new()), Err(Error::Peer { rank: 1, .. })));
    } else {
        until(rank, || rank.peek(Filter::tag(2)).is_some());
        rank.close(0).unwrap();
        assert_eq!(rank.receive(Filter::ANY, vec![0; 5]).unwrap().data(), b"small");
        assert_eq!(rank.peek(Filter::ANY), None);
        crate::go(rank, 0);
    }
}
