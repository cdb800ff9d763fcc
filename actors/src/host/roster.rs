//! The actor that admits and expels hosts.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use fairing_messages::HostName;
use fairing_messages::greeting::{JoinRefusal, Revocation};
use fairing_messages::host::{HostRecord, TokenRecord};
use fairing_messages::peer::PeerMessage;
use fairing_messages::request::{Answer, Refusal, Reply, Token};
use metrics::counter;
use tokio::sync::oneshot;
use tracing::info;

use super::{HostActor, HostContext, Membership};
use crate::endpoint::{LinkEvent, Mail};
use crate::job::Ticket;
use crate::store::{Change, timestamp};
use crate::supervise::{self, Vital};

/// Makes a new token, and gives the digest of its secret.
pub type TokenMint = Box<dyn Fn() -> (Token, [u8; 32])>;

pub enum RosterMessage {
    Token {
        ticket: Ticket,
        uses: u32,
        lifetime: Duration,
    },
    /// Answered once the new member is on disk.
    Join {
        digest: [u8; 32],
        host: HostRecord,
        answer: oneshot::Sender<Result<(), JoinRefusal>>,
    },
    /// A caller has shown a certificate from the cluster's CA, with this name and key.
    Recognise {
        host: HostRecord,
        has_expired: bool,
        answer: oneshot::Sender<Result<(), JoinRefusal>>,
    },
    /// Revokes the host's key, and closes its links. The name stays taken.
    Expel(HostName, Ticket),
    /// Frees the name.
    Forget(HostName),
    /// Adds members that can never connect.
    Simulate(Vec<HostRecord>, Ticket),
    Link(LinkEvent),
}

crate::notices!(RosterMessage);

pub struct Roster {
    membership: Membership,
    linked: HashSet<HostName>,
    mint: TokenMint,
    shared: Arc<HostContext>,
    _vital: Vital,
}

impl Roster {
    /// Starts an actor for each of `hosts`.
    pub fn new(hosts: Vec<HostRecord>, membership: Membership, mint: TokenMint, shared: HostContext) -> Self {
        let shared = Arc::new(shared);
        hosts.into_iter().for_each(|host| HostActor::enrol(host, &shared));
        Self { membership, linked: HashSet::new(), mint, shared, _vital: Vital("roster") }
    }

    fn once_stored(&self, changes: Vec<Change>, ctx: &mut Context<Self>, then: impl FnOnce(&Self) + 'static) {
        let stored = self.shared.store.commit(changes).into_actor(self);
        ctx.spawn(stored.map(|stored, roster, _| stored.map_or((), |()| then(roster))));
    }

    fn answer(&self, ticket: Ticket, answer: Answer) {
        self.shared.mail.do_send(ticket.answer(answer));
    }

    fn enrol(&self, host: HostRecord) -> Change {
        HostActor::enrol(host.clone(), &self.shared);
        Change::Host(host)
    }

    /// Each agent that hears of it closes its own link to the host, the manager included.
    fn revoke(&mut self, name: &HostName, ticket: Option<Ticket>, ctx: &mut Context<Self>) {
        let revoked = Vec::from_iter(self.membership.revoke(name));
        self.once_stored(revoked.iter().cloned().map(Change::Revoked).collect(), ctx, move |roster| {
            revoked.iter().for_each(|key| info!(host = %key.name, "certificate revoked"));
            ticket.into_iter().for_each(|ticket| roster.answer(ticket, Ok(Reply::Done(Vec::new()))));
            roster.linked.iter().for_each(|host| roster.tell(host, &revoked));
        });
    }

    fn tell(&self, host: &HostName, revoked: &[Revocation]) {
        if !revoked.is_empty() {
            self.shared.mail.do_send(Mail::new(host.clone(), PeerMessage::Revoked(revoked.into())));
        }
    }
}

impl Actor for Roster {
    type Context = Context<Self>;
}

impl Handler<RosterMessage> for Roster {
    type Result = ();

    fn handle(&mut self, message: RosterMessage, ctx: &mut Context<Self>) {
        supervise::count_message();
        match message {
            RosterMessage::Token { ticket, uses, lifetime } => {
                if let Some(trouble) = self.shared.store.trouble() {
                    return self.answer(ticket, Err(Refusal::Store(trouble)));
                }
                let ((token, digest), now) = ((self.mint)(), timestamp());
                let record = TokenRecord { digest, expires: now.after(lifetime), uses_left: uses };
                self.membership.add_token(record.clone(), now);
                self.once_stored(vec![Change::Token(record)], ctx, |roster| {
                    roster.answer(ticket, Ok(Reply::Token(token)))
                });
            }
            RosterMessage::Join { digest, host, answer } => {
                let changes = match self.membership.admit(digest, &host, timestamp()) {
                    Err(refusal) => return drop(answer.send(Err(refusal))),
                    Ok(None) => Vec::new(),
                    Ok(Some(token)) => {
                        info!(host = %host.name, "host joined");
                        vec![Change::Token(token), self.enrol(host)]
                    }
                };
                self.once_stored(changes, ctx, |_| _ = answer.send(Ok(())));
            }
            RosterMessage::Recognise { host, has_expired, answer } => {
                let verdict = self.membership.recognise(&host, has_expired);
                match verdict {
                    Ok(false) => {}
                    Ok(true) => {
                        info!(host = %host.name, "host that the store did not know is back");
                        drop(self.shared.store.commit(vec![self.enrol(host)]));
                    }
                    Err(_) => counter!("fairing_reports_total", "outcome" => "unknown_host").increment(1),
                }
                let _ = answer.send(verdict.map(drop));
            }
            RosterMessage::Expel(name, ticket) => self.revoke(&name, Some(ticket), ctx),
            RosterMessage::Forget(name) => {
                // A key that was only forgotten would be let in again, as after a restore.
                self.revoke(&name, None, ctx);
                self.membership.forget(&name);
                drop(self.shared.store.commit(vec![Change::HostGone(name)]));
            }
            RosterMessage::Simulate(hosts, ticket) => {
                if let Err(taken) = self.membership.simulate(&hosts) {
                    return self.answer(ticket, Err(Refusal::NameTaken(taken)));
                }
                let changes =
                    hosts.into_iter().map(|host| self.enrol(HostRecord { public_key: Vec::new(), ..host }));
                self.once_stored(changes.collect(), ctx, |roster| {
                    roster.answer(ticket, Ok(Reply::Done(Vec::new())))
                });
            }
            RosterMessage::Link(LinkEvent::Up(host)) => {
                self.tell(&host, &self.membership.revocations());
                self.linked.insert(host);
            }
            RosterMessage::Link(LinkEvent::Lost(host)) => _ = self.linked.remove(&host),
        }
    }
}
