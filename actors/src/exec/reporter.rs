//! The actor that stands between the manager and the keeper.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Context, Handler, Message, MessageResponse, Recipient};
use fairing_messages::host::{Fault, Hardware, Load};
use fairing_messages::job::LaunchError;
use fairing_messages::keeper::{FromKeeper, Order, ToKeeper};
use fairing_messages::peer::PeerMessage;
use fairing_messages::report::ToHost;
use fairing_messages::step::Plan;
use fairing_messages::{HostName, StepId};
use tokio::sync::watch;

use super::reporting::{Effect, Reporting};
use crate::endpoint::{LinkEvent, Mail, Outbox};
use crate::extension::{Event, Events, HubMessage};
use crate::supervise::{self, Alarm, Timed, Vital};

pub enum ReporterMessage {
    Link(LinkEvent),
    FromManager(ToHost),
    /// Present while the keeper is connected.
    Keeper(Option<Outbox>),
    FromKeeper(FromKeeper),
    Reading(Load, Hardware),
    /// From the extensions.
    Verdict(Option<Fault>),
}

pub struct StartStep(pub Arc<Plan>);
pub struct StepGone(pub StepId, pub Option<LaunchError>);

crate::notices!(ReporterMessage, StartStep, StepGone);

#[derive(Message)]
#[rtype(Links)]
pub struct CheckUp;

#[derive(MessageResponse)]
pub struct Links {
    pub is_in_touch: bool,
    pub has_keeper: bool,
}

pub struct Reporter {
    manager: HostName,
    reporting: Reporting,
    keeper: Option<Outbox>,
    hub: Recipient<HubMessage>,
    events: Events,
    load: watch::Sender<Load>,
    mail: Recipient<Mail>,
    steps: Recipient<StepGone>,
    alarm: Alarm,
    _vital: Vital,
}

impl Reporter {
    pub fn new(
        manager: HostName,
        reporting: Reporting,
        hub: Recipient<HubMessage>,
        events: Events,
        mail: Recipient<Mail>,
        steps: Recipient<StepGone>,
    ) -> Self {
        let (alarm, load) = Default::default();
        Self {
            manager,
            reporting,
            keeper: None,
            hub,
            events,
            load,
            mail,
            steps,
            alarm,
            _vital: Vital("reporter"),
        }
    }

    /// The latest, for any thread to read.
    pub fn load(&self) -> watch::Receiver<Load> {
        self.load.subscribe()
    }

    /// The extensions hear what the keeper is told.
    fn tell_hub(&self, message: &ToKeeper) {
        match message {
            ToKeeper::Settings(settings) => self.hub.do_send(HubMessage::Settings(settings.clone())),
            ToKeeper::Orders(orders) => self.events.publish(orders.iter().filter_map(|order| match order {
                Order::Launch(launch) => Some(Event::Arrived(launch.attempt)),
                _ => None,
            })),
            _ => {}
        }
    }

    fn tell_keeper(&self, message: &ToKeeper) {
        if let Some(keeper) = &self.keeper {
            keeper.post(message, &[], None);
        }
    }

    fn settle(&mut self, ctx: &mut Context<Self>) {
        for effect in self.reporting.take_effects() {
            match effect {
                Effect::TellManager(message) => {
                    self.mail.do_send(Mail::new(self.manager.clone(), PeerMessage::FromHost(message)))
                }
                Effect::TellKeeper(message) => {
                    self.tell_keeper(&message);
                    self.tell_hub(&message);
                }
                Effect::Sense => self.hub.do_send(HubMessage::Sense),
                Effect::StepGone(step, error) => self.steps.do_send(StepGone(step, error)),
            }
        }
        self.wake_by(self.reporting.deadline(), ctx);
    }
}

impl Actor for Reporter {
    type Context = Context<Self>;
}

impl Handler<ReporterMessage> for Reporter {
    type Result = ();

    fn handle(&mut self, message: ReporterMessage, ctx: &mut Context<Self>) {
        supervise::count_message();
        let reporting = &mut self.reporting;
        match message {
            ReporterMessage::Link(LinkEvent::Up(host)) if host == self.manager => {
                reporting.on_manager_link(true)
            }
            ReporterMessage::Link(LinkEvent::Lost(host)) if host == self.manager => {
                reporting.on_manager_link(false)
            }
            ReporterMessage::Link(_) => {}
            ReporterMessage::FromManager(message) => reporting.on_manager(message, Instant::now()),
            ReporterMessage::Keeper(keeper) => {
                reporting.on_keeper_link(keeper.is_some());
                self.keeper = keeper;
            }
            ReporterMessage::FromKeeper(message) => {
                if let FromKeeper::Jobs(report) = &message {
                    self.events.publish(report.ended.iter().map(|&(attempt, ..)| Event::Left(attempt)));
                }
                reporting.on_keeper(message);
            }
            ReporterMessage::Reading(load, hardware) => {
                self.load.send_replace(load.clone());
                reporting.on_reading(load, hardware);
            }
            ReporterMessage::Verdict(fault) => reporting.on_verdict(fault),
        }
        self.settle(ctx);
    }
}

impl Handler<StartStep> for Reporter {
    type Result = ();

    fn handle(&mut self, StartStep(plan): StartStep, _: &mut Context<Self>) {
        supervise::count_message();
        self.tell_keeper(&ToKeeper::StartStep(plan));
    }
}

impl Handler<CheckUp> for Reporter {
    type Result = Links;

    fn handle(&mut self, _: CheckUp, _: &mut Context<Self>) -> Links {
        supervise::count_message();
        Links {
            is_in_touch: self.reporting.is_in_touch(),
            has_keeper: self.keeper.is_some() && !self.reporting.keeper_hangs(),
        }
    }
}

impl Timed for Reporter {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.reporting.tick(Instant::now());
        self.settle(ctx);
    }
}
