//! Whatever a rank writes, the PMI-1 parser neither panics nor depends on how the bytes were cut.

#![no_main]

use fairing_messages::pmi::{ParseError, Parser, Request};

fn parse(bytes: &[u8], piece: usize) -> Result<Vec<Request>, ParseError> {
    let (mut parser, mut requests) = (Parser::default(), Vec::new());
    for piece in bytes.chunks(piece) {
        parser.push(piece);
        while let Some(request) = parser.next_request()? {
            requests.push(request);
        }
    }
    Ok(requests)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&piece, lines)) = input.split_first() {
        assert_eq!(parse(lines, usize::from(piece) + 1), parse(lines, usize::MAX));
    }
});
