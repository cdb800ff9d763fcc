use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, ActorContext, Addr, AsyncContext, Handler, Recipient, WeakAddr};
use fairing_messages::HostName;
use fairing_messages::fence::{Group, PeerSignal, StepView, Tally, ToSupervisor};
use fairing_messages::local::FromAgent;
use fairing_messages::peer::{PeerMessage, StepMessage};
use fairing_messages::step::Outline;
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use tokio::sync::oneshot;
use tracing::{Span, warn, warn_span};

use super::context::{Context, Input, Output};
use super::supervisor::{ContextId, Effect, Event, Supervisor};
use crate::endpoint::{Completion, Delivery, LinkEvent, Mail, Outbox, SwitchboardEvent};
use crate::supervise::{self, Alarm, Timed};

pub enum SupervisorMessage {
    Local(Delivery<(Group, ToSupervisor)>),
    Peer(HostName, Delivery<(Group, PeerSignal)>),
    Link(LinkEvent),
    Inspect(oneshot::Sender<StepView>),
    Stop,
}

enum FromContext {
    Outputs(ContextId, Vec<Output>),
    Died(ContextId),
}

enum ToContext {
    Feed(Input),
    Stop { reset: bool },
}

crate::notices!(SupervisorMessage, FromContext, ToContext);

/// Owns a step's contexts on this host, for as long as the step server is attached.
pub struct FenceSupervisor {
    supervisor: Supervisor,
    outline: Arc<Outline>,
    hosts: HashMap<HostName, u32>,
    contexts: HashMap<ContextId, Addr<ContextActor>>,
    step_server: Outbox,
    mail: Recipient<Mail>,
    switchboard: Recipient<SwitchboardEvent>,
    frames_sent: Counter,
    live_contexts: Gauge,
    /// By algorithm. Looking a metric up costs more than the rest of a fence's bookkeeping.
    completed: Vec<(&'static str, Counter, Histogram)>,
    span: Span,
    alarm: Alarm,
}

impl FenceSupervisor {
    pub fn new(
        outline: Arc<Outline>,
        host: u32,
        tallies: Vec<(Group, Tally)>,
        step_server: Outbox,
        mail: Recipient<Mail>,
        switchboard: Recipient<SwitchboardEvent>,
    ) -> Self {
        Self {
            supervisor: Supervisor::new(outline.clone(), host, tallies),
            hosts: outline.layout.hosts().cloned().zip(0..).collect(),
            contexts: HashMap::new(),
            step_server,
            mail,
            switchboard,
            frames_sent: counter!("fairing_fence_frames_sent_total"),
            live_contexts: gauge!("fairing_fence_contexts"),
            completed: Vec::new(),
            span: warn_span!("collective", job = %outline.attempt.task.job, step = ?outline.id),
            outline,
            alarm: Alarm::default(),
        }
    }

    fn apply(&mut self, events: impl IntoIterator<Item = Event>, ctx: &mut actix::Context<Self>) {
        let now = Instant::now();
        events.into_iter().for_each(|event| self.supervisor.handle(event, now));
        for effect in std::mem::take(&mut self.supervisor.effects) {
            self.perform(effect, ctx);
        }
        self.wake_by(self.supervisor.deadline(), ctx);
    }

    fn perform(&mut self, effect: Effect, ctx: &mut actix::Context<Self>) {
        let name = |host| self.outline.layout.host(host).clone();
        match effect {
            Effect::Start(id, context) => {
                self.live_contexts.increment(1);
                let actor = ContextActor {
                    id,
                    context,
                    supervisor: ctx.address().downgrade(),
                    span: self.span.clone(),
                    live_contexts: self.live_contexts.clone(),
                };
                self.contexts.insert(id, supervise::start("fence_context", actor));
            }
            Effect::Feed(id, input) => tell(self.contexts.get(&id), ToContext::Feed(input)),
            Effect::Stop { context, reset } => {
                tell(self.contexts.remove(&context).as_ref(), ToContext::Stop { reset })
            }
            Effect::Send { host, group, signal, payload, context } => {
                let done = context.and_then(|id| self.contexts.get(&id)).map(Addr::downgrade).map(|sender| {
                    self.frames_sent.increment(1);
                    Completion::new(move |_| tell(sender.upgrade().as_ref(), ToContext::Feed(Input::Sent)))
                });
                let message = PeerMessage::Step(StepMessage::Fence(self.outline.id, group, signal));
                self.mail.do_send(Mail { to: name(host), message, payload, done });
            }
            Effect::Prepare(host) => self.switchboard.do_send(SwitchboardEvent::Prepare(name(host))),
            Effect::Local(group, message, payload) => {
                self.step_server.post(&FromAgent::Fence(group, message), &payload, None)
            }
            Effect::Dropped(reason) => {
                counter!("fairing_fence_frames_dropped_total", "reason" => <&str>::from(reason)).increment(1)
            }
            Effect::Completed { algorithm, took } => {
                let at =
                    self.completed.iter().position(|(known, ..)| *known == algorithm).unwrap_or_else(|| {
                        let count = counter!("fairing_fences_total", "algorithm" => algorithm);
                        self.completed.push((
                            algorithm,
                            count,
                            histogram!("fairing_fence_duration_seconds", "algorithm" => algorithm),
                        ));
                        self.completed.len() - 1
                    });
                self.completed[at].1.increment(1);
                self.completed[at].2.record(took);
            }
            Effect::Failed(sequence, error) => {
                counter!("fairing_fence_resets_total", "reason" => <&str>::from(&error)).increment(1);
                warn!(parent: &self.span, sequence, ?error, "fence reset");
            }
        }
    }
}

impl Actor for FenceSupervisor {
    type Context = actix::Context<Self>;

