//! Links for processes that have a plain event loop and no actors: clients, keepers and step servers.

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_actors::endpoint::{Arrival, Inbox, LinkError, Outbox, Pump, Room};
use fairing_actors::pool::Buffer;
use fairing_messages::codec;
use fairing_messages::frame::{Lane, MessageHeader, Routed};
use fairing_messages::local::{FromAgent, ToAgent};
use rustix::event::{PollFd, PollFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::home::{self, Home};
use crate::sys;

const RECONNECT_EVERY: Duration = Duration::from_millis(50);

/// A Unix socket on which messages of type `M` arrive.
pub struct Wire<M> {
    pump: Pump<UnixStream>,
    arrived: Arrived<M>,
    failure: Option<LinkError>,
}

struct Arrived<M>(VecDeque<(M, Bytes)>);

impl<M: DeserializeOwned> Inbox for Arrived<M> {
    fn room(&mut self, _: Lane, header: MessageHeader, _: &[u8]) -> Room {
        Room::Buffer(vec![0; header.payload].into())
    }

    fn deliver(&mut self, arrival: Arrival<'_>) -> Result<(), LinkError> {
        let message = codec::decode(arrival.head).map_err(|error| LinkError::Malformed(error.to_string()))?;
        self.0.push_back((message, arrival.payload.map(Buffer::freeze).unwrap_or_default()));
        Ok(())
    }
}

impl<M: DeserializeOwned> Wire<M> {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            pump: Pump::new(Box::new(stream), Outbox::default()),
            arrived: Arrived(VecDeque::new()),
            failure: None,
        })
    }

    /// Queues a message. It leaves when the loop next prepares to wait.
    pub fn send(&self, message: &(impl Serialize + Routed), payload: &[Bytes]) {
        self.pump.outbox.post(message, payload, None);
    }

    /// Writes what is queued, and says what to wait for.
    pub fn prepare(&mut self) -> PollFd<'_> {
        self.failure = self.failure.take().or(self.pump.write().err());
        let has_news = self.failure.is_some() || !self.arrived.0.is_empty();
        let write = if self.pump.is_blocked() || has_news { PollFlags::OUT } else { PollFlags::empty() };
        PollFd::new(&*self.pump.transport, PollFlags::IN | write)
    }

    /// Reads once. Call it when the socket is ready.
    pub fn read(&mut self) {
        self.failure = self.failure.take().or_else(|| self.pump.read(&mut self.arrived).err());
    }

    /// The next message that has been read. A failure comes after the last of them.
    pub fn next_message(&mut self) -> Result<Option<(M, Bytes)>, LinkError> {
        match (self.arrived.0.pop_front(), &self.failure) {
            (None, Some(failure)) => Err(failure.clone()),
            (message, _) => Ok(message),
        }
    }

    /// Blocks for the next message. There is none if the deadline comes first.
    pub fn wait(&mut self, deadline: Option<Instant>) -> Result<Option<(M, Bytes)>, LinkError> {
        loop {
            if let Some(message) = self.next_message()? {
                return Ok(Some(message));
            }
            if !sys::poll(&mut [self.prepare()], deadline)? {
                return Ok(None);
            }
            self.read();
        }
    }
}

/// A link to this host's agent, which is made again when the agent has restarted.
pub struct AgentLink {
    pub home: Home,
    pub wire: Option<Wire<FromAgent>>,
    retry_at: Instant,
}

impl AgentLink {
    pub fn new(home: Home) -> Self {
        Self { home, wire: None, retry_at: Instant::now() }
    }

    pub fn connect(&mut self) -> io::Result<()> {
        self.retry_at = Instant::now() + RECONNECT_EVERY;
        let stream = home::connect(&self.home.socket())?;
        // Requests carry the user's environment, and an agent of another user could not run them anyway.
        let agent = rustix::net::sockopt::socket_peercred(&stream)?.uid;
        if !agent.is_root() && agent != rustix::process::geteuid() {
            let reason = format!("it runs without root, for user {} alone", agent.as_raw());
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
        }
        self.wire = Some(Wire::new(stream)?);
        Ok(())
    }

    /// Says whether this made a new connection.
    pub fn reconnect(&mut self, now: Instant) -> bool {
        self.deadline().is_some_and(|at| at <= now) && self.connect().is_ok()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.wire.is_none().then_some(self.retry_at)
    }

    /// Without a connection the message is lost, as it would be with the agent.
    pub fn send(&self, message: &ToAgent, payload: &[Bytes]) {
        self.wire.iter().for_each(|wire| wire.send(message, payload));
    }

    pub fn read(&mut self) {
        self.wire.iter_mut().for_each(Wire::read);
    }

    pub fn next_message(&mut self) -> Option<(FromAgent, Bytes)> {
        let next = self.wire.as_mut()?.next_message();
        next.inspect_err(|_| self.wire = None).ok()?
    }
}
