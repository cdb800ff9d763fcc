//! What happens to jobs and hosts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use actix::Recipient;
use fairing_messages::host::HostState;
use fairing_messages::job::State;
use fairing_messages::{AttemptId, HostName, IndexSet, JobId};

use super::HubMessage;

/// The manager's events about jobs come once they are on disk.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// On the manager.
    Submitted { job: JobId, user: String },
    /// On the manager. The wait is counted from the job's submission.
    Started { attempt: AttemptId, host: HostName, waited: Duration },
    /// On the manager. Tasks that are called off while they wait end together.
    Ended { job: JobId, tasks: IndexSet, state: State },
    /// On the manager.
    HostChanged { host: HostName, state: HostState },
    /// On each host of the attempt. After a broken link or a restart, this may come again.
    Arrived(AttemptId),
    /// Likewise, once nothing of the attempt is left on this host.
    Left(AttemptId),
    /// The extension fell behind, and so many events and messages were dropped.
    Missed(u64),
}

/// Where the agent's actors publish.
#[derive(Clone)]
pub struct Events {
    pub(super) hub: Recipient<HubMessage>,
    is_heard: Arc<AtomicBool>,
}

impl Events {
    pub fn new(hub: Recipient<HubMessage>) -> Self {
        Self { hub, is_heard: Arc::default() }
    }

    /// Costs nothing while no extension listens.
    pub fn publish(&self, events: impl IntoIterator<Item = Event>) {
        if self.is_heard.load(Relaxed) {
            events.into_iter().for_each(|event| self.hub.do_send(HubMessage::Event(event)));
        }
    }

    pub(super) fn set_heard(&self, is_heard: bool) {
        self.is_heard.store(is_heard, Relaxed);
    }
}
