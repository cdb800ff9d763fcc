//! Carries the traffic of steps: launches down the tree, envelopes along their routes, and fence
//! frames to their supervisors.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Addr, Context, Handler, Recipient};
use bytes::Bytes;
use fairing_messages::fence::{Group, PeerSignal, Tally};
use fairing_messages::job::LaunchError;
use fairing_messages::local::{FromAgent, StepCall};
use fairing_messages::peer::{PeerMessage, SessionId, StepMessage};
use fairing_messages::step::{Envelope, Note, Outline, Party, Plan};
use fairing_messages::{HostName, StepId, TaskId};
use metrics::{counter, gauge};
use tokio::sync::oneshot;
use tracing::debug;

use super::presence::{Attendee, Presence};
use super::step::route::{envelope, launch_targets};
use super::{StartStep, StepGone};
use crate::collective::{Dropped, FenceSupervisor, SupervisorMessage};
use crate::endpoint::{Completion, Delivery, LinkEvent, Mail, Outbox, SwitchboardEvent};
use crate::supervise::{self, Alarm, Timed, Vital};

const MAX_INSPECTED_HOSTS: usize = 65_536;

pub enum RelayMessage {
    Opened(SessionId, Outbox),
    Call(SessionId, Delivery<StepCall>),
    Closed(SessionId),
    Peer(HostName, Delivery<StepMessage>),
    Link(LinkEvent),
}

crate::notices!(RelayMessage);

pub struct Relay {
    me: HostName,
    presence: Presence<SupervisorMessage>,
    sessions: HashMap<SessionId, Outbox>,
    supervisors: HashMap<StepId, Addr<FenceSupervisor>>,
    mail: Recipient<Mail>,
    switchboard: Recipient<SwitchboardEvent>,
    keeper: Recipient<StartStep>,
    alarm: Alarm,
    _vital: Vital,
}

impl Relay {
    pub fn new(
        me: HostName,
        mail: Recipient<Mail>,
        switchboard: Recipient<SwitchboardEvent>,
        keeper: Recipient<StartStep>,
    ) -> Self {
        Self {
            presence: Presence::new(me.clone(), Instant::now()),
            me,
            sessions: HashMap::new(),
            supervisors: HashMap::new(),
            mail,
            switchboard,
            keeper,
            alarm: Alarm::default(),
            _vital: Vital("relay"),
        }
    }

    fn on_call(&mut self, session: SessionId, delivery: Delivery<StepCall>) {
        let (call, rest) = delivery.split();
        match (call, self.presence.role(session)) {
            (StepCall::Attach(outline, party, tallies), _) => self.attach(session, outline, party, tallies),
            (StepCall::Launch(plan), Some((step, Party::Conductor))) if step == plan.outline.id => {
                self.fan_out(&plan, Party::Conductor)
            }
            (StepCall::Envelope(envelope), Some(role)) if role == (envelope.step, envelope.from) => {
                // The sender's credit returns only once this has left, so a slow link slows its source.
                if let Ok(payload) = rest.payload {
                    self.pass_on(envelope, payload, Some(Completion::holding(rest.receipt)));
                }
            }
            (StepCall::Fence(_, group, call), Some((step, Party::Server(_)))) => {
                if let Some(supervisor) = self.supervisors.get(&step) {
                    supervisor.do_send(SupervisorMessage::Local(rest.with((group, call))));
                }
            }
            (StepCall::Inspect(task, hosts), _) => {
                hosts
                    .into_iter()
                    .take(MAX_INSPECTED_HOSTS)
                    .for_each(|host| self.send(host, StepMessage::Inspect(session, task)));
            }
            _ => {}
        }
    }

