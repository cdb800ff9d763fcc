//! The rank library: messages between the ranks of a step.
//!
//! A program that `fairing run` starts joins in one call. [`Rank`] is the async interface, and runs
//! in an actix [`System`](actix::System). [`Blocking`] wraps one, and needs no runtime of yours.
//! Started without `fairing run`, a program is rank 0 of 1.
//!
//! ```
//! use fairing_node::rank::{Blocking, Filter};
//!
//! let rank = Blocking::join()?;
//! let (me, size) = (rank.rank(), rank.size());
//! rank.send((me + 1) % size, 7, &me.to_le_bytes())?;
//!
//! let before = (me + size - 1) % size;
//! let token = rank.receive(Filter::tag(7).from(before), vec![0; 4])?;
//! assert_eq!(token.data(), before.to_le_bytes());
//! rank.leave()?;
//! # Ok::<(), fairing_node::rank::Error>(())
//! ```
//!
//! Messages move while the program is inside the library, or awaiting anything on its thread.

mod blocking;
mod collectives;
mod connect;
mod door;
mod inbox;
mod links;
mod operations;
mod progress;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

pub use actix;
use actix::{Actor, Addr};
pub use bytes::Bytes;
use fairing_actors::endpoint::interface::{self, Interface};
pub use fairing_actors::endpoint::interface::{Data, Envelope, Limits, Received};
pub use fairing_actors::endpoint::matching::Filter;
pub use fairing_actors::endpoint::{LinkError, Sent};
use fairing_actors::pool::{self, Pool};
use fairing_messages::fence::FenceError;
use fairing_messages::rank::USER_HANDLERS;
pub use fairing_messages::rank::{Transports, WithinHost};

