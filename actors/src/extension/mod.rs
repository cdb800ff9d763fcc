//! Actor types that are added to an agent from outside. `docs/extending.md` walks through one.
//!
//! The [`Hub`] gives each [`Extension`] a thread of its own, so that one that blocks or panics harms
//! nothing else, and speaks for them all to the rest of the agent.

mod agent;
mod events;
mod findings;
mod hub;
mod life;
#[cfg(test)]
mod tests;

use actix::{Actor, Context};
use fairing_messages::HostName;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::agent::{Agent, TellError};
pub use self::events::{Event, Events};
pub use self::hub::{Hub, HubMessage, Kind};

/// An actor that runs on every host. If it panics or stops, a new one takes its place.
pub trait Extension: Actor<Context = Context<Self>> {
    /// Names its section of the configuration, `[extensions.NAME]`, and labels its metrics.
    const NAME: &'static str;
    /// Whether [`Self::on_event`] is called.
    const HEARS_EVENTS: bool = false;

    /// Its section. With a key that has no default, the extension runs only if there is a section.
    type Config: DeserializeOwned;
    /// What it says to its twins on other hosts.
    type Message: Serialize + DeserializeOwned;

    /// Refuses a section that is well typed and yet wrong. This runs on the manager.
    fn check(_: &Self::Config) -> Result<(), String> {
        Ok(())
    }

    fn new(config: Self::Config, agent: Agent<Self>) -> Self;

    /// Called at the start, and shortly before each of the host's reports.
    fn sense(&mut self, _: &mut Context<Self>) {}

    fn on_event(&mut self, _: Event, _: &mut Context<Self>) {}

    /// The sender's name is that of its certificate.
    fn on_message(&mut self, _from: HostName, _: Self::Message, _: &mut Context<Self>) {}
}