    fn on_peer(&mut self, from: HostName, delivery: Delivery<StepMessage>, ctx: &mut Context<Self>) {
        let (message, rest) = delivery.split();
        match message {
            StepMessage::Launch(plan) => {
                if let Some(host) = plan.outline.layout.position(&self.me) {
                    self.fan_out(&plan, Party::Server(host));
                    self.presence.expect_server(plan.outline.clone(), host);
                    self.keeper.do_send(StartStep(plan));
                }
            }
            // Without its payload it is as good as lost, and its sender will send it again.
            StepMessage::Envelope(envelope) => {
                if let Ok(payload) = rest.payload {
                    self.pass_on(envelope, payload, None);
                }
            }
            StepMessage::Fence(step, group, signal) => {
                self.on_fence(step, from, rest.with((group, signal)), ctx)
            }
            StepMessage::Inspect(session, task) => self.inspect(from, session, task),
            StepMessage::Inspected(session, steps) => {
                self.post(session, &FromAgent::Inspected(from, steps), Bytes::new())
            }
        }
    }

    fn attach(
        &mut self,
        session: SessionId,
        outline: Arc<Outline>,
        party: Party,
        tallies: Vec<(Group, Tally)>,
    ) {
        let (step, Some(outbox)) = (outline.id, self.sessions.get(&session)) else { return };
        debug!(job = %outline.attempt.task.job, ?step, ?party, "attaching");
        if !self.presence.attach(session, outline.clone(), party) {
            let from = if party == Party::Conductor { Party::Server(0) } else { Party::Conductor };
            let farewell =
                Envelope { step, from, to: party, route: [].into(), hop: 0, note: Note::Gone(None) };
            return outbox.post(&FromAgent::Envelope(farewell), &[], None);
        }
        if let Party::Server(host) = party {
            let supervisor = FenceSupervisor::new(
                outline,
                host,
                tallies,
                outbox.clone(),
                self.mail.clone(),
                self.switchboard.clone(),
            );
            let supervisor = supervise::start("fence_supervisor", supervisor);
            self.presence.take_unexpected(step).into_iter().for_each(|frame| supervisor.do_send(frame));
            self.supervisors.insert(step, supervisor);
            self.count();
        }
    }

    fn fan_out(&self, plan: &Arc<Plan>, from: Party) {
        launch_targets(&plan.outline, from)
            .for_each(|host| self.send(host.clone(), StepMessage::Launch(plan.clone())));
    }

    /// Takes an envelope one hop further, or hands it to the party at the end of its route.
    fn pass_on(&self, mut envelope: Envelope, payload: Bytes, done: Option<Completion>) {
        let mut onward = envelope.route.iter().zip(0..u8::MAX).skip(envelope.hop.into());
        if let Some((to, hop)) = onward.find(|(host, _)| **host != self.me).map(|(to, hop)| (to.clone(), hop))
        {
            envelope.hop = hop;
            let message = PeerMessage::Step(StepMessage::Envelope(envelope));
            return self.mail.do_send(Mail { to, message, payload: vec![payload], done });
        }
        let Envelope { step, from, to, .. } = envelope;
        if let Some(session) = self.presence.session(step, to) {
            self.post(session, &FromAgent::Envelope(envelope), payload);
        } else if to == Party::Conductor
            && !matches!(envelope.note, Note::Gone(_))
            && self.presence.conductor_is_gone(step, Instant::now())
        {
            let route = envelope.route.iter().rev().cloned().collect();
            self.pass_on(
                Envelope { step, from: to, to: from, route, hop: 0, note: Note::Gone(None) },
                Bytes::new(),
                None,
            );
        }
    }

    fn on_fence(
        &mut self,
        step: StepId,
        from: HostName,
        mut delivery: Delivery<(Group, PeerSignal)>,
        ctx: &mut Context<Self>,
    ) {
        if let Some(supervisor) = self.supervisors.get(&step) {
            return supervisor.do_send(SupervisorMessage::Peer(from, delivery));
        }
        // It may wait long, and must not hold up the link meanwhile. The pool bounds its payload.
        delivery.receipt = None;
        if !self.presence.keep_unexpected(step, SupervisorMessage::Peer(from, delivery), Instant::now()) {
            counter!("fairing_fence_frames_dropped_total", "reason" => <&str>::from(Dropped::Stale))
                .increment(1);
        }
        self.count();
        self.wake_by(self.presence.deadline(), ctx);
    }

