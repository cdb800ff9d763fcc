//! An established connection, as an endpoint's transport.

use std::io::{self, IoSlice, Read, Write};
use std::task::{Context, Poll};

use fairing_actors::endpoint::Transport;
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use super::Stream;
use crate::link::Socket;
use crate::link::read_ahead::ReadAhead;

/// Encrypted at a time, and still in the cache when it is written.
const WRITE_BEHIND: usize = 128 << 10;

pub struct Encrypted {
    connection: rustls::Connection,
    /// rustls alone would read 4 KiB at a time.
    socket: ReadAhead<Socket>,
}

impl Encrypted {
    pub fn new(stream: Stream) -> io::Result<Self> {
        match stream {
            TlsStream::Client(stream) => Self::from_parts(stream.into_inner()),
            TlsStream::Server(stream) => Self::from_parts(stream.into_inner()),
        }
    }

    fn from_parts((stream, connection): (TcpStream, impl Into<rustls::Connection>)) -> io::Result<Self> {
        let mut connection = connection.into();
        connection.set_buffer_limit(Some(WRITE_BEHIND));
        Ok(Self { connection, socket: ReadAhead::new(Socket::new(stream.into_std()?)?) })
    }
}

impl Read for Encrypted {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.connection.wants_read() {
            let closed = self.connection.read_tls(&mut self.socket)? == 0;
            self.connection
                .process_new_packets()
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            if closed {
                break;
            }
        }
        self.connection.reader().read(into)
    }
}

impl Write for Encrypted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        self.connection.writer().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut self.socket.source)?;
        }
        Ok(())
    }
}

impl Transport for Encrypted {
    fn poll_ready(&mut self, cx: &mut Context<'_>, read: bool, write: bool) -> Poll<io::Result<()>> {
        let has_bytes = !self.connection.wants_read() || self.socket.has_bytes();
        if read && has_bytes { Poll::Ready(Ok(())) } else { self.socket.source.poll_ready(cx, read, write) }
    }
}
