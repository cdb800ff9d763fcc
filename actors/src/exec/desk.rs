//! Passes the requests of this host's clients to the manager, and vouches for who made them.

use std::collections::{HashMap, HashSet};

use actix::{Actor, Context, Handler, Recipient};
use fairing_messages::HostName;
use fairing_messages::job::User;
use fairing_messages::local::FromAgent;
use fairing_messages::peer::{PeerMessage, RequestId, SessionId};
use fairing_messages::request::{Answer, Limit, Refusal, Request};

use crate::endpoint::{Completion, Delivery, LinkEvent, Mail, Outbox};
use crate::supervise::{self, Vital};

const MAX_OPEN_REQUESTS: usize = 16;

pub enum DeskMessage {
    Opened(SessionId, User, Outbox),
    Request(RequestId, Delivery<Request>),
    Closed(SessionId),
    Answer(RequestId, Answer),
    Link(LinkEvent),
}

crate::notices!(DeskMessage);

struct Session {
    user: User,
    outbox: Outbox,
    open: HashSet<u32>,
}

impl Session {
    fn answer(&self, number: u32, answer: Answer) {
        self.outbox.post(&FromAgent::Answer(number, answer), &[], None);
    }
}

pub struct Desk {
    manager: HostName,
    manager_is_up: bool,
    /// An agent without root vouches for this user alone.
    only_user: Option<u32>,
    sessions: HashMap<SessionId, Session>,
    mail: Recipient<Mail>,
    _vital: Vital,
}

impl Desk {
    pub fn new(manager: HostName, only_user: Option<u32>, mail: Recipient<Mail>) -> Self {
        Self {
            manager,
            manager_is_up: false,
            only_user,
            sessions: HashMap::new(),
            mail,
            _vital: Vital("desk"),
        }
    }

    fn request(&mut self, id: RequestId, Delivery { message, receipt, .. }: Delivery<Request>) {
        let Some(session) = self.sessions.get_mut(&id.session) else { return };
        let refusal = match self.only_user {
            Some(only) if only != session.user.uid => Refusal::OnlyUser(only),
            _ if !self.manager_is_up => Refusal::ManagerAway,
            _ if session.open.len() >= MAX_OPEN_REQUESTS || !session.open.insert(id.number) => {
                Refusal::OverLimit { what: Limit::OpenRequests, limit: MAX_OPEN_REQUESTS as u64 }
            }
            _ => {
                let mail =
                    Mail::new(self.manager.clone(), PeerMessage::Request(id, session.user.clone(), message));
                return self.mail.do_send(Mail { done: Some(Completion::holding(receipt)), ..mail });
            }
        };
        session.answer(id.number, Err(refusal));
    }
}

impl Actor for Desk {
    type Context = Context<Self>;
}

impl Handler<DeskMessage> for Desk {
    type Result = ();

    fn handle(&mut self, message: DeskMessage, _: &mut Context<Self>) {
        supervise::count_message();
        match message {
            DeskMessage::Opened(id, user, outbox) => {
                _ = self.sessions.insert(id, Session { user, outbox, open: HashSet::new() })
            }
            DeskMessage::Request(id, delivery) => self.request(id, delivery),
            DeskMessage::Closed(session) => {
                for number in self.sessions.remove(&session).into_iter().flat_map(|closed| closed.open) {
                    self.mail.do_send(Mail::new(
                        self.manager.clone(),
                        PeerMessage::HangUp(RequestId { session, number }),
                    ));
                }
            }
            DeskMessage::Answer(RequestId { session, number }, answer) => {
                if let Some(session) = self.sessions.get_mut(&session)
                    && session.open.remove(&number)
                {
                    session.answer(number, answer);
                }
            }
            DeskMessage::Link(LinkEvent::Up(host)) if host == self.manager => self.manager_is_up = true,
            DeskMessage::Link(LinkEvent::Lost(host)) if host == self.manager => {
                self.manager_is_up = false;
                for session in self.sessions.values_mut() {
                    std::mem::take(&mut session.open)
                        .into_iter()
                        .for_each(|number| session.answer(number, Err(Refusal::ManagerLost)));
                }
            }
            DeskMessage::Link(_) => {}
        }
    }
}