    fn inspect(&self, asker: HostName, session: SessionId, task: TaskId) {
        let steps = self.presence.servers().filter(|outline| outline.attempt.task == task);
        let ask = |supervisor: &Addr<FenceSupervisor>| {
            let (asker, view) = oneshot::channel();
            supervisor.do_send(SupervisorMessage::Inspect(asker));
            view
        };
        let (pending, mail): (Vec<_>, _) =
            (steps.filter_map(|step| self.supervisors.get(&step.id)).map(ask).collect(), self.mail.clone());
        actix::spawn(async move {
            let mut views = Vec::new();
            for view in pending {
                views.extend(view.await);
            }
            mail.do_send(Mail::new(asker, PeerMessage::Step(StepMessage::Inspected(session, views))));
        });
    }

    /// Tells the other end of the step that this party will not be back.
    fn bid_farewell(&mut self, Attendee { outline, party, .. }: Attendee, error: Option<LaunchError>) {
        let others = match party {
            Party::Conductor => (0..outline.layout.host_count()).map(Party::Server).collect(),
            Party::Server(_) => {
                if let Some(supervisor) = self.supervisors.remove(&outline.id) {
                    supervisor.do_send(SupervisorMessage::Stop);
                }
                vec![Party::Conductor]
            }
        };
        for other in others {
            self.pass_on(envelope(&outline, party, other, Note::Gone(error.clone())), Bytes::new(), None);
        }
        self.count();
    }

    fn send(&self, to: HostName, message: StepMessage) {
        self.mail.do_send(Mail::new(to, PeerMessage::Step(message)));
    }

    fn post(&self, session: SessionId, message: &FromAgent, payload: Bytes) {
        if let Some(outbox) = self.sessions.get(&session) {
            outbox.post(message, &[payload], None);
        }
    }

    fn count(&self) {
        gauge!("fairing_steps").set(self.supervisors.len() as f64);
        gauge!("fairing_fence_unexpected_frames").set(self.presence.unexpected_count() as f64);
    }
}

impl Actor for Relay {
    type Context = Context<Self>;
}

impl Handler<RelayMessage> for Relay {
    type Result = ();

    fn handle(&mut self, message: RelayMessage, ctx: &mut Context<Self>) {
        supervise::count_message();
        match message {
            RelayMessage::Opened(session, outbox) => _ = self.sessions.insert(session, outbox),
            RelayMessage::Call(session, delivery) => self.on_call(session, delivery),
            RelayMessage::Closed(session) => {
                self.sessions.remove(&session);
                let attendee =
                    self.presence.role(session).and_then(|(step, party)| self.presence.depart(step, party));
                attendee.into_iter().for_each(|attendee| self.bid_farewell(attendee, None));
            }
            RelayMessage::Peer(from, delivery) => self.on_peer(from, delivery, ctx),
            RelayMessage::Link(event) => {
                self.supervisors.values().for_each(|to| to.do_send(SupervisorMessage::Link(event.clone())))
            }
        }
    }
}

impl Handler<StepGone> for Relay {
    type Result = ();

    fn handle(&mut self, StepGone(step, error): StepGone, _: &mut Context<Self>) {
        supervise::count_message();
        // An attached server's last words are still on their way, and its farewell follows them.
        if self.presence.session(step, Party::Server(0)).is_none()
            && let Some(attendee) = self.presence.depart(step, Party::Server(0))
        {
            self.bid_farewell(attendee, error);
        }
        self.count();
    }
}

impl Timed for Relay {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.presence
            .expire(Instant::now())
            .into_iter()
            .for_each(|attendee| self.bid_farewell(attendee, None));
        self.count();
        self.wake_by(self.presence.deadline(), ctx);
    }
}