pub use self::blocking::Blocking;
use self::connect::Connections;
use self::door::Door;
pub use self::inbox::Active;
use self::inbox::Handler;
pub use self::operations::{Claim, Completion, Receive};
use self::progress::Progress;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot join the step: {0:#}")]
    Join(anyhow::Error),
    #[error("there is no rank {rank} in a step of {size}")]
    NoSuchRank { rank: u32, size: u32 },
    #[error("{what} is {size}, and the limit is {limit}")]
    OverLimit { what: &'static str, size: usize, limit: usize },
    #[error("{0}")]
    Link(#[from] LinkError),
    #[error("the link to rank {rank} has failed: {cause}")]
    Peer { rank: u32, cause: LinkError },
    /// The buffer holds what fits, and `len` is the message's real length.
    #[error("a message of {} bytes does not fit a buffer of {}", .0.len, .0.buffer.len())]
    Truncated(Received),
    #[error("fence {sequence} failed: {error:?}")]
    Fence { sequence: u32, error: FenceError },
}

impl From<interface::Error> for Error {
    fn from(error: interface::Error) -> Self {
        match error {
            interface::Error::NoSuchRank { rank, size } => Self::NoSuchRank { rank, size },
            interface::Error::OverLimit { what, size, limit } => Self::OverLimit { what, size, limit },
            interface::Error::Link { rank, cause } => Self::Peer { rank, cause },
            interface::Error::Truncated(received) => Self::Truncated(received),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// What an interface holds at the moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub posted_receives: usize,
    pub unexpected_messages: usize,
    /// Endpoint actors, one for each connection.
    pub endpoints: usize,
    /// Pooled buffers. An endpoint returns those that it has not used a moment after its last message.
    pub buffers_on_loan: usize,
    /// Active messages that were dropped because no handler had their id.
    pub unhandled_messages: u64,
}

/// One rank's interface to the others. It stays on the thread that made it.
///
/// End with [`leave`](Self::leave). Dropping it destroys its links, with whatever has not left them.
///
/// ```
/// use fairing_node::rank::{Filter, Rank, actix};
///
/// actix::System::new().block_on(async {
///     let rank = Rank::join().await?;
///     rank.send(0, 1, format!("hello from {}", rank.rank()).as_bytes()).await?;
///     if rank.rank() == 0 {
///         for _ in 0..rank.size() {
///             // A claim says how large the message is, before there is a buffer for it.
///             let greeting = rank.next(Filter::tag(1)).await?.receive_all().await?;
///             assert!(greeting.data().starts_with(b"hello"));
///         }
///     }
///     rank.leave().await
/// })?;
/// # Ok::<(), fairing_node::rank::Error>(())
/// ```
pub struct Rank(Rc<Shared>);

struct Shared {
    door: Rc<Door>,
    interface: RefCell<Interface>,
    handlers: RefCell<Vec<Option<Handler>>>,
    unhandled: Cell<u64>,
    pool: Addr<Pool>,
    connections: Connections,
    progress: Progress,
    runtime: tokio::runtime::Handle,
}

impl Rank {
    /// Joins the step. Every rank must call it. Ranks of one host then talk through shared
    /// memory, and others through TLS.
    pub async fn join() -> Result<Self> {
        Self::join_with(Transports::default()).await
    }

    /// Joins with other transports than the usual ones.
    pub async fn join_with(transports: Transports) -> Result<Self> {
        Ok(Self::open(Rc::new(Door::open(transports).await?), true))
    }

    fn open(door: Rc<Door>, spins: bool) -> Self {
        let rank = Self(Rc::new(Shared {
            interface: RefCell::new(Interface::new(door.rank, door.size, Limits::for_peers(door.size))),
            handlers: RefCell::new(vec![None; USER_HANDLERS.into()]),
            unhandled: Cell::new(0),
            pool: Pool::new(pool::Limits::default()).start(),
            connections: Connections::default(),
            progress: Progress::new(door.is_crowded(), spins),
            runtime: tokio::runtime::Handle::current(),
            door,
        }));
        connect::listen(&rank.0);
        progress::spin_in_background(&rank.0);
        rank
    }

    /// Drops this interface, with its links, queues and handlers, and makes a new one for the same rank.
    pub fn renew(self) -> Self {
        let (door, spins) = (self.0.door.clone(), self.0.progress.spins_in_background);
        drop(self);
        Self::open(door, spins)
    }

    #[inline]
    pub fn rank(&self) -> u32 {
        self.0.door.rank
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.0.door.size
    }

    pub fn shares_host_with(&self, rank: u32) -> bool {
        self.0.door.shares_host_with(rank)
    }

    pub fn limits(&self) -> Limits {
        self.0.interface.borrow().limits()
    }

    /// Sends a tagged message, if there is room. A small one leaves together with those that follow
    /// it, as soon as this thread waits. A large one is in progress until its receiver has taken it.
    #[inline]
    pub fn try_send<'a>(
        &self,
        to: u32,
        tag: u64,
        data: impl Into<Data<'a>>,
        done: Option<&Completion>,
    ) -> Result<Sent> {
        let data = data.into();
        let sent = self
            .0
            .with_interface(|interface| interface.try_send(to, tag, data, done.map(Completion::counter)))?;
        self.0.progress.on_send(&self.0, to, data.as_slice().len());
        Ok(sent)
    }

    /// Waits for room, and then until the data is no longer needed.
    pub async fn send<'a>(&self, to: u32, tag: u64, data: impl Into<Data<'a>>) -> Result<()> {
        let data = data.into();
        if self.send_eagerly(to, tag, data)? {
            return Ok(());
        }
        self.send_when_possible(to, |done| self.try_send(to, tag, data, Some(done))).await
    }

    /// Nearly every small message goes at once, and so needs no completion. Says whether this one did.
    #[inline]
    fn send_eagerly(&self, to: u32, tag: u64, data: Data<'_>) -> Result<bool> {
        let is_eager = self.0.interface.borrow().is_eager(to, data.as_slice().len());
        Ok(is_eager && self.try_send(to, tag, data, None)? == Sent::Done)
    }

    /// Posts a receive into `buffer`, whose length is the most that it takes.
    #[inline]
    pub fn receive(&self, filter: Filter, buffer: Vec<u8>) -> Receive<'_> {
        Receive::new(&self.0, self.0.with_interface(|interface| interface.receive(filter, buffer)))
    }

    /// The oldest matching message that has arrived. It stays where it is.
    pub fn peek(&self, filter: Filter) -> Option<Envelope> {
        self.0.interface.borrow_mut().peek(filter)
    }

    /// Takes the oldest matching message that has arrived out of everyone else's sight.
    pub fn claim(&self, filter: Filter) -> Option<Claim<'_>> {
        self.0.interface.borrow_mut().claim(filter).map(|message| Claim::new(&self.0, message))
    }

    /// Drops the oldest matching message that has arrived.
    pub fn discard(&self, filter: Filter) -> Option<Envelope> {
        self.claim(filter).map(|claim| claim.envelope())
    }

    /// Waits for a matching message that no posted receive takes, and claims it.
    pub async fn next(&self, filter: Filter) -> Result<Claim<'_>> {
        let claimed = |interface: &mut Interface| {
            interface.claim(filter).map(Ok).or_else(|| interface.expect(filter).err().map(Err))
        };
        Ok(Claim::new(&self.0, self.0.until(claimed).await?))
    }

    /// Registers the code that takes active messages with this id, from 0 to 127, as they arrive. It
    /// may send, but it must not wait. Register it before the first wait after joining.
    pub fn on_active(&self, id: u8, handler: impl FnMut(&Rank, Active<'_>) + 'static) -> Result<()> {
        let mut handlers = self.0.handlers.borrow_mut();
        let over = Error::OverLimit { what: "the handler's id", size: id.into(), limit: handlers.len() - 1 };
        *handlers.get_mut(usize::from(id)).ok_or(over)? = Some(Rc::new(RefCell::new(handler)));
        Ok(())
    }

    /// Sends an active message, if there is room. The header is copied, and large buffers are not.
    pub fn try_send_active(
        &self,
        to: u32,
        id: u8,
        header: &[u8],
        buffers: &[Bytes],
        done: Option<&Completion>,
    ) -> Result<Sent> {
        let sent = self.0.with_interface(|interface| {
            interface.try_send_active(to, id, header, buffers, done.map(Completion::counter))
        })?;
        self.0.progress.on_send(&self.0, to, header.len() + buffers.iter().map(Bytes::len).sum::<usize>());
        Ok(sent)
    }

    /// Waits for room, and then until the buffers are no longer needed.
    pub async fn send_active(&self, to: u32, id: u8, header: &[u8], buffers: &[Bytes]) -> Result<()> {
        self.send_when_possible(to, |done| self.try_send_active(to, id, header, buffers, Some(done))).await
    }

    async fn send_when_possible(&self, to: u32, attempt: impl Fn(&Completion) -> Result<Sent>) -> Result<()> {
        let done = Completion::new();
        while attempt(&done)? == Sent::NoResource {
            self.progress_towards(to).await;
        }
        done.finish_for(to).await
    }

    /// After "no resource": waits until trying again is worth while.
    pub async fn progress_towards(&self, to: u32) {
        let done = Completion::new();
        self.0.interface.borrow_mut().await_backlog(to, done.counter());
        // A failure shows at the next try.
        let _ = done.await;
        self.0.until(|interface| interface.takes_messages(to).then_some(())).await;
    }

    /// Returns every rank's contribution, in rank order.
    pub async fn allgather(&self, contribution: &[u8]) -> Result<Vec<Bytes>> {
        self.0.door.collectives.allgather(contribution).await
    }

    /// Returns when every rank has called it.
    pub async fn barrier(&self) -> Result<()> {
        self.0.door.collectives.barrier().await
    }

    pub async fn census(&self) -> Census {
        let buffers_on_loan = self.0.pool.send(pool::CountLoans).await.unwrap_or(0);
        let (posted_receives, unexpected_messages) = self.0.interface.borrow().queue_lengths();
        let (endpoints, unhandled_messages) = (self.0.connections.endpoints(), self.0.unhandled.get());
        Census { posted_receives, unexpected_messages, endpoints, buffers_on_loan, unhandled_messages }
    }
}

