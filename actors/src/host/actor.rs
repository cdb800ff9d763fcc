use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler, Recipient};
use fairing_messages::HostName;
use fairing_messages::host::{HostRecord, HostState};
use fairing_messages::peer::PeerMessage;
use fairing_messages::report::FromHost;
use metrics::counter;
use tracing::info;

use super::{Assignment, Directory, Effect, ExecHost, HostEvent};
use crate::endpoint::{Delivery, Mail};
use crate::store::{Change, Store};
use crate::supervise::{Alarm, Timed, Vital};

pub enum HostMessage {
    FromHost(Delivery<FromHost>),
    Assign(Vec<Assignment>),
    LinkLost,
}

pub struct HostEvents(pub HostName, pub Vec<HostEvent>);

crate::notices!(HostMessage, HostEvents);

/// What all host actors share.
pub struct HostContext {
    pub timeout: Duration,
    pub directory: Directory,
    pub store: Arc<dyn Store>,
    pub events: Recipient<HostEvents>,
    pub mail: Recipient<Mail>,
}

pub struct HostActor {
    name: HostName,
    host: ExecHost,
    state: HostState,
    shared: Arc<HostContext>,
    alarm: Alarm,
    _vital: Vital,
}

impl HostActor {
    /// Starts the host's actor, and enters it in the directory.
    pub fn enrol(record: HostRecord, shared: &Arc<HostContext>) {
        let (name, host) = (record.name.clone(), ExecHost::new(record, shared.timeout, Instant::now()));
        let view = host.view();
        let actor = Self {
            name,
            host,
            state: view.state,
            shared: shared.clone(),
            alarm: Alarm::default(),
            _vital: Vital("host"),
        };
        shared.directory.insert(actor.start().recipient(), view);
    }

    fn settle(&mut self, ctx: &mut Context<Self>) {
        let mut events = Vec::new();
        for effect in self.host.effects.drain(..) {
            match effect {
                Effect::Send(message) => {
                    self.shared.mail.do_send(Mail::new(self.name.clone(), PeerMessage::ToHost(message)))
                }
                Effect::Event(event) => events.push(event),
                Effect::Store(record) => drop(self.shared.store.commit(vec![Change::Host(record)])),
                Effect::Report(outcome) => {
                    counter!("fairing_reports_total", "outcome" => outcome).increment(1)
                }
            }
        }
        if !events.is_empty() {
            self.shared.events.do_send(HostEvents(self.name.clone(), events));
        }
        let view = self.host.view();
        if std::mem::replace(&mut self.state, view.state) != view.state {
            info!(host = %self.name, state = ?view.state, "host changed state");
        }
        self.shared.directory.publish(view);
        self.wake_by(self.host.deadline(), ctx);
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
        match message {
            HostMessage::FromHost(delivery) => self.host.on_message(delivery.message, Instant::now()),
            HostMessage::Assign(assignments) => self.host.on_assignments(assignments),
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
