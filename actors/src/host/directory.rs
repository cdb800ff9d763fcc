use std::net::SocketAddr;
use std::sync::Arc;

use actix::Recipient;
use dashmap::DashMap;
use fairing_messages::HostName;
use fairing_messages::host::HostView;

use super::HostMessage;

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

    /// Says whether the host is a member.
    pub fn send(&self, host: &HostName, message: HostMessage) -> bool {
        self.0.get(host).map(|entry| entry.0.do_send(message)).is_some()
    }

    pub fn address(&self, host: &HostName) -> Option<SocketAddr> {
        Some(self.0.get(host)?.1.profile.as_ref()?.address)
    }

    pub fn views(&self) -> Vec<HostView> {
        self.0.iter().map(|entry| entry.1.clone()).collect()
    }
}
