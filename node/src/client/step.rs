//! Running a step in the foreground: the event loop around a [`Conductor`].

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_actors::exec::step::conductor::{Conductor, Effect};
use fairing_actors::exec::step::route::envelope;
use fairing_messages::fence::FenceOptions;
use fairing_messages::job::{Cause, JobSpec, Outcome, Program};
use fairing_messages::local::{FromAgent, StepCall, ToAgent};
use fairing_messages::request::{
    Allocation, Invalid, JobRequest, Placement, Refusal, Reply, Request, StepRequest, StepWish,
};
use fairing_messages::step::{Layout, Manner, Outline, Party, Plan, StepFailure};
use fairing_messages::{JobId, StepId, TaskId};
use nix::sys::signal::Signal::{
    SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTTIN, SIGUSR1, SIGUSR2, SIGWINCH,
};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::output::{Piece, Writer};
use super::rank_files::RankFiles;
use super::{Attendance, Client, ClientError, Notice, Result};
use crate::sys::{self, Signals, terminal};

const MENTION_QUEUED_AFTER: Duration = Duration::from_secs(1);
/// In the background, a terminal cannot be read. This is how often to see whether that has changed.
const RETRY_INPUT_EVERY: Duration = Duration::from_millis(500);
const INPUT_SIZE: usize = 128 << 10;

/// What to run, and how to show it. The ranks get this process's standard streams and signals.
pub struct Step {
    pub program: Program,
    pub label: bool,
    pub terminal: bool,
    pub fence: FenceOptions,
    pub fit: Option<Fit>,
}

/// Called once the step's hosts are known.
pub type Fit = Box<dyn FnOnce(&mut Client, &Allocation, &Layout) -> Result<Fitting>>;

#[derive(Default)]
pub struct Fitting {
    pub manner: Manner,
    pub files: RankFiles,
}

fn new_step_id() -> StepId {
    StepId(u64::from_le_bytes(crate::random()))
}

impl Client {
    /// Runs the step as a job of its own, and returns once nothing of it remains.
    pub fn run_job(&mut self, spec: JobSpec, step: Step) -> Result<(JobId, Outcome)> {
        self.hold_job(spec, |client, allocation| {
            let whole = Placement {
                ranks: allocation.hosts.clone(),
                cpus: allocation.resources.cpus,
                gpus: Vec::new(),
            };
            client.conduct(allocation, new_step_id(), whole, None, step)
        })
    }

    /// Like [`Self::run_job`], with a single rank on the first host. It may start steps on the others.
    pub fn lead_job(&mut self, spec: JobSpec, step: Step) -> Result<(JobId, Outcome)> {
        self.hold_job(spec, |client, allocation| {
            let ranks = allocation.hosts.iter().take(1).map(|(host, _)| (host.clone(), 1)).collect();
            client.conduct(
                allocation,
                new_step_id(),
                Placement { ranks, cpus: allocation.resources.cpus, gpus: Vec::new() },
                None,
                step,
            )
        })
    }

    /// Makes a foreground job, which lasts from the start of `work` to its end.
    pub(super) fn hold_job(
        &mut self,
        spec: JobSpec,
        work: impl FnOnce(&mut Self, &Allocation) -> Result<Outcome>,
    ) -> Result<(JobId, Outcome)> {
        let job = self.submit(spec, None, false)?;
        self.attend(JobRequest::Attend(job));
        let mut has_time_limit = false;
        let conducted = match self.allocation(TaskId { job, index: 0 }) {
            Ok(allocation) => {
                has_time_limit = allocation.resources.time.is_some();
                Some(work(self, &allocation)?)
            }
            Err(ClientError::Refused(Refusal::NotRunning)) => None,
            Err(error) => return Err(error),
        };
        if let Some(outcome) = &conducted {
            let finish = JobRequest::Finish(job, outcome.clone());
            // The user who has asked to stop should not be kept waiting for a manager that is away.
            if let Some(Cause::Step(StepFailure::Interrupted { .. })) = outcome.cause {
                let _ = self.ask(Request::Job(finish));
                return Ok((job, outcome.clone()));
            }
            self.ask_patiently(finish, MENTION_QUEUED_AFTER, || ())?;
        }
        if !self.job_has_ended() {
            self.ask_patiently(JobRequest::Wait(vec![job.into()]), MENTION_QUEUED_AFTER, || ())?;
        }
        // Only the job's record tells whether a step that did not succeed was cancelled or ran out of time.
        // And a time limit may have struck before the step's success was known.
        let outcome = match conducted {
            Some(outcome) if outcome.status() == 0 && !has_time_limit => outcome,
            conducted => {
                let recorded = self
                    .list_jobs([job], true)?
                    .jobs
                    .pop()
                    .and_then(|listing| listing.standing.first_failure);
                recorded.map(|failure| failure.1).or(conducted).ok_or(ClientError::Unexpected)?
            }
        };
        Ok((job, outcome))
    }

