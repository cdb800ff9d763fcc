//! The manager's front door: works out who is asking, and who can answer.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Recipient};
use fairing_messages::HostName;
use fairing_messages::accounts::MAX_PERIODS;
use fairing_messages::host::HostRecord;
use fairing_messages::job::User;
use fairing_messages::request::{HostChange, JobRequest, Limit, Refusal, Reply, Request, Submission};
use tokio::sync::oneshot;

use super::admission::{MAX_NAME_BYTES, MAX_SLOTS, admit, arrays_followed, at_most, check_tasks_followed};
use super::{Caller, JobsMessage, Ticket};
use crate::endpoint::{Delivery, LinkEvent, Mail};
use crate::host::{CheckupMessage, Directory, HostMessage, RosterMessage};
use crate::settings::Current;
use crate::store::Store;
use crate::supervise::{self, Vital};

/// Simulated hosts are not added past this, at which a list of all still fits in one message.
const MAX_HOSTS: usize = 30_000;

/// Hang-ups and link events take the same way as requests, so that they stay in order with them.
pub enum ReceptionMessage {
    Request(Ticket, User, Box<Delivery<Request>>),
    HangUp(Ticket),
    Link(LinkEvent),
}

/// For whoever holds the configuration file.
pub struct Configure {
    pub ticket: Ticket,
    pub reload: bool,
}

crate::notices!(ReceptionMessage, Configure);

pub struct Reception {
    pub me: HostName,
    pub settings: Current,
    pub store: Arc<dyn Store>,
    pub hosts: Directory,
    pub jobs: Recipient<JobsMessage>,
    pub roster: Recipient<RosterMessage>,
    pub checkups: Recipient<CheckupMessage>,
    pub configuration: Recipient<Configure>,
    pub mail: Recipient<Mail>,
    pub vital: Vital,
}

impl Reception {
    /// Unless it is refused here, whoever gets the request answers it.
    fn route(&self, ticket: Ticket, user: User, request: Request) -> Result<(), Refusal> {
        let caller = self.settings.borrow().policy.identify(user, ticket.host.clone());
        if matches!(
            request,
            Request::Token { .. }
                | Request::Host(..)
                | Request::Simulate { .. }
                | Request::Configuration { reload: true }
        ) {
            caller.must_be_admin()?;
            self.store.trouble().map_or(Ok(()), |trouble| Err(Refusal::Store(trouble)))?;
        }
        match request {
            Request::Job(JobRequest::Submit(submission)) => self.submit(ticket, caller, submission)?,
            Request::Job(request) => self.jobs.do_send(JobsMessage::Request(ticket, caller, request)),
            Request::Hosts => self.mail.do_send(ticket.answer(Ok(Reply::Hosts(self.hosts.views())))),
            Request::Cluster => {
                let cluster = self.settings.borrow().rules.describe(self.hosts.views());
                self.mail.do_send(ticket.answer(Ok(Reply::Cluster(cluster))));
            }
            Request::Host(host, HostChange::Remove) if host == self.me => return Err(Refusal::HostIsManager),
            Request::Host(host, change) => {
                if let HostChange::Drain(note) = &change {
                    at_most(Limit::NameBytes, note.len(), MAX_NAME_BYTES)?;
                }
                let is_member = self.hosts.send(&host, HostMessage::Change(ticket, change, caller.user.name));
                is_member.then_some(()).ok_or(Refusal::UnknownHost(host))?;
            }
            Request::Simulate { names, like, slots } => {
                self.roster.do_send(RosterMessage::Simulate(self.copies(names, like, slots)?, ticket))
            }
            Request::Checkup(accounts) => self.checkups.do_send(CheckupMessage::Begin(ticket, accounts)),
            Request::Configuration { reload } => self.configuration.do_send(Configure { ticket, reload }),
            Request::Token { uses, lifetime } => {
                self.roster.do_send(RosterMessage::Token { ticket, uses, lifetime })
            }
            Request::List(query) => self.pass_to_jobs(ticket, self.store.list(query), |ticket, draft| {
                Ok(JobsMessage::Explain(ticket, draft))
            }),
            Request::Usage(query) => {
                at_most(Limit::Periods, query.grouping.periods.len(), MAX_PERIODS)?;
                self.pass_to_jobs(ticket, self.store.usage(query), |ticket, tally| {
                    Ok(JobsMessage::Complete(ticket, tally))
                })
            }
        }
        Ok(())
    }

    /// The queue forgets which tasks a job had once it has ended, so only the store can tell.
    fn submit(&self, ticket: Ticket, caller: Caller, mut submission: Box<Submission>) -> Result<(), Refusal> {
        let followed = arrays_followed(&submission.spec);
        let message =
            |ticket, submission| JobsMessage::Request(ticket, caller, JobRequest::Submit(submission));
        if followed.is_empty() {
            self.jobs.do_send(message(ticket, submission));
            return Ok(());
        }
        // Its limits bound the work of that check.
        admit(&mut submission)?;
        self.pass_to_jobs(ticket, self.store.arrays(followed), |ticket, arrays| {
            check_tasks_followed(&submission.spec, &arrays).map(|()| message(ticket, submission))
        });
        Ok(())
    }

    /// What the store has read goes on to the queue, which adds what it knows and answers.
    fn pass_to_jobs<T: 'static>(
        &self,
        ticket: Ticket,
        read: oneshot::Receiver<Result<T, String>>,
        message: impl FnOnce(Ticket, T) -> Result<JobsMessage, Refusal> + 'static,
    ) {
        let (jobs, mail) = (self.jobs.clone(), self.mail.clone());
        actix::spawn(async move {
            let read = read.await.unwrap_or_else(|_| Err("too many listings at once".into()));
            match read.map_err(Refusal::Store).and_then(|read| message(ticket.clone(), read)) {
                Ok(message) => jobs.do_send(message),
                Err(refusal) => mail.do_send(ticket.answer(Err(refusal))),
            }
        });
    }

    fn copies(
        &self,
        names: Vec<HostName>,
        like: HostName,
        slots: Option<u32>,
    ) -> Result<Vec<HostRecord>, Refusal> {
        at_most(Limit::Hosts, self.hosts.count() + names.len(), MAX_HOSTS)?;
        at_most(Limit::Slots, slots.unwrap_or(0) as usize, MAX_SLOTS as usize)?;
        let mut profile = self.hosts.profile(&like).ok_or_else(|| Refusal::UnknownHost(like.clone()))?;
        let capacity = &mut profile.hardware.capacity;
        (capacity.slots, capacity.is_simulated) = (slots.unwrap_or(capacity.slots), true);
        let copy = |name| HostRecord {
            profile: Some(profile.clone()),
            simulates: Some(like.clone()),
            ..HostRecord::new(name, Vec::new())
        };
        Ok(names.into_iter().map(copy).collect())
    }
}

impl Actor for Reception {
    type Context = Context<Self>;
}

impl Handler<ReceptionMessage> for Reception {
    type Result = ();

    fn handle(&mut self, message: ReceptionMessage, _: &mut Context<Self>) {
        supervise::count_message();
        match message {
            ReceptionMessage::Request(ticket, user, delivery) => {
                if let Err(refusal) = self.route(ticket.clone(), user, delivery.message) {
                    self.mail.do_send(ticket.answer(Err(refusal)));
                }
            }
            ReceptionMessage::HangUp(ticket) => self.jobs.do_send(JobsMessage::HangUp(ticket)),
            ReceptionMessage::Link(event) => self.jobs.do_send(JobsMessage::Link(event)),
        }
    }
}
