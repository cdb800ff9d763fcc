//! One extension on its own thread: fed from its inbox, and replaced whenever it falls.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{self, Poll, ready};
use std::time::{Duration, Instant};

use actix::{ActorContext, ActorFuture, AsyncContext, Context};
use fairing_messages::{HostName, codec};
use metrics::counter;
use tokio::sync::mpsc::Receiver;
use tracing::{error, warn};

use super::agent::Wiring;
use super::findings::Finding;
use super::{Agent, Event, Extension};
use crate::supervise;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) enum Input {
    Sense,
    Event(Event),
    Message(HostName, Vec<u8>),
}

/// Actix's own supervisor does not survive a panic. The inbox outlives each actor, so little is lost.
pub(super) async fn supervise<E: Extension>(section: String, wiring: Wiring, inbox: Receiver<Input>) {
    let (inbox, mut pause) = (Rc::new(RefCell::new(inbox)), FIRST_PAUSE);
    let restarts = counter!("fairing_actor_restarts_total", "actor" => E::NAME);
    loop {
        let config = match toml::from_str(&section) {
            Ok(config) => config,
            // The manager has checked it, but may have another release of the extension.
            Err(error) => return wiring.say(Finding::Objection(Some(error.message().into()))),
        };
        let (born, agent) = (Instant::now(), Agent::new(wiring.clone()));
        let feed = Feed { inbox: inbox.clone(), unannounced: Some(wiring.clone()) };
        let _ = actix::spawn(live::<E>(config, agent, feed)).await;
        wiring.say(Finding::Fell);
        pause = if born.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
        error!(extension = E::NAME, ?pause, "an extension has panicked or stopped, and will be restarted");
        tokio::time::sleep(pause).await;
        restarts.increment(1);
    }
}

async fn live<E: Extension>(config: E::Config, agent: Agent<E>, feed: Feed) {
    let mut ctx = Context::new();
    ctx.spawn(feed);
    let mut life = pin!(supervise::live(ctx, E::NAME, E::new(config, agent)));
    // An actor that is dropped handles the rest of its mail. During unwinding, a second panic would abort.
    poll_fn(|cx| catch_unwind(AssertUnwindSafe(|| life.as_mut().poll(cx))).unwrap_or(Poll::Ready(()))).await
}

struct Feed {
    inbox: Rc<RefCell<Receiver<Input>>>,
    unannounced: Option<Wiring>,
}

impl<E: Extension> ActorFuture<E> for Feed {
    type Output = ();

    fn poll(
        mut self: Pin<&mut Self>,
        extension: &mut E,
        ctx: &mut Context<E>,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        if let Some(wiring) = self.unannounced.take() {
            extension.sense(ctx);
            wiring.say(Finding::Started);
        }
        while !ctx.waiting() && ctx.state().alive() {
            let Some(input) = ready!(self.inbox.borrow_mut().poll_recv(cx)) else { break };
            supervise::count_message();
            match input {
                Input::Sense => extension.sense(ctx),
                Input::Event(event) => extension.on_event(event, ctx),
                Input::Message(from, bytes) => match codec::decode(&bytes) {
                    Ok(message) => extension.on_message(from, message, ctx),
                    Err(error) => {
                        warn!(extension = E::NAME, host = %from, "dropped a twin's message: {error}")
                    }
                },
            }
        }
        Poll::Pending
    }
}
