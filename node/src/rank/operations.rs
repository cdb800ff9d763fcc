//! The values that stand for operations under way. Each is a future, or is used up by its use.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use fairing_actors::endpoint::interface::{Matched, ReceiveId};
use fairing_actors::endpoint::{self, LinkError};
use tokio::sync::oneshot;

use super::{Envelope, Error, Received, Result, Shared};

/// A posted receive. It owns its buffer until it completes. Dropping it cancels it, and a message
/// that it had already matched goes back to its place in the queue.
#[must_use = "dropping a receive cancels it"]
pub struct Receive<'a> {
    shared: &'a Rc<Shared>,
    id: Option<ReceiveId>,
}

impl<'a> Receive<'a> {
    #[inline]
    pub(super) fn new(shared: &'a Rc<Shared>, id: ReceiveId) -> Self {
        Self { shared, id: Some(id) }
    }

    /// Returns the buffer, unless a large message is already on its way into it.
    pub fn cancel(mut self) -> Option<Vec<u8>> {
        self.shared.interface.borrow_mut().cancel(self.id.take()?)
    }
}

impl Future for Receive<'_> {
    type Output = Result<Received>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let id = self.id.expect("a receive completes only once");
        let result = std::task::ready!(self.shared.interface.borrow_mut().poll_receive(id, cx.waker()));
        self.id = None;
        Poll::Ready(Ok(result?))
    }
}

impl Drop for Receive<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            self.shared.interface.borrow_mut().cancel(id);
        }
    }
}

/// A message that nothing else can see or match. Dropping the claim discards the message.
///
/// Its use consumes it, so it cannot be received twice:
///
/// ```compile_fail,E0382
/// # fn twice(claim: fairing_node::rank::Claim<'_>) {
/// let first = claim.receive_all();
/// let second = claim.receive_all();
/// # }
/// ```
pub struct Claim<'a> {
    shared: &'a Rc<Shared>,
    envelope: Envelope,
    message: Option<Matched>,
}

impl<'a> Claim<'a> {
    pub(super) fn new(shared: &'a Rc<Shared>, message: Matched) -> Self {
        Self { shared, envelope: message.envelope(), message: Some(message) }
    }

    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    pub fn receive(mut self, buffer: Vec<u8>) -> Receive<'a> {
        let id = self
            .message
            .take()
            .map(|message| self.shared.interface.borrow_mut().receive_claimed(message, buffer));
        Receive { shared: self.shared, id }
    }

    /// Receives into a new buffer of just the right size.
    pub fn receive_all(self) -> Receive<'a> {
        let buffer = vec![0; self.envelope.len];
        self.receive(buffer)
    }

    /// The sender of a large message completes as if it had been received.
    pub fn discard(self) {}
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.message.take().is_some_and(|message| self.shared.interface.borrow_mut().discard(message)) {
            // The sender should not have to wait until this thread next does.
            self.shared.progress.on_arrival(self.shared, self.envelope.source);
            self.shared.progress.turn(false);
        }
    }
}

/// Counts any number of sends and flushes. Awaiting it waits for the last of them, and gives the
/// first error if there was one.
///
/// ```
/// use fairing_node::rank::{Blocking, Bytes, Completion, Filter};
///
/// let rank = Blocking::join()?;
/// let (block, done) = (Bytes::from(vec![7; 1 << 20]), Completion::new());
/// for to in 0..rank.size() {
///     let _ = rank.try_send(to, 1, &block, Some(&done))?;
/// }
/// for _ in 0..rank.size() {
///     assert_eq!(rank.receive(Filter::tag(1), vec![0; 1 << 20])?.data(), block);
/// }
/// rank.wait(done)?;
/// # Ok::<(), fairing_node::rank::Error>(())
/// ```
#[derive(Default)]
pub struct Completion {
    /// Let go at each poll, since it fires only when nobody holds it. Later operations get a new one.
    counter: OnceCell<endpoint::Completion>,
    rounds: RefCell<VecDeque<Round>>,
    error: Option<LinkError>,
}

struct Round {
    handles: Box<dyn Fn() -> usize>,
    result: oneshot::Receiver<std::result::Result<(), LinkError>>,
}

impl Completion {
    pub fn new() -> Self {
        Self::default()
    }

    /// The operations that have not ended.
    pub fn outstanding(&self) -> usize {
        self.rounds.borrow().iter().map(|round| (round.handles)()).sum::<usize>()
            - self.counter.get().iter().len()
    }

    #[inline]
    pub(super) fn counter(&self) -> &endpoint::Completion {
        self.counter.get_or_init(|| {
            let (report, result) = oneshot::channel();
            let counter = endpoint::Completion::new(move |result| _ = report.send(result));
            self.rounds.borrow_mut().push_back(Round { handles: Box::new(counter.handles()), result });
            counter
        })
    }

    pub(super) async fn finish_for(self, rank: u32) -> Result<()> {
        self.await
            .map_err(|error| if let Error::Link(cause) = error { Error::Peer { rank, cause } } else { error })
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { counter, rounds, error } = &mut *self;
        counter.take();
        while let Some(round) = rounds.get_mut().front_mut() {
            let result = std::task::ready!(Pin::new(&mut round.result).poll(cx));
            *error = error.take().or(result.unwrap_or(Err(LinkError::Cancelled)).err());
            rounds.get_mut().pop_front();
        }
        Poll::Ready(error.take().map_or(Ok(()), |cause| Err(cause.into())))
    }
}
