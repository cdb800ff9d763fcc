//! Two interfaces, joined by their real outboxes and decoders.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::mpsc;
use std::task::{Poll, Waker};

use fairing_messages::frame::{Lane, MessageHeader};
use fairing_messages::rank::Signal;
use proptest::prelude::*;

use super::*;
use crate::endpoint::matching::Filter;
use crate::endpoint::{Arrival, Completion, Decoder, Inbox, Outbox, Room, Sent};
use crate::pool::Buffer;

/// Small enough that credit and announcements run out all the time.
const LIMITS: Limits = Limits {
    message: 1000,
    eager: 50,
    unexpected: 600,
    announcements: 4,
    active_header: 0,
    active_payload: 0,
    active_buffers: 0,
    backlog: 200,
};

struct Side {
    interface: Interface,
    peer: u32,
    link: u32,
}

impl Inbox for Side {
    fn room(&mut self, _: Lane, header: MessageHeader, head: &[u8]) -> Room {
        let Some((Signal::Data { id }, _)) = Signal::parse(header.handler, head) else {
            panic!("a stray payload")
        };
        Room::Buffer(self.interface.room_for(self.link, id, header.payload).unwrap_or_default().into())
    }

    fn deliver(&mut self, arrival: Arrival<'_>) -> Result<(), LinkError> {
        let (signal, rest) = Signal::parse(arrival.header.handler, arrival.head).unwrap();
        self.interface.on_signal(self.peer, self.link, signal, rest, arrival.payload.map(Buffer::into_vec))
    }
}

/// Gives at most so many bytes, and then would block.
struct Trickle<'a>(&'a mut VecDeque<u8>, usize);

impl Read for Trickle<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let limit = into.len().min(self.1);
        if self.0.is_empty() {
            Err(io::ErrorKind::WouldBlock.into())
        } else {
            self.0.read(&mut into[..limit])
        }
    }
}

struct Pair {
    sides: [Side; 2],
    ends: [(Outbox, Decoder, VecDeque<u8>); 2],
}

impl Pair {
    fn new() -> Self {
        let mut sides =
            [0, 1].map(|me| Side { interface: Interface::new(me, 2, LIMITS), peer: 1 - me, link: 1 });
        Self { ends: Self::attach(&mut sides), sides }
    }

    fn attach(sides: &mut [Side; 2]) -> [(Outbox, Decoder, VecDeque<u8>); 2] {
        let outboxes = sides.each_mut().map(|side| side.interface.attach(side.peer).unwrap().1);
        outboxes.map(|outbox| (outbox.clone(), Decoder::new(outbox), VecDeque::new()))
    }

    /// Moves some bytes towards `to`, and says whether there were any.
    fn carry(&mut self, to: usize, bytes: usize) -> bool {
        let outbox = self.ends[1 - to].0.clone();
        let (_, decoder, incoming) = &mut self.ends[to];
        outbox.write_to(incoming).unwrap();
        decoder.read_from(&mut Trickle(incoming, bytes), &mut self.sides[to]).unwrap() > 0
    }

    fn settle(&mut self) {
        while self.carry(0, usize::MAX) | self.carry(1, usize::MAX) {}
    }
}

#[derive(Clone, Debug)]
enum Move {
    Send { len: usize },
    Carry { to: usize, bytes: usize },
    Post { room: usize },
    Poll,
    Cancel,
    Discard,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let size = || prop_oneof![3 => 0usize..50, 1 => 0usize..300];
    let one = prop_oneof![
        4 => size().prop_map(|len| Move::Send { len }),
        6 => (0usize..2, 1usize..200).prop_map(|(to, bytes)| Move::Carry { to, bytes }),
        3 => size().prop_map(|room| Move::Post { room }),
        3 => Just(Move::Poll),
        1 => Just(Move::Cancel),
        1 => Just(Move::Discard),
    ];
    prop::collection::vec(one, 0..300)
}

fn counted(results: &mpsc::Sender<Result<(), LinkError>>) -> Completion {
    let results = results.clone();
    Completion::new(move |result| _ = results.send(result))
}

proptest! {
    /// The tag of each message is its number, and there is one receive at a time.
    #[test]
    fn every_message_is_taken_once_in_order_and_every_send_completes(moves in moves()) {
        let (mut pair, (results, completed)) = (Pair::new(), mpsc::channel());
        let (mut sent, mut taken, mut receive) = (Vec::new(), 0, None);
        let finish = [Move::Carry { to: 0, bytes: 4096 }, Move::Carry { to: 1, bytes: 4096 }, Move::Post { room: 300 }, Move::Poll];
        for next in moves.into_iter().chain(finish.into_iter().cycle().take(400)) {
            let receiver = &mut pair.sides[1].interface;
            match (next, receive) {
                (Move::Send { len }, _) => {
                    let (data, done) = (vec![sent.len() as u8; len], counted(&results));
                    if pair.sides[0].interface.try_send(1, sent.len() as u64, (&data).into(), Some(&done)).unwrap() == Sent::NoResource {
                        prop_assert_eq!(done.outstanding(), 0);
                    } else {
                        sent.push(data);
                    }
                }
                (Move::Carry { to, bytes }, _) => _ = pair.carry(to, bytes),
                (Move::Post { room }, None) => receive = Some(receiver.receive(Filter::ANY, vec![0; room])),
                (Move::Cancel, Some(id)) => receive = (receiver.cancel(id), None).1,
                (Move::Poll, Some(id)) => {
                    let Poll::Ready(result) = receiver.poll_receive(id, Waker::noop()) else { continue };
                    let fits = result.is_ok();
                    let (Ok(message) | Err(Error::Truncated(message))) = result else { panic!("{result:?}") };
                    prop_assert_eq!((message.tag, message.len, fits), (taken as u64, sent[taken].len(), message.len <= message.buffer.len()));
                    prop_assert!(sent[taken].starts_with(message.data()));
                    (taken, receive) = (taken + 1, None);
                }
                (Move::Discard, None) => {
                    let Some(message) = receiver.claim(Filter::ANY) else { continue };
                    prop_assert_eq!(message.envelope().tag, taken as u64);
                    receiver.discard(message);
                    taken += 1;
                }
                _ => {}
            }
        }
        prop_assert_eq!(taken, sent.len());
        prop_assert!(pair.sides[1].interface.transfers.is_empty());
        drop(results);
        prop_assert!(completed.try_iter().all(|result| result.is_ok()));
        prop_assert_eq!(completed.try_recv(), Err(mpsc::TryRecvError::Disconnected), "a send is still open");
    }
}

