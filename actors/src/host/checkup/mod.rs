//! The manager's side of `fairing doctor`: it questions every host, and answers with what is wrong.

mod round;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler, Recipient};
use fairing_messages::HostName;
use fairing_messages::checkup::{Accounts, Answers, MAX_ACCOUNTS};
use fairing_messages::peer::PeerMessage;
use fairing_messages::request::{Limit, Refusal, Reply};

use self::round::Round;
use super::Directory;
use crate::endpoint::Mail;
use crate::job::Ticket;
use crate::store::timestamp;
use crate::supervise::{Alarm, Timed, Vital};

/// Any user may ask for one, and each costs every host a process.
pub const MAX_CHECKUPS: usize = 4;
/// Longer than a host waits for its neighbour, and shorter than a client waits for the manager.
const ANSWER_WITHIN: Duration = Duration::from_secs(15);

pub enum CheckupMessage {
    Begin(Ticket, Accounts),
    Answers(HostName, Answers),
}

crate::notices!(CheckupMessage);

pub struct Checkups {
    hosts: Directory,
    mail: Recipient<Mail>,
    rounds: BTreeMap<u64, (Ticket, Instant, Round)>,
    /// It starts at the time, so that an answer to an earlier manager finds no round.
    last_round: u64,
    alarm: Alarm,
    _vital: Vital,
}

impl Checkups {
    pub fn new(hosts: Directory, mail: Recipient<Mail>) -> Self {
        let (rounds, alarm) = Default::default();
        Self { hosts, mail, rounds, last_round: timestamp().0, alarm, _vital: Vital("checkups") }
    }

    fn begin(&mut self, ticket: Ticket, accounts: Accounts) {
        if self.rounds.len() >= MAX_CHECKUPS {
            let refusal = Refusal::OverLimit { what: Limit::Checkups, limit: MAX_CHECKUPS as u64 };
            return self.mail.do_send(ticket.answer(Err(refusal)));
        }
        self.last_round += 1;
        let accounts =
            accounts.into_iter().filter(|(name, _)| name.len() <= 256).take(MAX_ACCOUNTS).collect();
        let (round, questions) = Round::begin(self.last_round, self.hosts.views(), accounts, timestamp());
        for (host, questions) in questions {
            self.mail.do_send(Mail::new(host, PeerMessage::Questions(questions)));
        }
        self.rounds.insert(self.last_round, (ticket, Instant::now() + ANSWER_WITHIN, round));
    }
}

impl Actor for Checkups {
    type Context = Context<Self>;
}

impl Handler<CheckupMessage> for Checkups {
    type Result = ();

    fn handle(&mut self, message: CheckupMessage, ctx: &mut Context<Self>) {
        match message {
            CheckupMessage::Begin(ticket, accounts) => self.begin(ticket, accounts),
            CheckupMessage::Answers(host, answers) => {
                if let Some((.., round)) = self.rounds.get_mut(&answers.round) {
                    round.hear(&host, answers, timestamp());
                }
            }
        }
        self.ring(ctx);
    }
}

impl Timed for Checkups {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        let over = self.rounds.extract_if(.., |_, (_, until, round)| round.is_complete() || *until <= now);
        for (_, (ticket, _, round)) in over {
            self.mail.do_send(ticket.answer(Ok(Reply::Checkup(round.conclude()))));
        }
        self.wake_by(self.rounds.values().map(|&(_, until, _)| until).min(), ctx);
    }
}