impl Shared {
    /// Sees to the connections that `action` has asked for.
    #[inline(always)]
    fn with_interface<T>(&self, action: impl FnOnce(&mut Interface) -> T) -> T {
        let mut interface = self.interface.borrow_mut();
        let result = action(&mut interface);
        if !interface.to_connect.is_empty() {
            self.connections.calls_wanted.notify_one();
        }
        result
    }

    fn link_number(&self, rank: u32) -> Option<u32> {
        self.interface.borrow().link_state(rank).map(|(number, _)| number)
    }

    /// Looks at the interface after each change, until `look` finds something.
    async fn until<T>(&self, mut look: impl FnMut(&mut Interface) -> Option<T>) -> T {
        poll_fn(|cx| self.poll_for(cx, &mut look)).await
    }

    fn poll_for<T>(&self, cx: &Context<'_>, look: impl FnOnce(&mut Interface) -> Option<T>) -> Poll<T> {
        self.with_interface(|interface| {
            let found = look(interface);
            if found.is_none() {
                interface.watch(cx.waker());
            }
            found.map_or(Poll::Pending, Poll::Ready)
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let interface = self.interface.get_mut();
        interface.ranks_to_close().into_iter().for_each(|rank| interface.destroy(rank));
        self.connections.drop_all();
    }
}
