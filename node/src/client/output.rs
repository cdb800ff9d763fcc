//! Writes the ranks' output on a thread of its own, so that a blocked reader never delays a signal.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, unbounded};
use fairing_actors::exec::step::Merger;
use fairing_messages::step::Stream;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::rank_files::OpenFiles;
use crate::sys::{self, Doorbell};

pub struct Piece {
    pub host: u32,
    pub rank: u32,
    pub stream: Stream,
    pub data: Bytes,
}

/// Its queues need no bound of their own: the hosts send no more until what they sent is written.
pub struct Writer {
    pieces: Sender<Piece>,
    written: Receiver<(u32, io::Result<()>)>,
    pub doorbell: Doorbell,
}

impl Writer {
    pub fn start(label: bool, raw_mode: bool, mut files: OpenFiles) -> io::Result<Self> {
        let ((pieces, to_write), (report, written), doorbell) =
            (unbounded::<Piece>(), unbounded(), Doorbell::new()?);
        let bell = doorbell.clone();
        std::thread::Builder::new().name("output".into()).spawn(move || {
            let (stdout, stderr) = (io::stdout(), io::stderr());
            let identity = |fd| rustix::fs::fstat(fd).ok().map(|file| (file.st_dev, file.st_ino));
            // Where both streams go to one place, an unfinished line on one is unfinished on the other.
            let one_place = identity(stdout.as_fd()) == identity(stderr.as_fd());
            let mut sinks = [stdout.as_fd(), stderr.as_fd()]
                .map(|fd| (Merger::new(label, raw_mode && fd.is_terminal()), BufWriter::new(Patient(fd))));
            for Piece { host, rank, stream, data } in to_write {
                let (merger, sink) = &mut sinks[if one_place { 0 } else { stream as usize }];
                let in_file = files.write(rank, stream, &data, label);
                let result =
                    in_file.unwrap_or_else(|| merger.write(rank, &data, sink).and_then(|()| sink.flush()));
                let _ = report.send((host, result));
                bell.ring();
            }
        })?;
        Ok(Self { pieces, written, doorbell })
    }

    pub fn write(&self, piece: Piece) {
        let _ = self.pieces.send(piece);
    }

    /// The host of each piece that has been dealt with since the last call.
    pub fn written(&self) -> impl Iterator<Item = (u32, io::Result<()>)> {
        self.doorbell.clear();
        self.written.try_iter()
    }
}

/// Waits for room even if whoever shares the descriptor has made it non-blocking.
struct Patient<'a>(BorrowedFd<'a>);

impl Write for Patient<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.0, bytes) {
                Err(Errno::AGAIN) => sys::poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?,
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
