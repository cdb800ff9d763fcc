//! Connections between ranks, made on first use.
//!
//! The lower rank always makes the link. A higher rank that wants one knocks, and holds its knock open
//! until the link has come. No step here has a deadline: the other rank may be computing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fairing_actors::endpoint::interface::Interface;
use fairing_actors::endpoint::{Crank, Endpoint, LinkError, Stocks, Transport};
use fairing_messages::rank::{Caller, WithinHost};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::Shared;
use super::door::Door;
use super::inbox::PeerInbox;
use crate::identity::{digest, server_name};
use crate::link::shared_memory::SharedMemory;
use crate::link::tls::{self, Encrypted};
use crate::link::{Loopback, Socket, accepted, greeting};

/// For one of a host's several addresses, not all of which need lead anywhere.
const REACH_WITHIN: Duration = Duration::from_secs(5);
/// How often to look for ranks that a receive waits on without a link.
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// Callers that have not shown the password yet. Beyond the step's own ranks, the oldest give way.
const SPARE_STRANGERS: usize = 64;

/// Ends the task when it is dropped.
pub(super) struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Default)]
pub(super) struct Connections {
    endpoints: RefCell<HashMap<u32, (u32, Crank<PeerInbox>)>>,
    calls: RefCell<HashMap<u32, Task>>,
    tasks: RefCell<Vec<Task>>,
    /// A task can be started only inside the runtime, and a blocking rank sends from outside it.
    pub calls_wanted: Rc<Notify>,
}

impl Connections {
    /// Runs the task for as long as the interface lives.
    pub fn keep(&self, task: JoinHandle<()>) {
        let mut tasks = self.tasks.borrow_mut();
        tasks.retain(|task| !task.0.is_finished());
        tasks.push(Task(task));
    }

    pub fn crank(&self, peer: u32) -> Option<Crank<PeerInbox>> {
        self.endpoints.borrow().get(&peer).map(|(_, crank)| crank.clone())
    }

    pub fn endpoints(&self) -> usize {
        self.endpoints.borrow().len()
    }

    pub fn forget_endpoint(&self, peer: u32, link: u32) {
        self.endpoints.borrow_mut().retain(|&other, (number, _)| (other, *number) != (peer, link));
    }

    pub fn drop_link(&self, peer: u32) {
        self.calls.borrow_mut().remove(&peer);
        self.crank(peer).iter().for_each(Crank::stop);
    }

    pub fn drop_all(&mut self) {
        self.endpoints.get_mut().drain().for_each(|(_, (_, crank))| crank.stop());
    }
}

enum Stream {
    Unix(UnixStream),
    Tcp(TcpStream),
    Tls(Box<tls::Stream>),
}

trait Duplex: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

impl Stream {
    fn io(&mut self) -> &mut dyn Duplex {
        match self {
            Self::Unix(stream) => stream,
            Self::Tcp(stream) => stream,
            Self::Tls(stream) => stream,
        }
    }

    async fn into_transport(self, door: &Door, is_caller: bool) -> io::Result<Box<dyn Transport>> {
        Ok(match self {
            Self::Unix(stream) if door.transports.within_host == WithinHost::UnixSocket => {
                Box::new(Socket::new(stream.into_std()?)?)
            }
            Self::Unix(stream) if is_caller => Box::new(SharedMemory::accept(stream).await?),
            Self::Unix(stream) => Box::new(SharedMemory::offer(stream).await?),
            Self::Tcp(stream) => Box::new(Socket::new(stream.into_std()?)?),
            Self::Tls(stream) => Box::new(Encrypted::new(*stream)?),
        })
    }

    async fn closed(&mut self) {
        let _ = self.io().read(&mut [0]).await;
    }
}

fn call_waiting(shared: &Rc<Shared>) {
    let mut interface = shared.interface.borrow_mut();
    for peer in std::mem::take(&mut interface.to_connect) {
        let Some((link, false)) = interface.link_state(peer) else { continue };
        let (weak, door) = (Rc::downgrade(shared), shared.door.clone());
        let task = actix::spawn(async move {
            let cause =
                call(&weak, &door, peer).await.err().map(|error| match error.downcast::<io::Error>() {
                    Ok(error)
                        if [io::ErrorKind::ConnectionRefused, io::ErrorKind::NotFound]
                            .contains(&error.kind()) =>
                    {
                        LinkError::PeerGone
                    }
                    Ok(error) => error.into(),
                    Err(error) => LinkError::Malformed(format!("{error:#}")),
                });
            if let Some((shared, cause)) = weak.upgrade().zip(cause) {
                shared.with_interface(|interface| interface.on_call_failed(peer, link, &cause));
            }
        });
        shared.connections.calls.borrow_mut().insert(peer, Task(task));
    }
}