    /// Runs the step on the hosts of a running task. What is left open is taken from the task.
    pub fn run_step(&mut self, task: TaskId, wish: StepWish, step: Step) -> Result<Outcome> {
        let allocation = self.allocation(task)?;
        self.run_step_in(&allocation, wish, step)
    }

    pub fn run_step_in(
        &mut self,
        allocation: &Allocation,
        mut wish: StepWish,
        step: Step,
    ) -> Result<Outcome> {
        let (task, id, time_limit) = (allocation.attempt.task, new_step_id(), wish.wish.time);
        wish.parent =
            std::env::var(crate::job_environment::STEP).ok().and_then(|id| id.parse().ok()).map(StepId);
        // A rank that waited for the slots of its own step would wait for ever.
        wish.overlap |= std::env::var_os(crate::job_environment::RANK).is_some();
        let hold = |placement| JobRequest::Step(allocation.attempt, StepRequest::Hold(id, placement));
        if !wish.overlap {
            self.attend(hold(Placement::default()));
        }
        let place = JobRequest::Step(allocation.attempt, StepRequest::Place(id, wish));
        let Reply::Placement(placement) = self.ask_and_mention(place, Notice::StepWaits(task.job))? else {
            return Err(ClientError::Unexpected);
        };
        self.attendance.iter_mut().for_each(|attendance| attendance.request = hold(placement.clone()));
        self.conduct(allocation, id, placement, time_limit, step)
    }

    fn attend(&mut self, request: JobRequest) {
        self.attendance = Some(Attendance { request, ask_at: Some(Instant::now()), has_ended: false });
    }

    fn ask_and_mention(&mut self, request: JobRequest, notice: Notice) -> Result<Reply> {
        let mut notice = Some((self.on_notice, notice));
        let mention = || notice.take().into_iter().for_each(|(on_notice, notice)| on_notice(notice));
        self.ask_patiently(request, MENTION_QUEUED_AFTER, mention)
    }

    /// Whether a terminal has interrupted a step. See [`sys::die_of_interrupt`].
    pub fn has_seen_ctrl_c(&self) -> bool {
        self.has_seen_ctrl_c
    }

    /// Waits until the task runs.
    pub fn allocation(&mut self, task: TaskId) -> Result<Allocation> {
        match self.ask_and_mention(JobRequest::Allocation(task), Notice::Queued(task.job))? {
            Reply::Allocation(allocation) => Ok(allocation),
            _ => Err(ClientError::Unexpected),
        }
    }

    pub(super) fn job_has_ended(&self) -> bool {
        self.attendance.as_ref().is_some_and(|attendance| attendance.has_ended)
    }

    fn conduct(
        &mut self,
        allocation: &Allocation,
        id: StepId,
        placement: Placement,
        time_limit: Option<Duration>,
        step: Step,
    ) -> Result<Outcome> {
        let layout = Layout::from_counts(placement.ranks)
            .map_err(|_| ClientError::Refused(Refusal::Invalid(Invalid::Zero)))?;
        let Fitting { manner, files } =
            step.fit.map(|fit| fit(self, allocation, &layout)).transpose()?.unwrap_or_default();
        let files = files.create().map_err(ClientError::Output)?;
        let raw_output = step.terminal || layout.size() == 1;
        let outline = Arc::new(Outline {
            id,
            attempt: allocation.attempt,
            origin: self.host.clone(),
            layout,
            fence: step.fence,
        });
        let plan = Plan {
            outline,
            key: allocation.key,
            program: step.program,
            cpus: placement.cpus,
            gpus: placement.gpus,
            raw_output,
            terminal: step.terminal.then(terminal::size),
            manner,
        };
        let signals = Signals::catch_unless_nohup(&[
            SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH, SIGTTIN, SIGPIPE,
        ])?;
        let raw_mode = step.terminal.then(terminal::RawMode::enter).flatten();
        let mut session = Session {
            signals,
            timed_job: allocation
                .resources
                .time
                .and(self.attendance.as_ref())
                .filter(|attendance| matches!(attendance.request, JobRequest::Attend(_)))
                .map(|_| allocation.attempt.task.job),
            conductor: Conductor::new(plan.outline.clone(), time_limit, Instant::now()),
            writer: Writer::start(step.label, raw_mode.is_some(), files)?,
            _raw_mode: raw_mode,
            plan: Arc::new(plan),
            read_input_from: Some(Instant::now()),
            write_error: None,
            client: self,
        };
        session.conductor.stragglers = session.plan.manner.stragglers;
        session.attach();
        session.run()
    }
}

#[derive(Clone, Copy)]
enum Source {
    Agent,
    Written,
    Signals,
    Input,
}

