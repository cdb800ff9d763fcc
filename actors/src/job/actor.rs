use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Recipient, WrapFuture};
use fairing_messages::request::{JobRequest, Refusal, Reply};
use fairing_messages::{HostName, Timestamp};
use metrics::{counter, gauge, histogram};
use tokio::sync::watch;
use tracing::debug;

use super::{Batch, Caller, Effect, Queue, Survey, Tally, Ticket};
use crate::endpoint::{LinkEvent, Mail};
use crate::extension::{Event, Events};
use crate::host::{Directory, HostEvents, HostMessage};
use crate::settings::Settings;
use crate::store::{Draft, Store, timestamp};
use crate::supervise::{self, Alarm, Timed, Vital};

const LOOK_AT_CLOCK_EVERY: Duration = Duration::from_secs(60);

pub enum JobsMessage {
    Request(Ticket, Caller, JobRequest),
    HangUp(Ticket),
    Link(LinkEvent),
    /// A page from the store, on its way to the client.
    Explain(Ticket, Draft),
    /// Likewise.
    Complete(Ticket, Tally),
    Settings(Arc<Settings>),
}

/// Sent to itself, so that it comes after everything already in the mailbox.
struct Flush;

crate::notices!(JobsMessage, Flush);

/// One commit is under way at a time, and all that happens meanwhile goes into the next.
pub struct Jobs {
    queue: Queue,
    store: Arc<dyn Store>,
    hosts: Directory,
    mail: Recipient<Mail>,
    events: Events,
    survey: watch::Sender<Arc<Survey>>,
    /// Absent while a survey is about to be made.
    survey_pause: Option<Duration>,
    /// A flush is in the mailbox, or a commit is under way and a flush will follow it.
    flushing: bool,
    alarm: Alarm,
    _vital: Vital,
}

impl Jobs {
    /// The hosts' actors hear of their recovered jobs here, before any report can reach them.
    pub fn new(
        mut queue: Queue,
        store: Arc<dyn Store>,
        hosts: Directory,
        mail: Recipient<Mail>,
        events: Events,
    ) -> Self {
        let recovered = queue.take_batch(timestamp());
        let jobs = Self {
            queue,
            store,
            hosts,
            mail,
            events,
            survey: watch::Sender::default(),
            survey_pause: Some(Duration::ZERO),
            flushing: false,
            alarm: Alarm::default(),
            _vital: Vital("jobs"),
        };
        if !recovered.changes.is_empty() {
            drop(jobs.store.commit(recovered.changes));
        }
        jobs.perform(recovered.effects);
        jobs
    }

    /// The latest, for any thread to read.
    pub fn survey(&self) -> watch::Receiver<Arc<Survey>> {
        self.survey.subscribe()
    }

    fn survey_soon(&mut self, ctx: &mut Context<Self>) {
        let Some(pause) = self.survey_pause.take() else { return };
        ctx.run_later(pause, |jobs, _| {
            let began = Instant::now();
            jobs.survey.send_replace(jobs.queue.survey(timestamp()).into());
            jobs.survey_pause = Some(Survey::pause_after(began.elapsed()));
        });
    }

    fn request_flush(&mut self, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.flushing, true) {
            ctx.address().do_send(Flush);
        }
    }

    fn flush(&mut self, ctx: &mut Context<Self>) {
        let Batch { changes, effects } = self.queue.take_batch(timestamp());
        gauge!("fairing_jobs_live").set(self.queue.live_jobs() as f64);
        self.survey_soon(ctx);
        // The wall clock may be set meanwhile, so it is looked at again now and then.
        let wait = |at: Timestamp| {
            Duration::from_millis(at.0.saturating_sub(timestamp().0)).min(LOOK_AT_CLOCK_EVERY)
        };
        let next_batch = self.queue.next_batch().map(|at| Instant::now() + wait(at));
        self.wake_by(self.queue.deadline().into_iter().chain(next_batch).min(), ctx);
        self.flushing = !changes.is_empty();
        if changes.is_empty() {
            return self.perform(effects);
        }
        ctx.spawn(self.store.commit(changes).into_actor(self).map(|stored, jobs, ctx| {
            stored.expect("the store outlives the jobs");
            jobs.perform(effects);
            jobs.flush(ctx);
        }));
    }

    fn perform(&self, effects: Vec<Effect>) {
        let mut assignments: HashMap<HostName, Vec<_>> = HashMap::new();
        for effect in effects {
            match effect {
                Effect::Answer(ticket, answer) => self.mail.do_send(ticket.answer(answer)),
                Effect::Assign(host, assignment) => assignments.entry(host).or_default().push(assignment),
                Effect::Event(event) => {
                    count(&event);
                    self.events.publish([event]);
                }
            }
        }
        for (host, assignments) in assignments {
            self.hosts.send(&host, HostMessage::Assign(assignments));
        }
    }
}

fn count(event: &Event) {
    match event {
        Event::Submitted { .. } => counter!("fairing_jobs_submitted_total").increment(1),
        Event::Started { attempt, waited, .. } => {
            counter!("fairing_tasks_started_total").increment(1);
            if attempt.number == 1 {
                histogram!("fairing_task_wait_seconds").record(*waited);
            }
        }
        Event::Ended { tasks, state, .. } => {
            counter!("fairing_tasks_ended_total", "state" => state.name()).increment(tasks.len())
        }
        _ => {}
    }
}

impl Actor for Jobs {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.survey_soon(ctx);
    }
}

impl Handler<JobsMessage> for Jobs {
    type Result = ();

    fn handle(&mut self, message: JobsMessage, ctx: &mut Context<Self>) {
        supervise::count_message();
        match message {
            JobsMessage::Request(ticket, caller, request) => {
                debug!(user = ?caller.user.name, host = %caller.host, "job request");
                if let (JobRequest::Submit(new), Some(trouble)) = (&request, self.store.trouble())
                    && !self.queue.has_accepted(caller.user.uid, new.key)
                {
                    return self.mail.do_send(ticket.answer(Err(Refusal::Store(trouble))));
                }
                self.queue.on_request(ticket, &caller, request, timestamp(), Instant::now());
            }
            JobsMessage::HangUp(ticket) => self.queue.on_hang_up(&ticket, timestamp()),
            JobsMessage::Link(event) => self.queue.on_link(event, Instant::now()),
            JobsMessage::Settings(settings) => self.queue.configure(&settings, timestamp()),
            JobsMessage::Explain(ticket, draft) => {
                let page = self.queue.explain(draft, timestamp());
                return self.mail.do_send(ticket.answer(Ok(Reply::Page(page))));
            }
            JobsMessage::Complete(ticket, tally) => {
                let statement = self.queue.complete(tally, timestamp());
                return self.mail.do_send(ticket.answer(Ok(Reply::Statement(statement))));
            }
        }
        self.request_flush(ctx);
    }
}

impl Handler<HostEvents> for Jobs {
    type Result = ();

    fn handle(&mut self, HostEvents(host, events): HostEvents, ctx: &mut Context<Self>) {
        supervise::count_message();
        let now = timestamp();
        events.into_iter().for_each(|event| self.queue.on_host(&host, event, now));
        self.request_flush(ctx);
    }
}

impl Handler<Flush> for Jobs {
    type Result = ();

    fn handle(&mut self, _: Flush, ctx: &mut Context<Self>) {
        supervise::count_message();
        self.flush(ctx);
    }
}

impl Timed for Jobs {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.queue.tick(timestamp(), Instant::now());
        self.request_flush(ctx);
    }
}
