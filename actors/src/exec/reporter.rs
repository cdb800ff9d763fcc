//! The actor that stands between the manager and the keeper.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, AsyncContext, Context, Handler, Recipient};
use fairing_messages::host::{Hardware, Load};
use fairing_messages::job::LaunchError;
use fairing_messages::keeper::{FromKeeper, ToKeeper};
use fairing_messages::peer::PeerMessage;
use fairing_messages::report::ToHost;
use fairing_messages::step::Plan;
use fairing_messages::{HostName, OsText, StepId};

use super::reporting::{Effect, Reporting};
use crate::endpoint::{LinkEvent, Mail, Outbox};
use crate::supervise::{Alarm, Timed, Vital};

pub enum ReporterMessage {
    Link(LinkEvent),
    FromManager(ToHost),
    /// Present while the keeper is connected.
    Keeper(Option<Outbox>),
    FromKeeper(FromKeeper),
    Reading(Load, Hardware),
}

/// Asks for a [`ReporterMessage::Reading`], with the scratch space of this folder or of the usual one.
pub struct Sense(pub Recipient<ReporterMessage>, pub Option<OsText>);
pub struct StartStep(pub Arc<Plan>);
pub struct StepGone(pub StepId, pub Option<LaunchError>);

crate::notices!(ReporterMessage, Sense, StartStep, StepGone);

pub struct Reporter {
    manager: HostName,
    reporting: Reporting,
    keeper: Option<Outbox>,
    sensors: Recipient<Sense>,
    mail: Recipient<Mail>,
    steps: Recipient<StepGone>,
    alarm: Alarm,
    _vital: Vital,
}

impl Reporter {
    pub fn new(
        manager: HostName,
        reporting: Reporting,
        sensors: Recipient<Sense>,
        mail: Recipient<Mail>,
        steps: Recipient<StepGone>,
    ) -> Self {
        let alarm = Alarm::default();
        Self { manager, reporting, keeper: None, sensors, mail, steps, alarm, _vital: Vital("reporter") }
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
                Effect::TellKeeper(message) => self.tell_keeper(&message),
                Effect::Sense => {
                    self.sensors.do_send(Sense(ctx.address().recipient(), self.reporting.scratch()))
                }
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
            ReporterMessage::FromKeeper(message) => reporting.on_keeper(message),
            ReporterMessage::Reading(load, hardware) => reporting.on_reading(load, hardware),
        }
        self.settle(ctx);
    }
}

impl Handler<StartStep> for Reporter {
    type Result = ();

    fn handle(&mut self, StartStep(plan): StartStep, _: &mut Context<Self>) {
        self.tell_keeper(&ToKeeper::StartStep(plan));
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