#[test]
fn closes_that_cross_decline_each_others_offers_and_both_complete() {
    let (mut pair, (offers, declined), (closes, closed)) = (Pair::new(), mpsc::channel(), mpsc::channel());
    for Side { interface, peer, .. } in &mut pair.sides {
        assert_eq!(
            interface.try_send(*peer, 0, (&[0; 100]).into(), Some(&counted(&offers))),
            Ok(Sent::InProgress)
        );
        interface.close(*peer, false, counted(&closes));
    }
    pair.settle();
    assert_eq!(declined.try_iter().collect::<Vec<_>>(), [Err(LinkError::Closed), Err(LinkError::Closed)]);
    assert_eq!(closed.try_iter().collect::<Vec<_>>(), [Ok(()), Ok(())]);
}

#[test]
fn a_link_that_breaks_is_reported_by_the_next_send() {
    let interface = &mut Pair::new().sides[0].interface;
    assert_eq!(interface.try_send(1, 0, b"lost".into(), None), Ok(Sent::Done));
    interface.on_link_ended(1, 1, &LinkError::PeerGone);
    assert_eq!(
        interface.try_send(1, 0, b"next".into(), None),
        Err(Error::Link { rank: 1, cause: LinkError::PeerGone })
    );
}

#[test]
fn a_peer_that_ignores_the_limits_loses_its_link() {
    let floods = [
        |_| Signal::Eager { tag: 0 },
        |id| Signal::Announce { tag: 0, id, len: 1 },
        |id| Signal::Data { id },
    ];
    for flood in floods {
        let interface = &mut Pair::new().sides[0].interface;
        let accepted =
            (0..100).take_while(|&id| interface.on_signal(1, 1, flood(id), &[], None).is_ok()).count();
        assert!(accepted <= 2 * LIMITS.unexpected / sending::MESSAGE_COST);
    }
}

impl Pair {
    /// Closes from side 0, and makes the next link.
    fn reconnect(&mut self) {
        self.sides[0].interface.close(1, false, Completion::holding(()));
        self.settle();
        for side in &mut self.sides {
            side.interface.on_link_ended(side.peer, side.link, &LinkError::PeerGone);
            side.link += 1;
        }
        self.ends = Self::attach(&mut self.sides);
    }
}

#[test]
fn new_links_bring_no_new_credit_until_messages_are_taken() {
    let (mut pair, mut eager) = (Pair::new(), 0);
    for _ in 0..20 {
        if pair.sides[0].interface.connect(1).is_ok() && pair.sides[0].interface.is_eager(1, 4) {
            assert_eq!(pair.sides[0].interface.try_send(1, 0, b"data".into(), None), Ok(Sent::Done));
            eager += 1;
        }
        pair.reconnect();
    }
    assert_eq!(eager, LIMITS.unexpected / (4 + sending::MESSAGE_COST));

    while pair.sides[1].interface.try_receive(Filter::ANY, &mut [0; 4]).is_some() {}
    pair.settle();
    assert!(pair.sides[0].interface.is_eager(1, 4));
}

#[test]
fn a_claim_outlives_a_close_and_is_not_mistaken_for_a_later_message() {
    let mut pair = Pair::new();
    let claims = [1, 2].map(|byte| {
        // As after `renew`, the sender uses the same id again.
        pair.sides[0].interface.announcements_made = 0;
        assert_eq!(pair.sides[0].interface.try_send(1, 0, (&[byte; 100]).into(), None), Ok(Sent::InProgress));
        pair.settle();
        let claim = pair.sides[1].interface.claim(Filter::ANY).unwrap();
        pair.sides[1].interface.close(0, false, Completion::holding(()));
        pair.reconnect();
        (byte, claim)
    });
    for (byte, claim) in claims {
        let receiver = &mut pair.sides[1].interface;
        let receive = receiver.receive_claimed(claim, vec![0; 100]);
        assert!(
            matches!(receiver.poll_receive(receive, Waker::noop()), Poll::Ready(Ok(message)) if message.data() == [byte; 100])
        );
    }
}

#[test]
fn a_close_that_was_given_up_does_not_pass_for_a_clean_end() {
    let mut pair = Pair::new();
    pair.sides[0].interface.close(1, false, Completion::holding(()));
    assert_eq!(pair.sides[1].interface.try_send(0, 0, b"lost".into(), None), Ok(Sent::Done));
    while pair.carry(1, usize::MAX) {}
    let (sender, (results, flushed)) = (&mut pair.sides[1].interface, mpsc::channel());
    sender.on_link_ended(0, 1, &LinkError::PeerGone);
    sender.flush(0, counted(&results));
    assert_eq!(flushed.try_recv(), Ok(Err(LinkError::PeerGone)));
}