    fn started(&mut self, ctx: &mut Self::Context) {
        self.apply(None, ctx);
    }
}

/// After a panic the step cannot go on: the frames that its contexts held are gone. Closing the step
/// server's link ends it, with that as its cause.
impl Drop for FenceSupervisor {
    fn drop(&mut self) {
        self.step_server.destroy();
    }
}

impl Handler<SupervisorMessage> for FenceSupervisor {
    type Result = ();

    fn handle(&mut self, message: SupervisorMessage, ctx: &mut Self::Context) {
        supervise::count_message();
        let host = |name| self.hosts.get(&name).copied();
        let event = match message {
            SupervisorMessage::Local(Delivery { message: (group, call), payload, .. }) => {
                Some(Event::Local(group, call, payload))
            }
            SupervisorMessage::Peer(from, Delivery { message: (group, signal), payload, .. }) => {
                Some(Event::Peer(host(from).unwrap_or(u32::MAX), group, signal, payload))
            }
            SupervisorMessage::Link(LinkEvent::Up(name)) => host(name).map(Event::LinkUp),
            SupervisorMessage::Link(LinkEvent::Lost(name)) => host(name).map(Event::LinkLost),
            SupervisorMessage::Inspect(asker) => {
                return drop(asker.send(self.supervisor.view(Instant::now())));
            }
            SupervisorMessage::Stop => return ctx.stop(),
        };
        self.apply(event, ctx);
    }
}

impl Handler<FromContext> for FenceSupervisor {
    type Result = ();

    fn handle(&mut self, message: FromContext, ctx: &mut Self::Context) {
        supervise::count_message();
        match message {
            FromContext::Outputs(id, outputs) => {
                self.apply(outputs.into_iter().map(|output| Event::Context(id, output)), ctx)
            }
            FromContext::Died(id) => {
                self.contexts.remove(&id);
                self.apply([Event::ContextDied(id)], ctx);
            }
        }
    }
}

impl Timed for FenceSupervisor {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Self::Context) {
        self.apply([Event::Tick], ctx);
    }
}

fn tell(context: Option<&Addr<ContextActor>>, message: ToContext) {
    if let Some(context) = context {
        context.do_send(message);
    }
}

struct ContextActor {
    id: ContextId,
    context: Box<Context>,
    supervisor: WeakAddr<FenceSupervisor>,
    span: Span,
    live_contexts: Gauge,
}

impl ContextActor {
    fn report(&self, message: FromContext) {
        if let Some(supervisor) = self.supervisor.upgrade() {
            supervisor.do_send(message);
        }
    }
}

impl Actor for ContextActor {
    type Context = actix::Context<Self>;
}

/// actix's own supervisor does not restart an actor that panics, so the context reports its death.
impl Drop for ContextActor {
    fn drop(&mut self) {
        self.live_contexts.decrement(1);
        if std::thread::panicking() {
            self.report(FromContext::Died(self.id));
        }
    }
}

impl Handler<ToContext> for ContextActor {
    type Result = ();

    fn handle(&mut self, message: ToContext, ctx: &mut Self::Context) {
        supervise::count_message();
        match message {
            ToContext::Feed(input) => {
                #[cfg(test)]
                assert!(!matches!(&input, Input::Local(data) if data == "panic"), "a test asked for a panic");
                let mut outputs = Vec::new();
                self.context.handle(input, &mut outputs);
                if !outputs.is_empty() {
                    self.report(FromContext::Outputs(self.id, outputs));
                }
            }
            ToContext::Stop { reset } => {
                if reset {
                    warn!(parent: &self.span, context = ?self.context, "context reset");
                }
                ctx.stop();
            }
        }
    }
}