/// A call that is cut off is made again: the rank may only have renewed its interface. One that has
/// died refuses the next.
async fn call(shared: &Weak<Shared>, door: &Door, peer: u32) -> Result<()> {
    if peer == door.rank {
        return attach(shared, peer, Box::new(Loopback::default())).await;
    }
    loop {
        let outcome = async {
            let mut stream = dial(door, peer).await?;
            greeting::send(&mut stream.io(), &Caller { rank: door.rank, password: door.password }).await?;
            // A knock gets no answer. It is withdrawn when the link comes.
            let (): () = greeting::receive(&mut stream.io()).await?;
            attach(shared, peer, stream.into_transport(door, true).await?).await
        };
        let error = match outcome.await {
            Ok(()) => return Ok(()),
            Err(error) => error,
        };
        if error
            .downcast_ref::<io::Error>()
            .is_none_or(|error| LinkError::from(io::Error::from(error.kind())) != LinkError::PeerGone)
        {
            return Err(error);
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

async fn dial(door: &Door, peer: u32) -> Result<Stream> {
    let card = &door.cards[peer as usize];
    if door.shares_host_with(peer) && door.transports.within_host != WithinHost::Network {
        loop {
            match crate::home::connect(card.socket.as_path()) {
                // Its queue of callers is full.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(Duration::from_millis(10)).await
                }
                connected => return Ok(Stream::Unix(UnixStream::from_std(connected?)?)),
            }
        }
    }
    let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in &card.addresses {
        let patience = if card.addresses.len() > 1 { REACH_WITHIN } else { Duration::MAX };
        connected = tokio::time::timeout(patience, TcpStream::connect(address))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        if connected.is_ok() {
            break;
        }
    }
    let stream = connected?;
    tls::keep_alive(&stream)?;
    Ok(match &door.tls {
        Some((tls, name)) => {
            Stream::Tls(Box::new(tls.connector.connect(server_name(name)?, stream).await?.into()))
        }
        None => Stream::Tcp(stream),
    })
}

/// Takes calls, and makes those that are wanted.
pub(super) fn listen(shared: &Rc<Shared>) {
    let (weak, door, calls_wanted) =
        (Rc::downgrade(shared), shared.door.clone(), shared.connections.calls_wanted.clone());
    shared.connections.keep(actix::spawn(async move {
        let (mut strangers, mut watch) =
            (std::collections::VecDeque::<Task>::new(), tokio::time::interval(WATCH_EVERY));
        let from_network = || async {
            match &door.tcp {
                Some(listener) => listener.accept().await,
                None => std::future::pending().await,
            }
        };
        loop {
            let stream = tokio::select! {
                (stream, _) = accepted(|| door.unix.accept()) => Stream::Unix(stream),
                (stream, _) = accepted(from_network) => Stream::Tcp(stream),
                () = calls_wanted.notified() => {
                    weak.upgrade().inspect(call_waiting);
                    continue;
                }
                _ = watch.tick() => {
                    weak.upgrade().inspect(|shared| shared.with_interface(Interface::watch_sources));
                    continue;
                }
            };
            strangers.retain(|task| !task.0.is_finished());
            if strangers.len() >= door.size as usize + SPARE_STRANGERS {
                strangers.pop_front();
            }
            let vetting = vet(weak.clone(), door.clone(), stream);
            strangers.push_back(Task(actix::spawn(async { drop(vetting.await) })));
        }
    }));
}

async fn vet(weak: Weak<Shared>, door: Rc<Door>, mut stream: Stream) -> Result<()> {
    if let Stream::Tcp(plain) = stream {
        tls::keep_alive(&plain)?;
        stream = match &door.tls {
            Some((tls, _)) => Stream::Tls(Box::new(tls.acceptor.accept(plain).await?.into())),
            None => Stream::Tcp(plain),
        };
    }
    let Caller { rank, password } = greeting::receive(&mut stream.io()).await?;
    // Comparing digests takes no longer for a better guess.
    ensure!(
        digest(&password) == digest(&door.password) && rank < door.size && rank != door.rank,
        "not a rank of this step"
    );
    let shared = weak.upgrade().context("the interface has gone")?;
    shared.connections.keep(actix::spawn(async move { drop(answer(weak, &door, rank, stream).await) }));
    Ok(())
}

async fn answer(weak: Weak<Shared>, door: &Door, peer: u32, mut stream: Stream) -> Result<()> {
    if peer > door.rank {
        // A link that seems to be there may be one that the caller has already dropped.
        let keep_calling = watch(&weak, |interface| interface.connect(peer).err());
        tokio::select! { biased; () = stream.closed() => {}, _ = keep_calling => {} }
        return Ok(());
    }
    greeting::send(&mut stream.io(), &()).await?;
    attach(&weak, peer, stream.into_transport(door, false).await?).await
}

/// Waits until the link before has delivered all that it had.
async fn attach(weak: &Weak<Shared>, peer: u32, transport: Box<dyn Transport>) -> Result<()> {
    let (link, outbox) =
        watch(weak, |interface| interface.attach(peer)).await.context("the interface has gone")?;
    let shared = weak.upgrade().context("the interface has gone")?;
    let inbox = PeerInbox {
        shared: weak.clone(),
        peer,
        link,
        stocks: Stocks::new(&shared.pool.clone().recipient()),
        has_ended: false,
    };
    let crank = Endpoint::run("rank", transport, outbox, inbox);
    shared.connections.endpoints.borrow_mut().insert(peer, (link, crank.clone()));
    shared.connections.calls.borrow_mut().remove(&peer);
    shared.progress.heat(peer, Some(crank));
    Ok(())
}

/// As [`Shared::until`], without keeping the interface alive.
async fn watch<T>(weak: &Weak<Shared>, mut look: impl FnMut(&mut Interface) -> Option<T>) -> Option<T> {
    std::future::poll_fn(|cx| {
        weak.upgrade().map_or(std::task::Poll::Ready(None), |shared| shared.poll_for(cx, &mut look).map(Some))
    })
    .await
}
