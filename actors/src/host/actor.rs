use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, ActorContext, Context, Handler, Recipient};
use fairing_messages::HostName;
use fairing_messages::host::{HostRecord, HostState, Sidelined};
use fairing_messages::peer::PeerMessage;
use fairing_messages::report::FromHost;
use fairing_messages::request::{HostChange, Reply};
use tracing::info;

use super::simulation::Simulation;
use super::{Assignment, Directory, Effect, ExecHost, HostEvent, RosterMessage, admission};
use crate::endpoint::{Delivery, Mail};
use crate::extension::{Event, Events};
use crate::job::Ticket;
use crate::settings::Current;
use crate::store::{Change, Store};
use crate::supervise::{self, Alarm, Timed, Vital};

pub enum HostMessage {
    FromHost(Delivery<FromHost>),
    Assign(Vec<Assignment>),
    /// By this administrator.
    Change(Ticket, HostChange, String),
    Reconfigure,
    LinkLost,
}

pub struct HostEvents(pub HostName, pub Vec<HostEvent>);

crate::notices!(HostMessage, HostEvents);

/// What all host actors share.
pub struct HostContext {
    pub settings: Current,
    pub directory: Directory,
    pub store: Arc<dyn Store>,
    pub events: Recipient<HostEvents>,
    pub audience: Events,
    pub roster: Recipient<RosterMessage>,
    pub mail: Recipient<Mail>,
    /// For the log.
    pub explain: fn(&Sidelined) -> String,
}

pub struct HostActor {
    name: HostName,
    host: ExecHost,
    simulation: Option<Box<Simulation>>,
    state: HostState,
    sidelined: Option<Sidelined>,
    shared: Arc<HostContext>,
    alarm: Alarm,
    _vital: Vital,
}

impl HostActor {
    /// Starts the host's actor, and enters it in the directory.
    pub fn enrol(record: HostRecord, shared: &Arc<HostContext>) {
        let (name, now) = (record.name.clone(), Instant::now());
        let simulation = record.simulates.clone().zip(record.profile.clone());
        let simulation =
            simulation.map(|(model, profile)| Simulation::new(name.clone(), model, profile, now).into());
        let host = ExecHost::new(record, shared.settings.borrow().clone(), now);
        let view = host.view();
        let (state, sidelined, alarm) = (view.state, view.sidelined.clone(), Alarm::default());
        let actor = Self {
            name,
            host,
            simulation,
            state,
            sidelined,
            shared: shared.clone(),
            alarm,
            _vital: Vital("host"),
        };
        shared.directory.insert(supervise::start("host", actor).recipient(), view);
    }

    fn change(&mut self, ticket: Ticket, change: HostChange, by: &str, ctx: &mut Context<Self>) {
        let is_removal = change == HostChange::Remove;
        let verdict = self.host.change(change, by);
        self.settle(ctx);
        match verdict {
            Err(refusal) => self.shared.mail.do_send(ticket.answer(Err(refusal))),
            Ok(()) if is_removal => {
                self.shared.roster.do_send(RosterMessage::Expel(self.name.clone(), ticket))
            }
            Ok(()) => {
                let (stored, mail) = (self.shared.store.commit(Vec::new()), self.shared.mail.clone());
                let done = ticket.answer(Ok(Reply::Done(Vec::new())));
                actix::spawn(async move { stored.await.map(|()| mail.do_send(done)) });
            }
        }
    }

    fn settle(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        self.perform(now, ctx);
        while let Some(simulation) = &mut self.simulation {
            let said = simulation.advance(|model| self.shared.directory.load(model), now);
            if said.is_empty() {
                break;
            }
            said.into_iter().for_each(|message| self.host.on_message(message, now));
            self.perform(now, ctx);
        }
        let view = self.host.view();
        if (self.state, &self.sidelined) != (view.state, &view.sidelined) {
            self.sidelined.clone_from(&view.sidelined);
            let draining = view.sidelined.as_ref().filter(|_| view.state == HostState::Draining);
            let why = draining.map(self.shared.explain);
            info!(host = %self.name, state = view.state.name(), why, "host changed state");
        }
        if std::mem::replace(&mut self.state, view.state) != view.state {
            self.shared.audience.publish([Event::HostChanged { host: self.name.clone(), state: view.state }]);
        }
        self.shared.directory.publish(view);
        let simulated = self.simulation.as_ref().and_then(|simulation| simulation.deadline());
        self.wake_by(self.host.deadline().into_iter().chain(simulated).min(), ctx);
    }

    fn perform(&mut self, now: Instant, ctx: &mut Context<Self>) {
        let mut events = Vec::new();
        for effect in self.host.take_effects() {
            match (effect, &mut self.simulation) {
                (Effect::Send(message), Some(simulation)) => simulation.on_message(message, now),
                (Effect::Send(message), None) => {
                    self.shared.mail.do_send(Mail::new(self.name.clone(), PeerMessage::ToHost(message)))
                }
                (Effect::Event(event), _) => events.push(event),
                (Effect::Store(record), _) => drop(self.shared.store.commit(vec![Change::Host(record)])),
                (Effect::Report(verdict), _) => admission::record(&self.name, verdict),
                (Effect::Gone, _) => {
                    self.shared.directory.remove(&self.name);
                    self.shared.roster.do_send(RosterMessage::Forget(self.name.clone()));
                    ctx.stop();
                }
            }
        }
        if !events.is_empty() {
            self.shared.events.do_send(HostEvents(self.name.clone(), events));
        }
    }
}

impl Actor for HostActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.settle(ctx);
    }
}

impl Handler<HostMessage> for HostActor {
    type Result = ();

    fn handle(&mut self, message: HostMessage, ctx: &mut Context<Self>) {
        supervise::count_message();
        match message {
            HostMessage::FromHost(delivery) => self.host.on_message(delivery.message, Instant::now()),
            HostMessage::Assign(assignments) => self.host.on_assignments(assignments),
            HostMessage::Change(ticket, change, by) => return self.change(ticket, change, &by, ctx),
            HostMessage::Reconfigure => {
                self.host.reconfigure(self.shared.settings.borrow().clone(), Instant::now())
            }
            HostMessage::LinkLost => self.host.on_link_lost(),
        }
        self.settle(ctx);
    }
}

impl Timed for HostActor {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.host.tick(Instant::now());
        self.settle(ctx);
    }
}
