//! What messages mean.

use std::cell::RefCell;
use std::rc::Rc;

use fairing_node::rank::{
    Blocking, Bytes, Census, Completion, Envelope, Error, Filter, Rank, Sent, Transports, actix,
};

use crate::{await_go, census, go, pattern, until};

const FIRST: u64 = 0x900d;

/// Small messages are there already when they are peeked at, and large ones are still at their sender.
pub fn conformance(rank: &Blocking) {
    for len in [8, 300_000] {
        if rank.rank() == 0 {
            let done = Completion::new();
            for tag in FIRST..FIRST + 5 {
                assert_ne!(rank.try_send(1, tag, &pattern(tag, len), Some(&done)).unwrap(), Sent::NoResource);
            }
            rank.wait(done).unwrap();
            assert_eq!(rank.receive(Filter::tag(0xabc), vec![0; 8]).unwrap().data(), b"back");
        } else {
            let tag = |offset| Filter::tag(FIRST + offset);
            let envelope = |offset| Some(Envelope { source: 0, tag: FIRST + offset, len });
            assert_eq!(rank.peek(Filter::tag(0xbad)), None);
            assert!(rank.claim(Filter::tag(0xbad)).is_none());

            assert_eq!(rank.receive(tag(4), vec![0; len]).unwrap().data(), pattern(FIRST + 4, len));
            assert_eq!(census(rank).unexpected_messages, 4);

            assert_eq!(rank.peek(tag(0)), envelope(0));
            assert_eq!(rank.receive(tag(0), vec![0; len]).unwrap().data(), pattern(FIRST, len));

            let claim = rank.claim(tag(1)).unwrap();
            assert_eq!(rank.peek(tag(1)), None);
            assert_eq!(rank.wait(claim.receive_all()).unwrap().data(), pattern(FIRST + 1, len));

            assert_eq!(rank.discard(tag(2)), envelope(2));
            assert_eq!(rank.peek(tag(2)), None);

            rank.claim(tag(3)).unwrap().discard();
            rank.send(0, 0xabc, b"back").unwrap();
        }
        assert_eq!(census(rank), Census { endpoints: 1, ..Census::default() });
        rank.barrier().unwrap();
    }
}

/// Three ranks, of which 0 receives.
pub fn matching(rank: &Blocking) {
    const LARGE: usize = 64 << 10;
    match rank.rank() {
        2 => rank.send(0, 7, b"from 2").unwrap(),
        1 => {
            await_go(rank, 0);
            rank.send(0, 7, b"from 1").unwrap();
            let done = Completion::new();
            // Large and small in turn, under one tag, and then sixteen large ones with a tag each.
            let mixed = [LARGE, 1, 3 * LARGE, 0, 20_000].map(|len| (50, len));
            for (tag, len) in mixed.into_iter().chain((100..116).map(|tag| (tag, LARGE))).chain([
                (60, 100),
                (61, LARGE),
                (62, 3),
            ]) {
                assert_ne!(rank.try_send(0, tag, &pattern(tag, len), Some(&done)).unwrap(), Sent::NoResource);
            }
            rank.wait(done).unwrap();
        }
        _ => {
            let aimed = rank.as_async().receive(Filter::tag(7).from(1), vec![0; 8]);
            until(rank, || rank.peek(Filter::tag(7).from(2)).is_some());
            go(rank, 1);
            assert_eq!(rank.wait(aimed).unwrap().data(), b"from 1");
            assert_eq!(rank.receive(Filter::tag(7), vec![0; 8]).unwrap().source, 2);

            for tag in (100..116).rev() {
                assert_eq!(
                    rank.receive(Filter::tag(tag), vec![0; LARGE]).unwrap().data(),
                    pattern(tag, LARGE)
                );
            }
            for len in [LARGE, 1, 3 * LARGE, 0, 20_000] {
                assert_eq!(
                    rank.receive(Filter::tag(48).ignoring(3), vec![0; 3 * LARGE]).unwrap().data(),
                    pattern(50, len)
                );
            }
            for (tag, len) in [(60, 100), (61, LARGE)] {
                let Err(Error::Truncated(short)) = rank.receive(Filter::tag(tag), vec![0; 10]) else {
                    panic!("it fitted")
                };
                assert_eq!((short.len, short.data()), (len, &pattern(tag, 10)[..]));
            }
            assert_eq!(rank.receive(Filter::ANY, vec![0; 10]).unwrap().data(), pattern(62, 3));
        }
    }
}

/// A receive is dropped before, while and after its message comes.
pub fn cancel(rank: &Blocking) {
    for len in [5, 4 << 20] {
        if rank.rank() == 0 {
            await_go(rank, 1);
            (1..=2).for_each(|tag| rank.send(1, tag, &pattern(tag, len)).unwrap());
            go(rank, 1);
            continue;
        }
        let (either, receive) =
            (Filter::tag(0).ignoring(3), |filter| rank.as_async().receive(filter, vec![0; len]));
        assert_eq!(receive(either).cancel(), Some(vec![0; len]));
        go(rank, 0);
        until(rank, || rank.peek(either).is_some());
        drop(receive(either));
        let second = receive(Filter::tag(2));
        await_go(rank, 0);
        drop(second);
        for tag in 1..=2 {
            assert_eq!(rank.receive(either, vec![0; len]).unwrap().data(), pattern(tag, len));
        }
    }
}

