//! The actors that only the manager has.

use std::net::SocketAddr;
use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Recipient};
use anyhow::Result;
use fairing_actors::endpoint::Mail;
use fairing_actors::host::{Directory, HostContext, Membership, Roster};
use fairing_actors::job::{Jobs, Policy, Queue, Reception};
use fairing_actors::store::Store;
use fairing_messages::host::{HostRecord, Profile};
use fairing_messages::request::Token;
use nix::net::if_::InterfaceFlags;

use super::Node;
use crate::identity::{Identity, digest};
use crate::store::Sqlite;

pub(super) struct Manager {
    pub hosts: Directory,
    pub reception: Addr<Reception>,
    pub roster: Addr<Roster>,
}

impl Manager {
    pub fn start(
        node: &Node,
        identity: &Identity,
        profile: &Profile,
        mail: &Recipient<Mail>,
    ) -> Result<Self> {
        let (store, mut recovered) = Sqlite::open(&node.home, !node.private)?;
        store.keep_history(node.config.keep_history);
        let store: Arc<dyn Store> = Arc::new(store);
        // The manager is a member by birth, and counts from the very first submission.
        recovered.hosts.retain(|host| host.name != identity.name);
        recovered.hosts.push(HostRecord {
            name: identity.name.clone(),
            public_key: identity.public_key()?,
            profile: Some(profile.clone()),
        });

        let (queue, jobs, hosts) =
            (Queue::recover(&mut recovered), Context::<Jobs>::new(), Directory::default());
        let shared = HostContext {
            timeout: node.config.host_timeout,
            directory: hosts.clone(),
            store: store.clone(),
            events: jobs.address().recipient(),
            mail: mail.clone(),
        };
        let (manager, authority, address) =
            (identity.name.clone(), digest(&identity.authority), profile.address);
        let mint = Box::new(move || {
            let secret = crate::random();
            (
                Token { manager: manager.clone(), addresses: reachable_at(address), authority, secret },
                digest(&secret),
            )
        });
        let membership = Membership::new(&recovered.hosts, recovered.tokens, recovered.revoked);
        let roster = Roster::new(recovered.hosts, membership, mint, shared).start();
        let jobs = jobs.run(Jobs::new(queue, store.clone(), hosts.clone(), mail.clone()));
        let policy = Policy {
            manager_uid: nix::unistd::geteuid().as_raw(),
            admins: node.config.admins.clone(),
            admin_hosts: (!node.private)
                .then(|| node.config.admin_hosts.iter().chain([&identity.name]).cloned().collect()),
        };
        let reception = Reception::new(
            policy,
            store,
            hosts.clone(),
            jobs.recipient(),
            roster.clone().recipient(),
            mail.clone(),
        );
        Ok(Self { hosts, reception: reception.start(), roster })
    }
}

/// A listener on every interface is at each of their addresses, and at loopback if there is no other.
pub(super) fn reachable_at(listener: SocketAddr) -> Vec<SocketAddr> {
    if !listener.ip().is_unspecified() {
        return vec![listener];
    }
    let interfaces = nix::ifaddrs::getifaddrs()
        .into_iter()
        .flatten()
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP));
    let ips = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let v6 = address
            .as_sockaddr_in6()
            .map(|v6| v6.ip())
            .filter(|ip| listener.is_ipv6() && !ip.is_unicast_link_local());
        address.as_sockaddr_in().map(|v4| v4.ip().into()).or(v6.map(Into::into))
    });
    let (loopback, outward): (Vec<_>, Vec<_>) =
        ips.map(|ip| SocketAddr::new(ip, listener.port())).partition(|at| at.ip().is_loopback());
    if outward.is_empty() { loopback } else { outward }
}
