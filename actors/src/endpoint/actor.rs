use std::pin::Pin;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFuture, AsyncContext, Context};
use metrics::{Counter, counter, gauge};

use super::{LinkError, Outbox, Pump, Recipients, Transport, TypedInbox};
use crate::supervise::{Alarm, Timed};

/// How long an endpoint keeps the unused part of a batch of buffers.
const STOCK_LIFE: Duration = Duration::from_millis(100);

/// The actor that owns one connection. It has one future, which runs the pump.
pub struct Endpoint<R: Recipients> {
    pump: Pump<dyn Transport>,
    inbox: TypedInbox<R>,
    ending: LinkError,
    sent: Counter,
    received: Counter,
    alarm: Alarm,
}

impl<R: Recipients> Endpoint<R> {
    /// `kind` labels the traffic in the metrics.
    pub fn new(
        kind: &'static str,
        transport: Box<dyn Transport>,
        outbox: Outbox,
        inbox: TypedInbox<R>,
    ) -> Self {
        gauge!("fairing_endpoints").increment(1);
        Self {
            pump: Pump::new(transport, outbox),
            inbox,
            ending: LinkError::Cancelled,
            sent: counter!("fairing_endpoint_sent_bytes_total", "link" => kind),
            received: counter!("fairing_endpoint_received_bytes_total", "link" => kind),
            alarm: Alarm::default(),
        }
    }
}

impl<R: Recipients> Actor for Endpoint<R> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(Pumping);
    }
}

/// Also runs when the actor panics, so a link never ends unnoticed.
impl<R: Recipients> Drop for Endpoint<R> {
    fn drop(&mut self) {
        gauge!("fairing_endpoints").decrement(1);
        self.pump.outbox.destroy();
        self.inbox.recipients.closed(&self.ending);
    }
}

impl<R: Recipients> Timed for Endpoint<R> {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, _: &mut Context<Self>) {
        self.inbox.release_stock();
    }
}

struct Pumping;

impl<R: Recipients> ActorFuture<Endpoint<R>> for Pumping {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        endpoint: &mut Endpoint<R>,
        ctx: &mut Context<Endpoint<R>>,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        endpoint.inbox.pump.clone_from(cx.waker());
        let ended = endpoint.pump.poll(cx, &mut endpoint.inbox);
        let (sent, received) = std::mem::take(&mut endpoint.pump.traffic);
        endpoint.sent.increment(sent);
        endpoint.received.increment(received);
        if endpoint.inbox.has_stock() {
            endpoint.wake_by(Some(Instant::now() + STOCK_LIFE), ctx);
        }
        ended.map(|reason| {
            endpoint.ending = reason;
            ctx.stop();
        })
    }
}
