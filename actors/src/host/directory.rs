use std::net::SocketAddr;
use std::sync::Arc;

use actix::Recipient;
use dashmap::DashMap;
use fairing_messages::HostName;
use fairing_messages::host::{HostState, HostView, Load, Profile};
use fairing_messages::report::FromHost;

use super::{HostMessage, Refused, admission};
use crate::endpoint::Delivery;

/// Each member's actor, and the view that it last published. Any arbiter may read it.
#[derive(Clone, Default)]
pub struct Directory(Arc<DashMap<HostName, (Recipient<HostMessage>, HostView)>>);

impl Directory {
    pub(super) fn insert(&self, actor: Recipient<HostMessage>, view: HostView) {
        self.0.insert(view.name.clone(), (actor, view));
    }

    pub(super) fn publish(&self, view: HostView) {
        if let Some(mut entry) = self.0.get_mut(&view.name) {
            entry.1 = view;
        }
    }

    pub(super) fn remove(&self, host: &HostName) {
        self.0.remove(host);
    }

    /// `from` is the name in the sender's certificate.
    pub fn report(&self, from: &HostName, delivery: Delivery<FromHost>) {
        let verdict = match &delivery.message {
            FromHost::Reports(list) => admission::check(list, from),
            FromHost::CallIn(_) => Ok(()),
        };
        let pass_on =
            |()| self.send(from, HostMessage::FromHost(delivery)).then_some(()).ok_or(Refused::UnknownHost);
        if let refusal @ Err(_) = verdict.and_then(pass_on) {
            admission::record(from, refusal);
        }
    }

    pub fn reconfigure(&self) {
        self.0.iter().for_each(|entry| entry.0.do_send(HostMessage::Reconfigure));
    }

    /// Says whether the host is a member.
    pub fn send(&self, host: &HostName, message: HostMessage) -> bool {
        self.0.get(host).map(|entry| entry.0.do_send(message)).is_some()
    }

    /// Of a real host.
    pub fn profile(&self, host: &HostName) -> Option<Profile> {
        self.0.get(host).filter(|entry| entry.1.simulates.is_none())?.1.profile.clone()
    }

    pub fn address(&self, host: &HostName) -> Option<SocketAddr> {
        Some(self.profile(host)?.address)
    }

    pub(super) fn load(&self, host: &HostName) -> Load {
        self.0.get(host).map(|entry| Load::clone(&entry.1.load)).unwrap_or_default()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn views(&self) -> Vec<HostView> {
        self.0.iter().map(|entry| entry.1.clone()).filter(|view| view.state != HostState::Removed).collect()
    }
}
