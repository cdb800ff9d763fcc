//! Buffered reads for links of which a manager has thousands, and most of which carry little.

use std::io::{self, Read};
use std::ops::Range;

const SIZES: (usize, usize) = (512, 32 << 10);

/// Unlike a `BufReader`, it grows only while reads fill it.
pub struct ReadAhead<R> {
    pub source: R,
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl<R> ReadAhead<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), unread: 0..0 }
    }

    pub fn has_bytes(&self) -> bool {
        !self.unread.is_empty()
    }
}

impl<R: Read> Read for ReadAhead<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if !self.has_bytes() {
            if self.unread.end == self.buffer.len() {
                self.buffer.resize((self.buffer.len() * 4).clamp(SIZES.0, SIZES.1), 0);
            }
            self.unread = 0..self.source.read(&mut self.buffer)?;
        }
        let count = (&self.buffer[self.unread.clone()]).read(into)?;
        self.unread.start += count;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_stream_earns_the_large_buffer() {
        for (length, size) in [(100, SIZES.0), (200_000, SIZES.1)] {
            let stream: Vec<u8> = (0..=250).cycle().take(length).collect();
            let (mut reader, mut read) = (ReadAhead::new(&stream[..]), Vec::new());
            reader.read_to_end(&mut read).unwrap();
            assert_eq!((read == stream, reader.buffer.len()), (true, size));
        }
    }
}
