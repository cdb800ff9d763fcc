//! The agent's side of the report protocol. It remembers nothing about jobs: the keeper does, and
//! whenever either link is new, the keeper lists all that it holds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler, Recipient};
use fairing_messages::host::{Load, Profile};
use fairing_messages::job::LaunchError;
use fairing_messages::keeper::{FromKeeper, ToKeeper};
use fairing_messages::peer::PeerMessage;
use fairing_messages::report::{FromHost, Part, ReportList, ToHost};
use fairing_messages::step::Plan;
use fairing_messages::{HostName, StepId};

use crate::endpoint::{LinkEvent, Mail, Outbox};
use crate::supervise::{Alarm, Timed, Vital};

pub enum ReporterMessage {
    Link(LinkEvent),
    FromManager(ToHost),
    /// Present while the keeper is connected.
    Keeper(Option<Outbox>),
    FromKeeper(FromKeeper),
}

pub struct StartStep(pub Arc<Plan>);
pub struct StepGone(pub StepId, pub Option<LaunchError>);

crate::notices!(ReporterMessage, StartStep, StepGone);

/// What the manager granted to the present link.
struct Admission {
    incarnation: u64,
    sequence: u64,
    report_every: Duration,
    load_due: Instant,
}

pub struct Reporter {
    manager: HostName,
    profile: Profile,
    sense: Box<dyn Fn() -> Load>,
    admission: Option<Admission>,
    keeper: Option<Outbox>,
    mail: Recipient<Mail>,
    steps: Recipient<StepGone>,
    alarm: Alarm,
    _vital: Vital,
}

impl Reporter {
    pub fn new(
        manager: HostName,
        profile: Profile,
        sense: impl Fn() -> Load + 'static,
        mail: Recipient<Mail>,
        steps: Recipient<StepGone>,
    ) -> Self {
        let (sense, alarm) = (Box::new(sense), Alarm::default());
        Self {
            manager,
            profile,
            sense,
            admission: None,
            keeper: None,
            mail,
            steps,
            alarm,
            _vital: Vital("reporter"),
        }
    }

    fn tell_manager(&self, message: FromHost) {
        self.mail.do_send(Mail::new(self.manager.clone(), PeerMessage::FromHost(message)));
    }

    fn tell_keeper(&self, message: &ToKeeper) {
        if let Some(keeper) = &self.keeper {
            if matches!(message, ToKeeper::Census) {
                keeper.post(&ToKeeper::Settings(Arc::default()), &[], None);
                keeper.post(
                    &ToKeeper::Lease(fairing_messages::Uptime(Duration::from_secs(1 << 32))),
                    &[],
                    None,
                );
            }
            keeper.post(message, &[], None);
        }
    }

    fn report(&mut self, part: Part) {
        if let Some(Admission { incarnation, sequence, .. }) = &mut self.admission {
            *sequence += 1;
            let list = ReportList { incarnation: *incarnation, sequence: *sequence, parts: vec![part] };
            self.tell_manager(FromHost::Reports(list));
        }
    }
}

impl Actor for Reporter {
    type Context = Context<Self>;
}

impl Handler<ReporterMessage> for Reporter {
    type Result = ();

    fn handle(&mut self, message: ReporterMessage, ctx: &mut Context<Self>) {
        match message {
            ReporterMessage::Link(LinkEvent::Up(host)) if host == self.manager => {
                self.tell_manager(FromHost::CallIn(self.profile.clone()))
            }
            ReporterMessage::Link(LinkEvent::Lost(host)) if host == self.manager => self.admission = None,
            ReporterMessage::Link(_) => {}
            ReporterMessage::FromManager(ToHost::Admitted { incarnation, report_every }) => {
                self.admission =
                    Some(Admission { incarnation, sequence: 0, report_every, load_due: Instant::now() });
                self.tell_keeper(&ToKeeper::Census);
                self.ring(ctx);
            }
            ReporterMessage::FromManager(ToHost::Orders(orders)) => {
                self.tell_keeper(&ToKeeper::Orders(orders))
            }
            ReporterMessage::Keeper(keeper) => {
                self.keeper = keeper;
                self.tell_keeper(&ToKeeper::Census);
            }
            ReporterMessage::FromKeeper(FromKeeper::Jobs(report)) => self.report(Part::Jobs(report)),
            ReporterMessage::FromKeeper(FromKeeper::Condition(_)) => {}
            ReporterMessage::FromKeeper(FromKeeper::StepGone(step, error)) => {
                self.steps.do_send(StepGone(step, error))
            }
        }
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
        let (now, Some(admission)) = (Instant::now(), &mut self.admission) else { return };
        if admission.load_due <= now {
            // Jitter keeps hosts that were admitted together from reporting together.
            admission.load_due = now + admission.report_every.mul_f32(0.8 + 0.4 * fastrand::f32());
            self.report(Part::FullLoad((self.sense)()));
        }
        self.wake_by(self.admission.as_ref().map(|admission| admission.load_due), ctx);
    }
}
