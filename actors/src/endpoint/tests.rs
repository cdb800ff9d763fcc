use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::mpsc;

use bytes::Bytes;
use fairing_messages::codec;
use fairing_messages::frame::{
    self, FrameError, FrameHeader, Lane, MAX_CHUNK, MessageHeader, Routed, WINDOW,
};
use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Note {
    bulk: bool,
    text: Vec<u8>,
}

impl Routed for Note {
    fn lane(&self) -> Lane {
        if self.bulk { Lane::Bulk } else { Lane::Control }
    }
}

/// One direction of a connection, which moves at most `bite` bytes at a time.
struct Pipe {
    bytes: VecDeque<u8>,
    bite: usize,
}

impl Pipe {
    fn new(bite: usize) -> Self {
        Self { bytes: VecDeque::new(), bite }
    }
}

impl Read for Pipe {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let limit = into.len().min(self.bite);
        if self.bytes.is_empty() {
            Err(io::ErrorKind::WouldBlock.into())
        } else {
            self.bytes.read(&mut into[..limit])
        }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(&bytes[..bytes.len().min(self.bite)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Collector {
    no_room: bool,
    keep_receipts: bool,
    receipts: Vec<Receipt>,
    messages: Vec<(Note, Vec<u8>)>,
}

impl Inbox for Collector {
    fn room(&mut self, _: Lane, header: MessageHeader, _: &[u8]) -> Room {
        if self.no_room { Room::Later } else { Room::Buffer(vec![0; header.payload.min(16 << 20)].into()) }
    }

    fn deliver(&mut self, arrival: Arrival<'_>) -> Result<(), LinkError> {
        self.receipts.extend(self.keep_receipts.then(|| arrival.receipt()));
        let note = codec::decode(arrival.head).map_err(|error| LinkError::Malformed(error.to_string()))?;
        self.messages.push((note, arrival.payload.as_deref().unwrap_or_default().to_vec()));
        Ok(())
    }
}

/// Side 0 sends and side 1 receives.
struct Pair {
    outboxes: [Outbox; 2],
    decoders: [Decoder; 2],
    pipes: [Pipe; 2],
    inbox: Collector,
}

impl Pair {
    fn new(bite: usize) -> Self {
        let outboxes = [Outbox::default(), Outbox::default()];
        let decoders = outboxes.clone().map(Decoder::new);
        Self { outboxes, decoders, pipes: [Pipe::new(bite), Pipe::new(bite)], inbox: Collector::default() }
    }

    fn send(&self, bulk: bool, payload: usize, done: Option<Completion>) {
        self.outboxes[0].post(&Note { bulk, text: Vec::new() }, &[vec![7; payload].into()], done);
    }

    fn settle(&mut self) {
        let mut moved = 1;
        while std::mem::take(&mut moved) > 0 {
            for side in [0, 1] {
                self.decoders[side].resume(&mut self.inbox).unwrap();
                moved += self.outboxes[side].write_to(&mut self.pipes[side]).unwrap().0;
                moved += self.decoders[1 - side].read_from(&mut self.pipes[side], &mut self.inbox).unwrap();
            }
        }
    }
}

fn feed(bytes: &[u8]) -> Result<usize, LinkError> {
    let (mut pipe, mut inbox) = (Pipe::new(usize::MAX), Collector { no_room: true, ..Default::default() });
    pipe.bytes.extend(bytes);
    let mut decoder = Decoder::new(Outbox::default());
    while decoder.read_from(&mut pipe, &mut inbox)? > 0 {}
    Ok(inbox.messages.len())
}

#[test]
fn control_overtakes_a_lane_that_waits_for_a_buffer() {
    let mut pair = Pair::new(usize::MAX);
    pair.inbox.no_room = true;
    pair.send(true, 3 * WINDOW, None);
    pair.settle();
    pair.send(false, 0, None);
    pair.settle();
    assert!(matches!(pair.inbox.messages[..], [(Note { bulk: false, .. }, _)]));
    assert!(pair.outboxes[0].backlog() >= 2 * WINDOW, "the sender stops when its credit is spent");

    pair.inbox.no_room = false;
    pair.settle();
    assert_eq!(pair.inbox.messages[1].1.len(), 3 * WINDOW);
}

#[test]
fn messages_that_wait_in_a_mailbox_hold_the_sender_back() {
    let mut pair = Pair::new(usize::MAX);
    pair.inbox.keep_receipts = true;
    (0..100).for_each(|_| pair.send(true, 100_000, None));
    pair.settle();
    assert!(pair.inbox.messages.len() <= WINDOW / 100_000 + 1);

    pair.inbox.keep_receipts = false;
    pair.inbox.receipts.clear();
    pair.settle();
    assert_eq!(pair.inbox.messages.len(), 100);
}

#[test]
fn a_counted_completion_fires_once_with_the_first_error() {
    for destroy in [false, true] {
        let (mut pair, (results, fired)) = (Pair::new(usize::MAX), mpsc::channel());
        let completion = Completion::new(move |result| results.send(result).unwrap());
        (0..3).for_each(|_| pair.send(true, 10_000, Some(completion.clone())));
        assert_eq!(completion.outstanding(), 3);
        drop(completion);
        assert!(fired.try_recv().is_err());
        if destroy {
            pair.outboxes[0].destroy()
        } else {
            pair.settle()
        }
        assert_eq!(
            fired.try_iter().collect::<Vec<_>>(),
            [if destroy { Err(LinkError::Cancelled) } else { Ok(()) }]
        );
    }
}

#[test]
fn another_version_is_refused_with_both_numbers() {
    let error = feed(b"FAIR\x63\0\0\0").unwrap_err().to_string();
    assert!(
        error.contains("version 99") && error.contains(&format!("version {}", frame::VERSION)),
        "{error}"
    );
    assert_eq!(feed(b"GET / HTTP/1.1\r\n"), Err(FrameError::Foreign.into()));
}

#[test]
fn false_lengths_are_refused() {
    let link = |frames: &[&[u8]]| feed(&[&frame::preamble()[..], &frames.concat()].concat());
    let too_large = |result| matches!(result, Err(LinkError::Frame(FrameError::TooLarge { .. })));
    assert!(too_large(link(&[&FrameHeader::Chunk(Lane::Bulk, MAX_CHUNK + 1).to_bytes()])));
    assert!(too_large(link(&[&FrameHeader::Chunk(Lane::Bulk, 13).to_bytes(), &[0xff; 13]])));
    assert_eq!(link(&[&FrameHeader::Credit(Lane::Bulk, 1).to_bytes()]), Err(FrameError::Credit.into()));
}

proptest! {
    #[test]
    fn messages_arrive_whole_and_in_order_however_the_bytes_are_cut(
        messages in prop::collection::vec(
            (any::<bool>(), prop::collection::vec(any::<u8>(), 0..50), prop::collection::vec(prop_oneof![0usize..40, 2000usize..40_000], 0..4)),
            0..12,
        ),
        bite in prop_oneof![3usize..30, 1000usize..100_000],
    ) {
        let mut pair = Pair::new(bite);
        let mut sent = Vec::new();
        for (bulk, text, sizes) in messages {
            let payload: Vec<Bytes> = sizes.iter().map(|&size| (0..size).map(|at| (at * size) as u8).collect()).collect();
            let note = Note { bulk, text };
            pair.outboxes[0].post(&note, &payload, Some(Completion::holding(())));
            sent.push((note, payload.concat()));
        }
        pair.settle();
        sent.sort_by_key(|(note, _)| note.bulk);
        prop_assert!(pair.inbox.messages == sent);
    }

    #[test]
    fn rubbish_yields_no_more_messages_than_it_has_headers(bytes in prop::collection::vec(prop_oneof![0u8..3, any::<u8>()], 0..200)) {
        let delivered = feed(&[&frame::preamble()[..], &bytes].concat()).unwrap_or(0);
        prop_assert!(delivered <= bytes.len() / MessageHeader::LEN);
    }
}
