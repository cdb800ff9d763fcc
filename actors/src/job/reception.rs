//! The manager's front door: works out who is asking, and who can answer.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Recipient};
use fairing_messages::job::User;
use fairing_messages::request::{Refusal, Reply, Request};

use super::{JobsMessage, Policy, Ticket};
use crate::endpoint::{Delivery, LinkEvent, Mail};
use crate::host::{Directory, RosterMessage};
use crate::store::Store;
use crate::supervise::Vital;

/// Hang-ups and link events take the same way as requests, so that they stay in order with them.
pub enum ReceptionMessage {
    Request(Ticket, User, Box<Delivery<Request>>),
    HangUp(Ticket),
    Link(LinkEvent),
}

crate::notices!(ReceptionMessage);

pub struct Reception {
    policy: Policy,
    store: Arc<dyn Store>,
    hosts: Directory,
    jobs: Recipient<JobsMessage>,
    roster: Recipient<RosterMessage>,
    mail: Recipient<Mail>,
    _vital: Vital,
}

impl Reception {
    pub fn new(
        policy: Policy,
        store: Arc<dyn Store>,
        hosts: Directory,
        jobs: Recipient<JobsMessage>,
        roster: Recipient<RosterMessage>,
        mail: Recipient<Mail>,
    ) -> Self {
        Self { policy, store, hosts, jobs, roster, mail, _vital: Vital("reception") }
    }

    fn request(&self, ticket: Ticket, user: User, request: Request) {
        let caller = self.policy.identify(user, ticket.host.clone());
        match request {
            Request::Job(request) => self.jobs.do_send(JobsMessage::Request(ticket, caller, request)),
            Request::Hosts => self.mail.do_send(ticket.answer(Ok(Reply::Hosts(self.hosts.views())))),
            Request::Token { uses, lifetime } => match caller.must_be_admin() {
                Ok(()) => self.roster.do_send(RosterMessage::Token { ticket, uses, lifetime }),
                Err(refusal) => self.mail.do_send(ticket.answer(Err(refusal))),
            },
            Request::List(query) => {
                let (page, jobs, mail) = (self.store.list(query), self.jobs.clone(), self.mail.clone());
                actix::spawn(async move {
                    match page.await.unwrap_or_else(|_| Err("too many listings at once".into())) {
                        Ok(page) => jobs.do_send(JobsMessage::Explain(ticket, page)),
                        Err(trouble) => mail.do_send(ticket.answer(Err(Refusal::Store(trouble)))),
                    }
                });
            }
        }
    }
}

impl Actor for Reception {
    type Context = Context<Self>;
}

impl Handler<ReceptionMessage> for Reception {
    type Result = ();

    fn handle(&mut self, message: ReceptionMessage, _: &mut Context<Self>) {
        match message {
            ReceptionMessage::Request(ticket, user, delivery) => self.request(ticket, user, delivery.message),
            ReceptionMessage::HangUp(ticket) => self.jobs.do_send(JobsMessage::HangUp(ticket)),
            ReceptionMessage::Link(event) => self.jobs.do_send(JobsMessage::Link(event)),
        }
    }
}