pub fn active(rank: &Blocking) {
    const ECHO: u8 = 1;
    const ANSWER: u8 = 2;
    let answers = Rc::new(RefCell::new(Vec::new()));
    let collected = answers.clone();
    rank.on_active(ANSWER, move |_, message| {
        collected.borrow_mut().push((message.header.to_vec(), message.payload))
    })
    .unwrap();
    rank.on_active(ECHO, |rank, message| {
        assert_ne!(
            rank.try_send_active(message.source, ANSWER, message.header, &[message.payload], None).unwrap(),
            Sent::NoResource
        );
    })
    .unwrap();

    let buffers = [pattern(1, 100_000), Bytes::new(), pattern(2, 7), pattern(3, 200_000)];
    for to in [1 - rank.rank(), rank.rank()] {
        rank.send_active(to, 99, b"nobody takes this", &buffers).unwrap();
        rank.send_active(to, ECHO, b"header", &buffers).unwrap();
        until(rank, || !answers.borrow().is_empty());
        assert_eq!(answers.take(), [(b"header".to_vec(), buffers.concat().into())]);
    }
    let too_many = vec![Bytes::new(); rank.limits().active_buffers + 1];
    assert!(matches!(rank.send_active(0, ECHO, &[], &too_many), Err(Error::OverLimit { .. })));
    assert!(matches!(rank.send_active(2, ECHO, &[], &[]), Err(Error::NoSuchRank { rank: 2, size: 2 })));
    rank.barrier().unwrap();
    assert_eq!(census(rank).unhandled_messages, 2);
    until(rank, || census(rank).buffers_on_loan == 0);
    assert!(buffers[0].is_unique());
}

/// Every rank calls every other at the same moment.
pub fn everyone(rank: &Blocking) {
    let (me, size) = (rank.rank(), rank.size());
    let gathered = rank.allgather(&pattern(me.into(), me as usize)).unwrap();
    assert_eq!(gathered, (0..size).map(|other| pattern(other.into(), other as usize)).collect::<Vec<_>>());
    for to in 0..size {
        assert_eq!(rank.try_send(to, 1, &me.to_le_bytes(), None).unwrap(), Sent::Done);
    }
    for from in 0..size {
        assert_eq!(rank.receive(Filter::tag(1).from(from), vec![0; 4]).unwrap().data(), from.to_le_bytes());
    }
    let mapped = std::fs::read_to_string("/proc/self/maps").unwrap().matches("fairing-link").count();
    println!("{mapped} in shared memory");
    // A rank that left now would take a link away from one that is still counting.
    rank.barrier().unwrap();
}

/// Each rank sends and receives a large message at once, in two tasks.
pub fn asynchronous(transports: Transports) {
    actix::System::new().block_on(async {
        let rank = Rc::new(Rank::join_with(transports).await.unwrap());
        let (me, peer, sender) = (rank.rank(), 1 - rank.rank(), rank.clone());
        let sending = actix::spawn(async move {
            sender.send(peer, 1, &pattern(me.into(), 3 << 20)).await.unwrap();
            for number in 0..200_000u64 {
                sender.send(peer, 2, &number.to_le_bytes()).await.unwrap();
            }
        });
        let large = rank.next(Filter::tag(1)).await.unwrap().receive_all().await.unwrap();
        assert_eq!(large.data(), pattern(peer.into(), 3 << 20));
        for number in 0..200_000u64 {
            assert_eq!(rank.receive(Filter::tag(2), vec![0; 8]).await.unwrap().data(), number.to_le_bytes());
        }
        sending.await.unwrap();
        rank.barrier().await.unwrap();
        Rc::into_inner(rank).unwrap().leave().await.unwrap();
    });
}

/// Data that is queued goes on moving whatever the rank waits for, and waits end when they should.
pub fn waiting(rank: &Blocking) {
    const LEN: usize = 6 << 20;
    assert!(matches!(
        (rank.flush(9), rank.close(9)),
        (Err(Error::NoSuchRank { .. }), Err(Error::NoSuchRank { .. }))
    ));
    let (message, mut done) = (pattern(0, LEN), Completion::new());
    for _ in 0..20 {
        if rank.rank() == 0 {
            assert_eq!(rank.try_send(1, 1, &message, Some(&done)).unwrap(), Sent::InProgress);
            rank.poll(&mut done);
            await_go(rank, 1);
        } else {
            let receive = rank.next(Filter::tag(1)).unwrap().receive_all();
            go(rank, 0);
            assert_eq!(rank.wait(receive).unwrap().len, LEN);
        }
        rank.barrier().unwrap();
    }
    rank.wait(done).unwrap();
    rank.wait(rank.progress_towards(1 - rank.rank()));

    // Rank 0 streams until it is told to stop, which happens only if the timeout is kept.
    if rank.rank() == 0 {
        while rank.discard(Filter::ANY).is_none() {
            rank.send_active(1, 99, &[0; 1000], &[]).unwrap();
        }
    } else {
        until(rank, || census(rank).unhandled_messages > 0);
        assert!(
            rank.wait_timeout(&mut std::future::pending::<()>(), std::time::Duration::from_millis(10))
                .is_none()
        );
        go(rank, 0);
    }
    rank.barrier().unwrap();
}
