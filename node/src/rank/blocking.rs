use std::cell::Cell;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use actix::{System, SystemRunner};
use bytes::Bytes;
use fairing_actors::endpoint::Turn;

use super::door::Door;
use super::progress::SPIN;
use super::{Claim, Data, Envelope, Filter, Rank, Received, Result, Transports};

/// However busy the hot links are, the others and new callers are served this often.
const SERVE_ALL_EVERY: Duration = Duration::from_millis(1);
const TURNS_PER_LOOK_AT_THE_CLOCK: u32 = 64;
/// A rank that is dropped may be failing, while its peers wait for it and not for its last messages.
const LEAVE_ON_DROP_WITHIN: Duration = Duration::from_secs(5);
const LOOKS_BEFORE_POSTING: u32 = 32;

/// A [`Rank`] for programs without async, with a runtime of its own on the calling thread.
///
/// The calls here block. Those that never wait, such as [`Rank::try_send`], are reached through
/// `Deref`, and [`wait`](Self::wait), [`wait_timeout`](Self::wait_timeout) and [`poll`](Self::poll)
/// take any of the library's futures. End with [`leave`](Self::leave): dropping it
/// gives the peers only five seconds to take what it has sent.
///
/// ```
/// use std::time::Duration;
/// use fairing_node::rank::{Blocking, Filter};
///
/// let rank = Blocking::join()?;
/// let mut receive = rank.as_async().receive(Filter::tag(9), vec![0; 16]);
/// assert!(rank.wait_timeout(&mut receive, Duration::from_millis(1)).is_none());
///
/// rank.send(rank.rank(), 9, b"now")?;
/// assert_eq!(rank.wait(receive)?.data(), b"now");
/// # Ok::<(), fairing_node::rank::Error>(())
/// ```
pub struct Blocking {
    /// Gone only once it has left.
    rank: Option<Rank>,
    runner: SystemRunner,
    turns: Cell<u32>,
    served_all: Cell<Instant>,
}

impl Deref for Blocking {
    type Target = Rank;

    #[inline]
    fn deref(&self) -> &Rank {
        self.rank.as_ref().expect("only leaving takes the rank")
    }
}

impl Blocking {
    /// See [`Rank::join`].
    pub fn join() -> Result<Self> {
        Self::join_with(Transports::default())
    }

    pub fn join_with(transports: Transports) -> Result<Self> {
        let runner = System::new();
        let rank = runner
            .block_on(async { Door::open(transports).await.map(|door| Rank::open(Rc::new(door), false)) })?;
        Ok(Self { rank: Some(rank), runner, turns: Cell::new(0), served_all: Cell::new(Instant::now()) })
    }

    /// See [`Rank::renew`].
    pub fn renew(mut self) -> Self {
        self.rank = self.runner.block_on(async { self.rank.take().map(Rank::renew) });
        self
    }

    /// The same rank's async calls, whose futures can be waited for here.
    #[inline]
    pub fn as_async(&self) -> &Rank {
        self
    }

    /// Waits for an operation.
    #[inline]
    pub fn wait<F: Future>(&self, operation: F) -> F::Output {
        let mut operation = pin!(operation);
        self.spin(operation.as_mut(), None).unwrap_or_else(|| self.runner.block_on(operation))
    }

    /// Nothing, if the time runs out first. The operation then goes on.
    pub fn wait_timeout<F: Future + Unpin>(&self, operation: &mut F, timeout: Duration) -> Option<F::Output> {
        let began = Instant::now();
        self.spin(Pin::new(operation), began.checked_add(timeout)).or_else(|| {
            let left = timeout.saturating_sub(began.elapsed());
            self.runner.block_on(async { tokio::time::timeout(left, operation).await.ok() })
        })
    }

    /// Moves what can be moved without waiting, and says whether the operation has completed.
    pub fn poll<F: Future + Unpin>(&self, operation: &mut F) -> Option<F::Output> {
        self.progress();
        ready(Pin::new(operation))
    }

    /// Moves what can be moved without waiting, on every link.
    pub fn progress(&self) {
        self.0.progress.turn(true);
        self.serve_all();
    }

    fn serve_all(&self) {
        // The first yield finds out which links are ready, and the second lets their actors run.
        self.runner.block_on(async { [tokio::task::yield_now().await, tokio::task::yield_now().await] });
        self.served_all.set(Instant::now());
    }

