//! Every actor is started here, so that all are measured alike.
//!
//! A turn is one poll of an actor: the messages that were waiting, and the timers that were due.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Instant;

use actix::{Actor, Addr, AsyncContext, Context};
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

/// Actix ends a turn after so many messages, however many more are waiting.
const MESSAGES_IN_A_TURN: u32 = 256;

thread_local! {
    static HANDLED: Cell<u32> = const { Cell::new(0) };
    static METERS: RefCell<BTreeMap<&'static str, Rc<Meter>>> = RefCell::default();
}

struct Meter {
    turns: Histogram,
    depths: Histogram,
    panics: Counter,
    alive: Gauge,
}

impl Meter {
    fn of(kind: &'static str) -> Rc<Self> {
        let new = || Self {
            turns: histogram!("fairing_actor_turn_duration_seconds", "actor" => kind),
            depths: histogram!("fairing_actor_mailbox_depth", "actor" => kind),
            panics: counter!("fairing_actor_panics_total", "actor" => kind),
            alive: gauge!("fairing_actors", "actor" => kind),
        };
        METERS.with_borrow_mut(|meters| meters.entry(kind).or_insert_with(|| new().into()).clone())
    }
}

struct Alive(Rc<Meter>);

impl Alive {
    fn new(meter: Rc<Meter>) -> Self {
        meter.alive.increment(1);
        Self(meter)
    }
}

impl Drop for Alive {
    fn drop(&mut self) {
        self.0.alive.decrement(1);
    }
}

struct Turn<'a>(&'a Meter, Instant);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.turns.record(self.1.elapsed());
        if std::thread::panicking() {
            self.0.panics.increment(1);
        }
    }
}

/// Every handler calls this, because actix does not tell how deep a mailbox is.
pub fn count_message() {
    HANDLED.set(HANDLED.get() + 1);
}

/// `kind` labels the actor's metrics.
pub fn start<A: Actor<Context = Context<A>>>(kind: &'static str, actor: A) -> Addr<A> {
    start_in(Context::new(), kind, actor)
}

/// For an actor whose address was needed before it could be built.
pub fn start_in<A: Actor<Context = Context<A>>>(ctx: Context<A>, kind: &'static str, actor: A) -> Addr<A> {
    let address = ctx.address();
    actix::spawn(live(ctx, kind, actor));
    address
}

/// Ends when the actor stops.
pub fn live<A: Actor<Context = Context<A>>>(
    ctx: Context<A>,
    kind: &'static str,
    actor: A,
) -> impl Future<Output = ()> {
    let (mut life, alive, mut depth) = (ctx.into_future(actor), Alive::new(Meter::of(kind)), 0);
    std::future::poll_fn(move |cx| {
        let Alive(meter) = &alive;
        let _turn = Turn(meter, Instant::now());
        HANDLED.set(0);
        let progress = Pin::new(&mut life).poll(cx);
        depth += HANDLED.get();
        if depth > 0 && HANDLED.get() < MESSAGES_IN_A_TURN {
            meter.depths.record(std::mem::take(&mut depth));
        }
        progress
    })
}
