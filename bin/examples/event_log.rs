//! Fairing, with an extension that logs every event. It needs no section in the configuration.

use std::process::ExitCode;

use actix::{Actor, Context};
use fairing_bin::extension::{Agent, Event, Extension};
use serde::de::IgnoredAny;

struct EventLog;

impl Actor for EventLog {
    type Context = Context<Self>;
}

impl Extension for EventLog {
    const NAME: &'static str = "event_log";
    const HEARS_EVENTS: bool = true;
    type Config = IgnoredAny;
    type Message = ();

    fn new(_: IgnoredAny, _: Agent<Self>) -> Self {
        Self
    }

    fn on_event(&mut self, event: Event, _: &mut Context<Self>) {
        tracing::info!("{event:?}");
    }
}

fn main() -> ExitCode {
    fairing_bin::main(|node| node.extension::<EventLog>())
}
