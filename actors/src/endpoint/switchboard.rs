//! The actor through which an agent's other actors write to any host, their own included.

use std::net::SocketAddr;
use std::time::Instant;

use actix::{Actor, Context, Handler, Recipient};
use bytes::Bytes;
use fairing_messages::HostName;
use fairing_messages::peer::PeerMessage;
use tokio::sync::oneshot;

use super::routes::{Effect, Routes};
use super::{Completion, Delivery, Link, LinkId};
use crate::supervise::{self, Alarm, Timed, Vital};

/// A message for a host. It arrives in order, or a [`LinkEvent::Lost`] follows.
pub struct Mail {
    pub to: HostName,
    pub message: PeerMessage,
    pub payload: Vec<Bytes>,
    pub done: Option<Completion>,
}

impl Mail {
    pub fn new(to: HostName, message: PeerMessage) -> Self {
        Self { to, message, payload: Vec::new(), done: None }
    }
}

#[derive(Clone, Debug)]
pub enum LinkEvent {
    Up(HostName),
    Lost(HostName),
}

/// Asks for a connection. The answer is [`SwitchboardEvent::Answered`] or `CallFailed`.
pub struct Dial(pub HostName, pub SocketAddr, pub LinkId);

pub enum SwitchboardEvent {
    /// A link to this host will soon be needed.
    Prepare(HostName),
    Located(HostName, Option<SocketAddr>),
    Answered(HostName, LinkId, oneshot::Sender<Option<Link>>),
    CallFailed(HostName, LinkId),
    CalledBy(HostName, oneshot::Sender<Option<Link>>),
    Closed(HostName, LinkId),
    /// A key of this name has been revoked.
    Sever(HostName),
}

crate::notices!(Mail, LinkEvent, Dial, SwitchboardEvent);

pub struct Switchboard {
    me: HostName,
    manager: HostName,
    routes: Routes,
    dialler: Recipient<Dial>,
    /// Takes the mail that this host sends itself.
    deliver: Box<dyn Fn(Delivery<PeerMessage>)>,
    announce: Box<dyn Fn(LinkEvent)>,
    alarm: Alarm,
    _vital: Vital,
}

impl Switchboard {
    pub fn new(
        me: HostName,
        (manager, addresses): (HostName, Vec<SocketAddr>),
        dialler: Recipient<Dial>,
        deliver: impl Fn(Delivery<PeerMessage>) + 'static,
        announce: impl Fn(LinkEvent) + 'static,
    ) -> Self {
        Self {
            routes: Routes::new(me.clone(), manager.clone(), addresses),
            me,
            manager,
            dialler,
            deliver: Box::new(deliver),
            announce: Box::new(announce),
            alarm: Alarm::default(),
            _vital: Vital("switchboard"),
        }
    }

    fn settle(&mut self, ctx: &mut Context<Self>) {
        while !self.routes.effects.is_empty() {
            for effect in std::mem::take(&mut self.routes.effects) {
                match effect {
                    Effect::Locate(host) => {
                        self.routes.outbox(&self.manager, Instant::now()).post(
                            &PeerMessage::Locate(host),
                            &[],
                            None,
                        );
                    }
                    Effect::Call(host, address, id) => self.dialler.do_send(Dial(host, address, id)),
                    Effect::Up(host) => (self.announce)(LinkEvent::Up(host)),
                    Effect::Lost(host) => (self.announce)(LinkEvent::Lost(host)),
                }
            }
        }
        self.wake_by(self.routes.deadline(), ctx);
    }
}

impl Actor for Switchboard {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        if self.me == self.manager {
            (self.announce)(LinkEvent::Up(self.me.clone()));
        }
        self.routes.keep_manager(Instant::now());
        self.settle(ctx);
    }
}

impl Handler<Mail> for Switchboard {
    type Result = ();

    fn handle(&mut self, Mail { to, message, mut payload, done }: Mail, ctx: &mut Context<Self>) {
        supervise::count_message();
        if to == self.me {
            let payload = if payload.len() == 1 { payload.remove(0) } else { payload.concat().into() };
            return (self.deliver)(Delivery { message, payload: Ok(payload), receipt: None });
        }
        self.routes.outbox(&to, Instant::now()).post(&message, &payload, done);
        self.settle(ctx);
    }
}

impl Handler<SwitchboardEvent> for Switchboard {
    type Result = ();

    fn handle(&mut self, event: SwitchboardEvent, ctx: &mut Context<Self>) {
        supervise::count_message();
        let now = Instant::now();
        match event {
            SwitchboardEvent::Prepare(host) if host == self.me => {}
            SwitchboardEvent::Prepare(host) => _ = self.routes.outbox(&host, now),
            SwitchboardEvent::Located(host, address) => self.routes.located(host, address, now),
            SwitchboardEvent::Answered(host, id, caller) => {
                _ = caller.send(self.routes.answered(&host, id, now))
            }
            SwitchboardEvent::CallFailed(host, id) => self.routes.call_failed(&host, id, now),
            SwitchboardEvent::CalledBy(host, listener) => {
                _ = listener.send(self.routes.called_by(&host, now))
            }
            SwitchboardEvent::Sever(host) => self.routes.sever(&host, now),
            SwitchboardEvent::Closed(host, id) => self.routes.closed(&host, id, now),
        }
        self.settle(ctx);
    }
}

impl Timed for Switchboard {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.routes.tick(Instant::now());
        self.settle(ctx);
    }
}
