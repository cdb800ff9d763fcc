//! What an extension can ask of the agent that it runs in.

use std::marker::PhantomData;
use std::sync::Arc;

use actix::Recipient;
use fairing_messages::host::Load;
use fairing_messages::peer::PeerMessage;
use fairing_messages::settings::HostSettings;
use fairing_messages::{HostName, codec};
use tokio::sync::{Semaphore, watch};

use super::findings::Finding;
use super::{Extension, HubMessage};
use crate::endpoint::{Completion, Mail};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// Together they stay below what would make a link overflow.
pub(super) const MAX_UNSENT: usize = 256;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TellError {
    #[error("a message to a twin may take at most {MAX_MESSAGE_BYTES} bytes")]
    TooLarge,
    #[error("{MAX_UNSENT} messages to twins are still waiting to be sent")]
    Busy,
}

/// The part of an [`Agent`] that is the same for every type of extension.
#[derive(Clone)]
pub(super) struct Wiring {
    pub host: HostName,
    pub manager: HostName,
    pub settings: watch::Receiver<Arc<HostSettings>>,
    pub hub: Recipient<HubMessage>,
    pub mail: Recipient<Mail>,
    /// Tells this extension's findings from those of one that had an earlier configuration.
    pub generation: u64,
    pub unsent: Arc<Semaphore>,
}

impl Wiring {
    pub fn say(&self, finding: Finding) {
        self.hub.do_send(HubMessage::Found(self.generation, finding));
    }
}

/// An extension's handle on its agent. It may be cloned, and used from any thread.
pub struct Agent<E>(Wiring, PhantomData<fn(E)>);

impl<E> Clone for Agent<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<E: Extension> Agent<E> {
    pub(super) fn new(wiring: Wiring) -> Self {
        Self(wiring, PhantomData)
    }

    pub fn host(&self) -> &HostName {
        &self.0.host
    }

    pub fn manager(&self) -> &HostName {
        &self.0.manager
    }

    /// The manager's settings for hosts, as they are now.
    pub fn settings(&self) -> Arc<HostSettings> {
        self.0.settings.borrow().clone()
    }

    /// Replaces this extension's load values. A name that begins with `cluster.` belongs to no host.
    pub fn report(&self, values: impl IntoIterator<Item = (impl Into<String>, f64)>) {
        self.0.say(Finding::Load(Load::from_iter(
            values.into_iter().map(|(name, value)| (name.into(), value)),
        )));
    }

    /// Starts no more jobs on this host until [`Self::resume`], even if the extension is restarted.
    pub fn drain(&self, reason: impl Into<String>) {
        self.0.say(Finding::Objection(Some(reason.into())));
    }

    /// Undoes this extension's drain, and nobody else's.
    pub fn resume(&self) {
        self.0.say(Finding::Objection(None));
    }

    /// Messages to one host arrive in order. They are lost if the link breaks or the twin is not running.
    pub fn tell(&self, host: &HostName, message: &E::Message) -> Result<(), TellError> {
        let bytes = codec::encode(message);
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(TellError::TooLarge);
        }
        let place = self.0.unsent.clone().try_acquire_owned().map_err(|_| TellError::Busy)?;
        let mail = Mail::new(host.clone(), PeerMessage::Twin(E::NAME.into(), bytes));
        self.0.mail.do_send(Mail { done: Some(Completion::holding(place)), ..mail });
        Ok(())
    }
}