    #[inline]
    fn spin<F: Future>(&self, mut operation: Pin<&mut F>, deadline: Option<Instant>) -> Option<F::Output> {
        let (mut give_up, mut turns) = (None, 0u32);
        loop {
            if let Some(output) = ready(operation.as_mut()) {
                return Some(output);
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return None;
            }
            turns = turns.wrapping_add(1);
            if self.turn()? == Turn::Moved {
                give_up = None;
            } else if self.0.progress.is_crowded
                || turns.is_multiple_of(TURNS_PER_LOOK_AT_THE_CLOCK)
                    && *give_up.get_or_insert(Instant::now() + SPIN) <= Instant::now()
            {
                return None;
            }
        }
    }

    /// Nothing, if only the runtime can get further.
    #[inline]
    fn turn(&self) -> Option<Turn> {
        let looks =
            self.turns.replace(self.turns.get().wrapping_add(1)).is_multiple_of(TURNS_PER_LOOK_AT_THE_CLOCK);
        if looks && self.served_all.get().elapsed() >= SERVE_ALL_EVERY {
            self.serve_all();
        }
        Some(self.0.progress.turn(true)).filter(|&turn| turn != Turn::Stuck)
    }

    /// Returns once the message has left this side, so the program may then compute for any time.
    /// To send many small messages at the cost of one, use [`Rank::try_send`] and then [`Self::flush`].
    #[inline]
    pub fn send<'a>(&self, to: u32, tag: u64, data: impl Into<Data<'a>>) -> Result<()> {
        let data = data.into();
        if !self.send_eagerly(to, tag, data)? {
            self.wait(Rank::send(self, to, tag, data))?;
        }
        self.flush(to)
    }

    pub fn send_active(&self, to: u32, id: u8, header: &[u8], buffers: &[Bytes]) -> Result<()> {
        self.wait(Rank::send_active(self, to, id, header, buffers))?;
        self.flush(to)
    }

    #[inline]
    pub fn flush(&self, to: u32) -> Result<()> {
        self.0.progress.turn(false);
        let is_flushed = self.0.interface.borrow().is_flushed(to);
        if is_flushed { Ok(()) } else { self.wait(Rank::flush(self, to)) }
    }

    #[inline(always)]
    pub fn receive(&self, filter: Filter, mut buffer: Vec<u8>) -> Result<Received> {
        // Posting takes longer than a small message does, so look for one for a moment first.
        for _ in 0..LOOKS_BEFORE_POSTING {
            let waiting = self.0.interface.borrow_mut().try_receive(filter, &mut buffer);
            if let Some(Envelope { source, tag, len }) = waiting {
                return Ok(Received { source, tag, len, buffer });
            }
            if self.0.progress.is_crowded || self.turn().is_none() {
                break;
            }
        }
        self.wait(Rank::receive(self, filter, buffer))
    }

    /// Takes in what has arrived, and peeks.
    pub fn peek(&self, filter: Filter) -> Option<Envelope> {
        self.look(|rank| rank.peek(filter))
    }

    pub fn claim(&self, filter: Filter) -> Option<Claim<'_>> {
        self.look(|rank| rank.claim(filter))
    }

    pub fn discard(&self, filter: Filter) -> Option<Envelope> {
        self.look(|rank| rank.discard(filter))
    }

    fn look<'a, T>(&'a self, look: impl Fn(&'a Rank) -> Option<T>) -> Option<T> {
        look(self).or_else(|| {
            self.progress();
            look(self)
        })
    }

    pub fn next(&self, filter: Filter) -> Result<Claim<'_>> {
        self.wait(Rank::next(self, filter))
    }

    pub fn connect(&self, to: u32) -> Result<()> {
        self.wait(Rank::connect(self, to))
    }

    pub fn close(&self, to: u32) -> Result<()> {
        self.wait(Rank::close(self, to))
    }

    pub fn allgather(&self, contribution: &[u8]) -> Result<Vec<Bytes>> {
        self.runner.block_on(Rank::allgather(self, contribution))
    }

    pub fn barrier(&self) -> Result<()> {
        self.runner.block_on(Rank::barrier(self))
    }

    pub fn leave(mut self) -> Result<()> {
        self.rank.take().map_or(Ok(()), |rank| self.runner.block_on(rank.leave()))
    }
}

impl Drop for Blocking {
    fn drop(&mut self) {
        if let Some(rank) = self.rank.take().filter(|_| !std::thread::panicking()) {
            let _ = self
                .runner
                .block_on(async { tokio::time::timeout(LEAVE_ON_DROP_WITHIN, rank.leave()).await });
        }
    }
}

#[inline]
fn ready<F: Future>(operation: Pin<&mut F>) -> Option<F::Output> {
    if let Poll::Ready(output) = operation.poll(&mut Context::from_waker(Waker::noop())) {
        Some(output)
    } else {
        None
    }
}
