//! The actor that runs a host's extensions as the manager's settings say.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Arbiter, AsyncContext, Context, Handler, Recipient};
use fairing_messages::HostName;
use fairing_messages::host::Hardware;
use fairing_messages::settings::HostSettings;
use metrics::counter;
use serde::Deserialize;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::{Semaphore, watch};
use toml::de::ValueDeserializer;

use super::agent::{MAX_UNSENT, Wiring};
use super::findings::{Finding, Findings};
use super::life::{self, Input};
use super::{Event, Events, Extension};
use crate::endpoint::Mail;
use crate::exec::ReporterMessage;
use crate::supervise::{self, Vital};

/// A value that takes longer than this to sense goes with the report after.
const SENSING_TIME: Duration = Duration::from_millis(50);
const MAX_INPUTS: usize = 16_384;

pub enum HubMessage {
    Settings(Arc<HostSettings>),
    /// Asks for a [`ReporterMessage::Reading`].
    Sense,
    Event(Event),
    Twin {
        from: HostName,
        name: String,
        bytes: Vec<u8>,
    },
    /// By the extension of this generation.
    Found(u64, Finding),
}

crate::notices!(HubMessage);

/// A type of extension.
#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    /// Finds the mistakes in a section.
    pub check: fn(ValueDeserializer<'_>) -> Result<(), toml::de::Error>,
    hears_events: bool,
    has_defaults: fn() -> bool,
    start: fn(String, Wiring, Receiver<Input>),
}

impl Kind {
    pub fn of<E: Extension>() -> Self {
        Self {
            name: E::NAME,
            check: |section| E::check(&E::Config::deserialize(section)?).map_err(serde::de::Error::custom),
            hears_events: E::HEARS_EVENTS,
            has_defaults: || toml::from_str::<E::Config>("").is_ok(),
            start: |section, wiring, inbox| _ = actix::spawn(life::supervise::<E>(section, wiring, inbox)),
        }
    }
}

struct Running {
    kind: Kind,
    section: String,
    generation: u64,
    arbiter: Arbiter,
    inbox: Sender<Input>,
    missed: u64,
}

impl Running {
    fn feed(&mut self, input: Input) {
        if self.missed > 0 && self.inbox.try_send(Input::Event(Event::Missed(self.missed))).is_ok() {
            self.missed = 0;
        }
        if self.inbox.try_send(input).is_err() {
            counter!("fairing_actor_dropped_messages_total", "actor" => self.kind.name).increment(1);
            self.missed += u64::from(self.kind.hears_events);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.arbiter.stop();
    }
}

pub struct Hub {
    kinds: Vec<Kind>,
    running: BTreeMap<&'static str, Running>,
    findings: Findings,
    hardware: Box<dyn Fn() -> Hardware>,
    settings: watch::Sender<Arc<HostSettings>>,
    wiring: Wiring,
    events: Events,
    reporter: Recipient<ReporterMessage>,
    _vital: Vital,
}

impl Hub {
    pub fn new(
        kinds: Vec<Kind>,
        (host, manager): (HostName, HostName),
        hardware: impl Fn() -> Hardware + 'static,
        events: Events,
        reporter: Recipient<ReporterMessage>,
        mail: Recipient<Mail>,
    ) -> Self {
        let (settings, current) = watch::channel(Arc::default());
        let (hub, unsent) = (events.hub.clone(), Semaphore::new(0).into());
        Self {
            kinds,
            running: BTreeMap::new(),
            findings: Findings::default(),
            hardware: Box::new(hardware),
            settings,
            wiring: Wiring { host, manager, settings: current, hub, mail, generation: 0, unsent },
            events,
            reporter,
            _vital: Vital("hub"),
        }
    }

    /// An extension starts anew only if its own section has changed.
    fn configure(&mut self, settings: Arc<HostSettings>) {
        self.settings.send_replace(settings.clone());
        let sections = &settings.extensions;
        for kind in self.kinds.clone() {
            let section =
                sections.get(kind.name).cloned().or_else(|| (kind.has_defaults)().then(String::new));
            if self.running.get(kind.name).map(|running| &running.section) == section.as_ref() {
                continue;
            }
            self.running.remove(kind.name);
            self.findings.retain(|name| name != kind.name);
            if sections.contains_key(kind.name) {
                self.findings.expect(kind.name);
            }
            section.into_iter().for_each(|section| self.launch(kind, section));
        }
        self.findings.retain(|name| self.running.contains_key(name));
        for name in sections.keys().filter(|name| !self.running.contains_key(name.as_str())) {
            self.findings
                .note(name, Finding::Objection(Some("this host's agent was built without it".into())));
        }
        self.events.set_heard(self.running.values().any(|running| running.kind.hears_events));
    }

    fn launch(&mut self, kind: Kind, section: String) {
        self.wiring.generation += 1;
        let wiring = Wiring { unsent: Semaphore::new(MAX_UNSENT).into(), ..self.wiring.clone() };
        let (arbiter, (inbox, inputs)) = (Arbiter::new(), mpsc::channel(MAX_INPUTS));
        let (generation, text) = (wiring.generation, section.clone());
        arbiter.spawn_fn(move || (kind.start)(text, wiring, inputs));
        self.running.insert(kind.name, Running { kind, section, generation, arbiter, inbox, missed: 0 });
    }

    fn send_reading(&self) {
        self.reporter.do_send(ReporterMessage::Reading(self.findings.load(), (self.hardware)()));
    }

    fn send_verdict(&self) {
        self.reporter.do_send(ReporterMessage::Verdict(self.findings.verdict()));
    }
}

impl Actor for Hub {
    type Context = Context<Self>;
}

impl Handler<HubMessage> for Hub {
    type Result = ();

    fn handle(&mut self, message: HubMessage, ctx: &mut Context<Self>) {
        supervise::count_message();
        match message {
            HubMessage::Settings(settings) => {
                self.configure(settings);
                self.send_verdict();
            }
            HubMessage::Sense => {
                self.running.values_mut().for_each(|running| running.feed(Input::Sense));
                ctx.run_later(SENSING_TIME, |hub, _| hub.send_reading());
            }
            HubMessage::Event(event) => {
                let listeners = self.running.values_mut().filter(|running| running.kind.hears_events);
                listeners.for_each(|running| running.feed(Input::Event(event.clone())));
            }
            HubMessage::Twin { from, name, bytes } => {
                if let Some(running) = self.running.get_mut(name.as_str()) {
                    running.feed(Input::Message(from, bytes));
                }
            }
            HubMessage::Found(generation, finding) => {
                let finder = self.running.values().find(|running| running.generation == generation);
                if finder.is_some_and(|running| self.findings.note(running.kind.name, finding)) {
                    self.send_reading();
                }
                self.send_verdict();
            }
        }
    }
}
