//! Spinning. Waking from sleep takes tens of microseconds, so a rank that has just been busy keeps
//! turning its busiest endpoints for a while before it lets its thread sleep.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use fairing_actors::endpoint::{Crank, Turn};
use tokio::sync::Notify;

use super::Shared;
use super::inbox::PeerInbox;

pub(super) const SPIN: Duration = Duration::from_micros(100);
/// The others are served by the arbiter, so a turn costs the same however many links there are.
const HOT_LINKS: usize = 8;
/// A run of sends is written in pieces of this size, so that the receiver can start on it.
const WRITE_EVERY: usize = 32 << 10;
/// Near enough, what a small message adds to its data on the wire.
const FRAMING: usize = 24;
const NOBODY: u32 = u32::MAX;

pub(super) struct Progress {
    /// More ranks than processors: spinning would keep the awaited rank from running.
    pub is_crowded: bool,
    pub spins_in_background: bool,
    /// The links used last, the very last first.
    hot: RefCell<Vec<(u32, Crank<PeerInbox>)>>,
    hottest: Cell<u32>,
    unwritten: Cell<usize>,
    is_spinning: Cell<bool>,
    start_spinning: Rc<Notify>,
}

impl Progress {
    pub fn new(is_crowded: bool, spins_in_background: bool) -> Self {
        Self {
            is_crowded,
            spins_in_background,
            hot: RefCell::default(),
            hottest: Cell::new(NOBODY),
            unwritten: Cell::new(0),
            // With nobody to wake, it is as if the spinning were under way already.
            is_spinning: Cell::new(is_crowded || !spins_in_background),
            start_spinning: Rc::default(),
        }
    }

    #[inline]
    pub fn on_send(&self, shared: &Shared, to: u32, len: usize) {
        self.on_arrival(shared, to);
        self.unwritten.update(|unwritten| unwritten + len + FRAMING);
        if self.unwritten.get() >= WRITE_EVERY {
            self.turn(false);
        }
    }

    #[inline]
    pub fn on_arrival(&self, shared: &Shared, peer: u32) {
        if self.hottest.get() != peer {
            self.heat(peer, shared.connections.crank(peer));
        }
        if !self.is_spinning.replace(true) {
            self.start_spinning.notify_one();
        }
    }

    pub fn heat(&self, peer: u32, crank: Option<Crank<PeerInbox>>) {
        let mut hot = self.hot.borrow_mut();
        hot.retain(|&(other, _)| other != peer);
        hot.truncate(HOT_LINKS - 1);
        self.hottest.set(crank.as_ref().map_or(NOBODY, |_| peer));
        hot.splice(..0, crank.map(|crank| (peer, crank)));
    }

    /// Writes to each hot link and, if `read`, reads from it.
    #[inline]
    pub fn turn(&self, read: bool) -> Turn {
        self.unwritten.set(0);
        let mut outcome = Turn::Idle;
        // A delivery may reorder the list, which at worst skips a link for one turn.
        for at in 0..HOT_LINKS {
            let Some(crank) = self.hot.borrow().get(at).map(|(_, crank)| crank.clone()) else { break };
            outcome = outcome.max(crank.turn(read));
        }
        outcome
    }
}

/// For async programs. It gives the thread's other tasks a go after every turn.
pub(super) fn spin_in_background(shared: &Rc<Shared>) {
    let (weak, start) = (Rc::downgrade(shared), shared.progress.start_spinning.clone());
    shared.connections.keep(actix::spawn(async move {
        loop {
            start.notified().await;
            let mut until = Instant::now() + SPIN;
            std::future::poll_fn(|cx| {
                let Some(shared) = weak.upgrade() else { return Poll::Ready(()) };
                if shared.progress.turn(true) == Turn::Moved {
                    until = Instant::now() + SPIN;
                } else if Instant::now() >= until {
                    shared.progress.is_spinning.set(false);
                    return Poll::Ready(());
                }
                cx.waker().wake_by_ref();
                Poll::Pending
            })
            .await;
        }
    }));
}