struct Session<'a> {
    client: &'a mut Client,
    plan: Arc<Plan>,
    conductor: Conductor,
    writer: Writer,
    signals: Signals,
    /// None once the input has ended.
    read_input_from: Option<Instant>,
    write_error: Option<io::Error>,
    /// The step's own job, for as long as its time limit is running.
    timed_job: Option<JobId>,
    _raw_mode: Option<terminal::RawMode>,
}

impl Session<'_> {
    fn run(&mut self) -> Result<Outcome> {
        let stdin = io::stdin();
        loop {
            let now = Instant::now();
            if self.client.keep_up(now)? {
                self.attach();
            }
            self.conductor.tick(now);
            self.conductor.take_effects().into_iter().for_each(|effect| self.perform(effect));
            if let Some(outcome) = self.conductor.outcome() {
                return self.write_error.take().map_or(Ok(outcome), |error| Err(ClientError::Output(error)));
            }
            // Only the reader is left to wait for, and that must not run the job out of time.
            if let Some(outcome) = self.conductor.outcome_on_hosts().filter(|outcome| outcome.status() == 0)
                && let Some(job) = self.timed_job.take()
            {
                self.client.send(Request::Job(JobRequest::Finish(job, outcome)));
            }
            let input_from = self.read_input_from.filter(|_| self.conductor.wants_input());
            let deadlines =
                [self.conductor.deadline(), self.client.deadline(), input_from.filter(|&from| from > now)];
            let sources =
                (self.client.link.wire.as_mut().map(|wire| (Source::Agent, wire.prepare())).into_iter())
                    .chain([
                        (Source::Written, self.writer.doorbell.poll_fd()),
                        (Source::Signals, self.signals.poll_fd()),
                    ])
                    .chain(
                        input_from
                            .filter(|&from| from <= now)
                            .map(|_| (Source::Input, PollFd::new(&stdin, PollFlags::IN))),
                    );
            sys::wait(sources, &deadlines)?.into_iter().for_each(|source| self.serve(source, Instant::now()));
        }
    }

    fn serve(&mut self, source: Source, now: Instant) {
        match source {
            Source::Agent => {
                self.client.link.read();
                while let Some((message, payload)) = self.client.next_message() {
                    if let FromAgent::Envelope(envelope) = message
                        && let Party::Server(host) = envelope.from
                    {
                        self.conductor.on_note(host, envelope.note, payload, now);
                    }
                }
                if self.client.job_has_ended() {
                    self.conductor.on_job_ended(now);
                }
            }
            Source::Written => {
                for (host, result) in self.writer.written() {
                    self.conductor.on_written(host);
                    if let (Err(error), None) = (result, &self.write_error) {
                        self.write_error = Some(error);
                        self.conductor.interrupt(SIGPIPE as u8, now);
                    }
                }
            }
            Source::Signals => match self.signals.next_signal() {
                Some((signal @ (SIGINT | SIGTERM | SIGHUP | SIGQUIT), from_terminal)) => {
                    self.client.has_seen_ctrl_c |= signal == SIGINT && from_terminal;
                    self.conductor.interrupt(signal as u8, now)
                }
                Some((signal @ (SIGUSR1 | SIGUSR2), _)) => self.conductor.forward(signal as u8, now),
                Some((SIGWINCH, _)) if self.plan.terminal.is_some() => {
                    self.conductor.resize(terminal::size(), now)
                }
                _ => {}
            },
            Source::Input => self.read_input(now),
        }
    }

    fn read_input(&mut self, now: Instant) {
        let mut data = Vec::with_capacity(INPUT_SIZE);
        match rustix::io::read(io::stdin(), rustix::buffer::spare_capacity(&mut data)) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(Errno::IO) => self.read_input_from = Some(now + RETRY_INPUT_EVERY),
            _ => {
                self.read_input_from.take_if(|_| data.is_empty());
                self.conductor.on_input(Bytes::copy_from_slice(&data), now);
            }
        }
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Launch => self.call(StepCall::Launch(self.plan.clone()), Bytes::new()),
            Effect::Send(host, note, data) => self.call(
                StepCall::Envelope(envelope(&self.plan.outline, Party::Conductor, Party::Server(host), note)),
                data,
            ),
            Effect::Write { host, rank, stream, data } => {
                self.writer.write(Piece { host, rank, stream, data })
            }
            Effect::Unanswered(hosts) => (self.client.on_notice)(Notice::Unanswered(hosts)),
        }
    }

    fn attach(&self) {
        self.call(StepCall::Attach(self.plan.outline.clone(), Party::Conductor, Vec::new()), Bytes::new());
    }

    fn call(&self, call: StepCall, payload: Bytes) {
        self.client.link.send(&ToAgent::Step(call), &[payload]);
    }
}
