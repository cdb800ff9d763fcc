use std::cell::RefCell;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFuture, AsyncContext, Context, Recipient};
use fairing_messages::frame::{Lane, MessageHeader};
use metrics::{Counter, counter, gauge};

use super::{Inbox, LinkError, Outbox, Pump, Transport};
use crate::pool::{Buffer, NoBuffer, PoolMessage, Stock};
use crate::supervise::{self, Alarm, Timed};

/// How long an endpoint keeps the unused part of a batch of buffers.
const STOCK_LIFE: Duration = Duration::from_millis(100);

/// Whoever an endpoint works for.
pub trait Owner: Inbox + 'static {
    fn stocks(&mut self) -> &mut Stocks;

    /// Called once, after the last delivery, however the link ended.
    fn closed(&mut self, reason: &LinkError);
}

/// An endpoint's buffers at hand. Each lane has its own, so that one that waits keeps its place.
pub struct Stocks {
    lanes: [Stock; 2],
    endpoint: Waker,
}

impl Stocks {
    pub fn new(pool: &Recipient<PoolMessage>) -> Self {
        Self { lanes: [(); 2].map(|()| Stock::new(pool.clone())), endpoint: Waker::noop().clone() }
    }

    /// Nothing, until the pool has answered. That wakes the endpoint.
    pub fn take(&mut self, lane: Lane, header: MessageHeader) -> Option<Result<Buffer, NoBuffer>> {
        let cx = &mut task::Context::from_waker(&self.endpoint);
        if let Poll::Ready(buffer) = self.lanes[lane as usize].poll_take(cx, header.account, header.payload) {
            Some(buffer)
        } else {
            None
        }
    }
}

struct Engine<O: Owner> {
    pump: Pump<dyn Transport>,
    owner: O,
    ending: LinkError,
    /// The actor has been woken since it last ran.
    is_awake: bool,
}

/// Also runs when the actor panics, so a link never ends unnoticed.
impl<O: Owner> Drop for Engine<O> {
    fn drop(&mut self) {
        gauge!("fairing_endpoints").decrement(1);
        self.pump.outbox.destroy();
        self.owner.closed(&self.ending);
    }
}

type Shared<O> = RefCell<Option<Engine<O>>>;

/// The actor that owns one connection. It has one future, which runs the pump.
pub struct Endpoint<O: Owner> {
    engine: Rc<Shared<O>>,
    sent: Counter,
    received: Counter,
    alarm: Alarm,
}

impl<O: Owner> Endpoint<O> {
    /// `kind` labels the traffic in the metrics.
    pub fn run(kind: &'static str, transport: Box<dyn Transport>, outbox: Outbox, owner: O) -> Crank<O> {
        gauge!("fairing_endpoints").increment(1);
        let engine = Rc::new(RefCell::new(Some(Engine {
            pump: Pump::new(transport, outbox),
            owner,
            ending: LinkError::Cancelled,
            is_awake: true,
        })));
        let crank = Crank(Rc::downgrade(&engine));
        let sent = counter!("fairing_endpoint_sent_bytes_total", "link" => kind);
        let received = counter!("fairing_endpoint_received_bytes_total", "link" => kind);
        supervise::start("endpoint", Self { engine, sent, received, alarm: Alarm::default() });
        crank
    }
}

impl<O: Owner> Actor for Endpoint<O> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(Pumping);
    }
}

impl<O: Owner> Timed for Endpoint<O> {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, _: &mut Context<Self>) {
        if let Some(engine) = &mut *self.engine.borrow_mut() {
            engine.owner.stocks().lanes.iter_mut().for_each(Stock::release);
        }
    }
}

struct Pumping;

impl<O: Owner> ActorFuture<Endpoint<O>> for Pumping {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        endpoint: &mut Endpoint<O>,
        ctx: &mut Context<Endpoint<O>>,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        let shared = endpoint.engine.clone();
        if let Some(Engine { pump, owner, ending, is_awake }) = &mut *shared.borrow_mut() {
            *is_awake = false;
            owner.stocks().endpoint.clone_from(cx.waker());
            let ended = pump.poll(cx, owner);
            let (sent, received) = std::mem::take(&mut pump.traffic);
            endpoint.sent.increment(sent);
            endpoint.received.increment(received);
            if !owner.stocks().lanes.iter().all(Stock::is_empty) {
                endpoint.wake_by(Some(Instant::now() + STOCK_LIFE), ctx);
            }
            *ending = task::ready!(ended);
        }
        drop(shared.take());
        ctx.stop();
        Poll::Ready(())
    }
}

/// What one turn of a crank found.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    Idle,
    Moved,
    /// Only the arbiter can take it further.
    Stuck,
}

/// Lets code on the endpoint's own thread run the same pump by hand. A rank that is waiting does so,
/// because a trip through the arbiter takes longer than a message through shared memory.
pub struct Crank<O: Owner>(Weak<Shared<O>>);

impl<O: Owner> Clone for Crank<O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<O: Owner> Crank<O> {
    /// Writes what is queued and, if `read`, delivers what has come.
    #[inline]
    pub fn turn(&self, read: bool) -> Turn {
        self.with(|slot| {
            let Engine { pump, owner, ending, is_awake } = slot.as_mut()?;
            let before = pump.traffic;
            let outcome = pump.write().and_then(|()| Ok(read && pump.read(owner)?));
            // This turn may have used up the readiness that the actor sleeps on, and left it work to do.
            if (pump.traffic != before || outcome.is_err()) && !std::mem::replace(is_awake, true) {
                owner.stocks().endpoint.wake_by_ref();
            }
            match outcome {
                Ok(_) if pump.is_stalled() => Some(Turn::Stuck),
                Ok(_) => (pump.traffic != before).then_some(Turn::Moved),
                Err(error) => {
                    pump.outbox.fail(error.clone());
                    *ending = error;
                    slot.take().map(|_| Turn::Moved)
                }
            }
        })
        .unwrap_or(Turn::Idle)
    }

    /// Closes the connection now. From inside a delivery, it is closed when the delivery returns.
    pub fn stop(&self) {
        self.with(Option::take);
    }

    #[inline]
    fn with<T>(&self, action: impl FnOnce(&mut Option<Engine<O>>) -> Option<T>) -> Option<T> {
        action(&mut *self.0.upgrade()?.try_borrow_mut().ok()?)
    }
}
