//! Keeping the lines of different ranks apart.

use std::io::Write;

use bytes::Bytes;

/// A longer line is passed on in pieces.
const MAX_LINE: usize = 16 << 20;

/// Holds back the unfinished line of one of a rank's streams.
#[derive(Default)]
pub(super) struct Splitter(Vec<u8>);

impl Splitter {
    pub fn push(&mut self, bytes: &[u8]) -> Bytes {
        let whole = match bytes.iter().rposition(|&byte| byte == b'\n') {
            Some(newline) => newline + 1,
            None if self.0.len() + bytes.len() >= MAX_LINE => bytes.len(),
            None => 0,
        };
        self.0.extend_from_slice(&bytes[..whole]);
        let lines = if whole > 0 { self.finish() } else { Bytes::new() };
        self.0.extend_from_slice(&bytes[whole..]);
        lines
    }

    pub fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.0).into()
    }
}

/// Joins what the ranks wrote to one stream. It adds a newline only between a rank's unfinished line
/// and another rank's output, so a stream that only one rank writes to passes byte for byte.
pub struct Merger {
    label: bool,
    /// The stream is a terminal in raw mode. Only rank 0 has a terminal of its own to end its lines.
    is_raw: bool,
    /// The rank whose line is unfinished.
    open: Option<u32>,
}

impl Merger {
    pub fn new(label: bool, is_raw: bool) -> Self {
        Self { label, is_raw, open: None }
    }

    pub fn write(&mut self, rank: u32, bytes: &[u8], out: &mut impl Write) -> std::io::Result<()> {
        if self.open.take_if(|open| *open != rank).is_some() {
            out.write_all(if self.is_raw { b"\r\n" } else { b"\n" })?;
        }
        if self.label {
            let label = format!("{rank}: ");
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                if self.open.take().is_none() {
                    out.write_all(label.as_bytes())?;
                }
                out.write_all(line)?;
            }
        } else if self.is_raw && rank != 0 {
            out.write_all(&bytes.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]))?;
        } else {
            out.write_all(bytes)?;
        }
        self.open = (!bytes.ends_with(b"\n")).then_some(rank);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_raw_terminal_gets_carriage_returns() {
        let (mut merger, mut out) = (Merger::new(false, true), Vec::new());
        for (rank, text) in [(0, "a\n$ "), (1, "x\ny\n")] {
            merger.write(rank, text.as_bytes(), &mut out).unwrap();
        }
        assert_eq!(out, b"a\n$ \r\nx\r\ny\r\n");
    }

    #[test]
    fn lines_stay_whole_and_labelled() {
        let (mut splitters, mut merger, mut out) =
            ([Splitter::default(), Splitter::default()], Merger::new(true, false), Vec::new());
        let mut pieces = Vec::new();
        for (rank, text) in [(0, "a"), (1, "x\ny"), (0, "b\nc\nd"), (1, "z")] {
            pieces.push((rank, splitters[rank as usize].push(text.as_bytes())));
        }
        pieces.extend((0..).zip(splitters.iter_mut().map(Splitter::finish)));
        pieces
            .iter()
            .filter(|(_, piece)| !piece.is_empty())
            .for_each(|(rank, piece)| merger.write(*rank, piece, &mut out).unwrap());
        assert_eq!(String::from_utf8(out).unwrap(), "1: x\n0: ab\n0: c\n0: d\n1: yz");
    }
}
