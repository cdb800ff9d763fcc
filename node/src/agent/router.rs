//! Which actor each message from another agent is for.

use std::net::IpAddr;
use std::rc::Rc;

use actix::{Addr, Recipient};
use fairing_actors::endpoint::{Delivery, LinkEvent, Mail, Switchboard, SwitchboardEvent};
use fairing_actors::exec::{Desk, DeskMessage, Relay, RelayMessage, Reporter, ReporterMessage};
use fairing_actors::extension::{Hub, HubMessage};
use fairing_actors::host::{CheckupMessage, HostMessage, RosterMessage, Speaker};
use fairing_actors::job::{ReceptionMessage, Ticket};
use fairing_actors::pool::PoolMessage;
use fairing_messages::HostName;
use fairing_messages::peer::PeerMessage;
use tracing::debug;

use super::credentials::Credentials;
use super::examiner::Examiner;
use super::manager::Manager;

pub(super) struct Router {
    pub manager_name: HostName,
    pub manager: Option<Manager>,
    pub credentials: Rc<Credentials>,
    pub examiner: Examiner,
    pub pool: Recipient<PoolMessage>,
    pub desk: Addr<Desk>,
    pub relay: Addr<Relay>,
    pub reporter: Addr<Reporter>,
    pub switchboard: Addr<Switchboard>,
    pub hub: Addr<Hub>,
}

impl Router {
    /// `from` is the name in the link's certificate, and `source` the address that the link comes from.
    pub fn deliver(&self, from: &HostName, source: Option<IpAddr>, delivery: Delivery<PeerMessage>) {
        let (message, rest) = delivery.split();
        let Some(message) = (Speaker { name: from, source }).vet(message, &self.manager_name) else {
            return debug!(host = %from, "dropped a message that this host has no right to send");
        };
        let ticket = |request| Ticket { host: from.clone(), request };
        match (message, &self.manager) {
            (PeerMessage::Step(message), _) => {
                self.relay.do_send(RelayMessage::Peer(from.clone(), rest.with(message)))
            }
            (PeerMessage::Twin(name, bytes), _) => {
                self.hub.do_send(HubMessage::Twin { from: from.clone(), name, bytes })
            }
            (PeerMessage::Answer(id, answer), _) => self.desk.do_send(DeskMessage::Answer(id, answer)),
            (PeerMessage::ToHost(message), _) => self.reporter.do_send(ReporterMessage::FromManager(message)),
            (PeerMessage::Located(host, address), _) => {
                self.switchboard.do_send(SwitchboardEvent::Located(host, address))
            }
            (PeerMessage::Questions(questions), _) => self.examiner.answer(from.clone(), questions),
            (PeerMessage::Answers(answers), Some(manager)) => {
                manager.checkups.do_send(CheckupMessage::Answers(from.clone(), answers))
            }
            (PeerMessage::Revoked(keys), _) => keys
                .into_iter()
                .filter(|key| self.credentials.revoke(key))
                .for_each(|key| self.switchboard.do_send(SwitchboardEvent::Sever(key.name))),
            (PeerMessage::Request(id, user, request), Some(manager)) => {
                manager.reception.do_send(ReceptionMessage::Request(
                    ticket(id),
                    user,
                    rest.with(request).into(),
                ));
            }
            (PeerMessage::HangUp(id), Some(manager)) => {
                manager.reception.do_send(ReceptionMessage::HangUp(ticket(id)))
            }
            (PeerMessage::FromHost(message), Some(manager)) => {
                manager.hosts.report(from, rest.with(message));
            }
            (PeerMessage::Locate(host), Some(manager)) => {
                let address = manager.hosts.address(&host);
                self.switchboard.do_send(Mail::new(from.clone(), PeerMessage::Located(host, address)));
            }
            (_, None) => debug!(host = %from, "dropped a message that is for the manager"),
        }
    }

    pub fn announce(&self, event: LinkEvent) {
        debug!(?event, "link");
        if let Some(manager) = &self.manager {
            manager.reception.do_send(ReceptionMessage::Link(event.clone()));
            manager.roster.do_send(RosterMessage::Link(event.clone()));
            if let LinkEvent::Lost(host) = &event {
                manager.hosts.send(host, HostMessage::LinkLost);
            }
        }
        if matches!(&event, LinkEvent::Up(host) if *host == self.manager_name) {
            self.credentials.manager_is_back.notify_one();
        }
        self.desk.do_send(DeskMessage::Link(event.clone()));
        self.reporter.do_send(ReporterMessage::Link(event.clone()));
        self.relay.do_send(RelayMessage::Link(event));
    }
}
