//! Who may join the cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Context, Handler};
use fairing_messages::greeting::JoinRefusal;
use fairing_messages::host::{HostRecord, TokenRecord};
use fairing_messages::request::{Reply, Token};
use fairing_messages::{HostName, Timestamp};
use tokio::sync::oneshot;
use tracing::info;

use super::{HostActor, HostContext};
use crate::job::Ticket;
use crate::store::{Change, timestamp};
use crate::supervise::Vital;

/// The members' keys, and the tokens by their digest.
struct Membership {
    keys: HashMap<HostName, Vec<u8>>,
    tokens: HashMap<[u8; 32], TokenRecord>,
}

impl Membership {
    /// Returns the token as it now stands, or nothing if this very host had joined already.
    fn admit(
        &mut self,
        digest: [u8; 32],
        host: &HostRecord,
        now: Timestamp,
    ) -> Result<Option<TokenRecord>, JoinRefusal> {
        let token = self.tokens.get_mut(&digest).ok_or(JoinRefusal::UnknownToken)?;
        match self.keys.get(&host.name) {
            _ if token.expires <= now => Err(JoinRefusal::Expired),
            // Its certificate was lost on the way.
            Some(key) if *key == host.public_key => Ok(None),
            _ if token.uses_left == 0 => Err(JoinRefusal::UsedUp),
            Some(_) => Err(JoinRefusal::NameTaken(host.name.clone())),
            None => {
                token.uses_left -= 1;
                self.keys.insert(host.name.clone(), host.public_key.clone());
                Ok(Some(token.clone()))
            }
        }
    }
}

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
}

crate::notices!(RosterMessage);

pub struct Roster {
    membership: Membership,
    mint: TokenMint,
    shared: Arc<HostContext>,
    _vital: Vital,
}

impl Roster {
    /// Starts an actor for each of `hosts`.
    pub fn new(
        hosts: Vec<HostRecord>,
        tokens: Vec<TokenRecord>,
        mint: TokenMint,
        shared: HostContext,
    ) -> Self {
        let keys = hosts.iter().map(|host| (host.name.clone(), host.public_key.clone())).collect();
        let tokens = tokens.into_iter().map(|token| (token.digest, token)).collect();
        let shared = Arc::new(shared);
        hosts.into_iter().for_each(|host| HostActor::enrol(host, &shared));
        Self { membership: Membership { keys, tokens }, mint, shared, _vital: Vital("roster") }
    }

    fn once_stored(&self, changes: Vec<Change>, then: impl FnOnce() + 'static) {
        let stored = self.shared.store.commit(changes);
        actix::spawn(async move { stored.await.map(|()| then()) });
    }
}

impl Actor for Roster {
    type Context = Context<Self>;
}

impl Handler<RosterMessage> for Roster {
    type Result = ();

    fn handle(&mut self, message: RosterMessage, _: &mut Context<Self>) {
        match message {
            RosterMessage::Token { ticket, uses, lifetime } => {
                let ((token, digest), mail) = ((self.mint)(), self.shared.mail.clone());
                let record = TokenRecord { digest, expires: timestamp().after(lifetime), uses_left: uses };
                self.membership.tokens.insert(digest, record.clone());
                self.once_stored(vec![Change::Token(record)], move || {
                    mail.do_send(ticket.answer(Ok(Reply::Token(token))))
                });
            }
            RosterMessage::Join { digest, host, answer } => {
                let changes = match self.membership.admit(digest, &host, timestamp()) {
                    Err(refusal) => return drop(answer.send(Err(refusal))),
                    Ok(None) => Vec::new(),
                    Ok(Some(token)) => {
                        info!(host = %host.name, "host joined");
                        HostActor::enrol(host.clone(), &self.shared);
                        vec![Change::Token(token), Change::Host(host)]
                    }
                };
                self.once_stored(changes, move || _ = answer.send(Ok(())));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_admits_what_it_says_and_no_more() {
        let host = |name: &str, key| HostRecord {
            name: name.parse().unwrap(),
            public_key: vec![key],
            profile: None,
        };
        let token = TokenRecord { digest: [1; 32], expires: Timestamp(10), uses_left: 2 };
        let mut membership = Membership { keys: HashMap::new(), tokens: [(token.digest, token)].into() };
        let mut admit = |digest, host, now| {
            membership.admit([digest; 32], &host, Timestamp(now)).map(|token| token.is_some())
        };

        assert_eq!(admit(2, host("a", 1), 0), Err(JoinRefusal::UnknownToken));
        assert_eq!(admit(1, host("a", 1), 10), Err(JoinRefusal::Expired));
        assert_eq!(admit(1, host("a", 1), 0), Ok(true));
        assert_eq!(admit(1, host("a", 2), 0), Err(JoinRefusal::NameTaken("a".parse().unwrap())));
        assert_eq!(admit(1, host("b", 2), 0), Ok(true));
        assert_eq!(admit(1, host("b", 2), 0), Ok(false), "a repeat uses nothing up");
        assert_eq!(admit(1, host("c", 3), 0), Err(JoinRefusal::UsedUp));
    }
}
