//! Whatever follows the preamble, the decoder neither panics nor depends on how the bytes were cut.

#![no_main]

use std::io::Read;

use fairing_actors::endpoint::{Arrival, Decoder, Inbox, LinkError, Outbox, Room};
use fairing_messages::frame::{self, Lane, MessageHeader};
use fairing_messages::local::ToAgent;
use fairing_messages::peer::PeerMessage;
use fairing_messages::{codec, rank};

#[derive(Debug, Default, PartialEq)]
struct Messages(Vec<(Vec<u8>, Vec<u8>)>);

impl Inbox for Messages {
    fn room(&mut self, _: Lane, header: MessageHeader, _: &[u8]) -> Room {
        Room::Buffer(vec![0; header.payload.min(1 << 16)].into())
    }

    fn deliver(&mut self, arrival: Arrival<'_>) -> Result<(), LinkError> {
        let _ = (codec::decode::<PeerMessage>(arrival.head), codec::decode::<ToAgent>(arrival.head));
        let _ = rank::Signal::parse(arrival.header.handler, arrival.head);
        self.0.push((arrival.head.to_vec(), arrival.payload.as_deref().unwrap_or_default().to_vec()));
        Ok(())
    }
}

fn decode(mut bytes: &[u8], piece: u64) -> (Messages, LinkError) {
    let (mut decoder, mut messages) = (Decoder::new(Outbox::default()), Messages::default());
    loop {
        if let Err(ending) = decoder.read_from(&mut bytes.by_ref().take(piece), &mut messages) {
            return (messages, ending);
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&piece, frames)) = input.split_first() {
        let bytes = [&frame::preamble(), frames].concat();
        assert_eq!(decode(&bytes, u64::from(piece) + 1), decode(&bytes, u64::MAX));
    }
});
