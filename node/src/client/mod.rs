//! The client library: what `fairing`'s commands, and any other program, ask of the cluster.

mod beside;
mod fence;
mod output;
mod queries;
mod rank_files;
mod step;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_messages::job::{JobSpec, Program};
use fairing_messages::local::{FromAgent, ToAgent};
use fairing_messages::request::{Answer, JobRequest, Refusal, Reply, Request, Submission, Target};
use fairing_messages::{HostName, JobId, JobKey};

pub use self::fence::{FenceFailure, StepSocket};
pub use self::rank_files::RankFiles;
pub use self::step::{Fit, Fitting, Step};
use crate::home::Home;
use crate::link::AgentLink;
use crate::sys;

const GREET_WITHIN: Duration = Duration::from_secs(5);
/// For requests that the manager answers at once. It covers a restart of the agent or the manager.
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// For a manager that was away from the start.
const REACH_WITHIN: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);
const MENTION_AFTER: Duration = Duration::from_secs(2);
/// Each takes a few bytes of a request.
const TARGETS_AT_ONCE: usize = 50_000;
/// The number of the request that keeps a foreground job alive, or a step's slots taken.
const ATTENDANCE: u32 = 0;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no agent answers in {}: {cause}", folder.display())]
    NoAgent { folder: PathBuf, cause: io::Error },
    #[error("no answer from the manager")]
    NoManager { maybe_done: bool },
    #[error("refused: {0:?}")]
    Refused(Refusal),
    #[error("cannot write the ranks' output: {0}")]
    Output(io::Error),
    #[error("the answer does not fit the request")]
    Unexpected,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub type Result<T> = std::result::Result<T, ClientError>;

/// Why a call is taking long.
#[derive(Debug)]
pub enum Notice {
    AgentAway,
    ManagerAway,
    Queued(JobId),
    StepWaits(JobId),
    Unanswered(Vec<HostName>),
}

/// A connection to this host's agent. Requests are repeated across restarts, and count once.
pub struct Client {
    link: AgentLink,
    host: HostName,
    requests: u32,
    attendance: Option<Attendance>,
    on_notice: fn(Notice),
    has_seen_ctrl_c: bool,
}

struct Attendance {
    request: JobRequest,
    ask_at: Option<Instant>,
    has_ended: bool,
}

/// A request that has not been answered yet.
struct Open {
    request: Request,
    ask_at: Option<Instant>,
    /// Since when the agent or the manager has been away.
    away_since: Option<Instant>,
    maybe_done: bool,
    mentioned: bool,
}

impl Client {
    pub fn connect(home: Home, on_notice: fn(Notice)) -> Result<Self> {
        let mut link = AgentLink::new(home);
        let greeting = link.connect().and_then(|()| {
            match link.wire.as_mut().map(|wire| wire.wait(Some(Instant::now() + GREET_WITHIN))) {
                Some(Ok(Some((FromAgent::Hello(host), _)))) => Ok(host),
                Some(Err(error)) => Err(io::Error::other(error)),
                _ => Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("it has said nothing for {} s", GREET_WITHIN.as_secs()),
                )),
            }
        });
        let host =
            greeting.map_err(|cause| ClientError::NoAgent { folder: link.home.path().into(), cause })?;
        Ok(Self { link, host, requests: ATTENDANCE, attendance: None, on_notice, has_seen_ctrl_c: false })
    }

    /// Returns once the job is on the manager's disk.
    pub fn submit(&mut self, spec: JobSpec, program: Option<Program>, held: bool) -> Result<JobId> {
        let submission =
            Submission { key: JobKey(crate::random()), spec, program: program.map(Into::into), held };
        match self.ask(Request::Job(JobRequest::Submit(submission.into())))? {
            Reply::Submitted(id) => Ok(id),
            _ => Err(ClientError::Unexpected),
        }
    }

    /// Makes the request of any number of targets, and gives those that could not be acted on.
    pub fn change(
        &mut self,
        targets: impl IntoIterator<Item = Target>,
        request: impl Fn(Vec<Target>) -> JobRequest,
    ) -> Result<Vec<(Target, Refusal)>> {
        let (mut targets, mut refused) = (targets.into_iter().peekable(), Vec::new());
        while targets.peek().is_some() {
            match self.ask(Request::Job(request(targets.by_ref().take(TARGETS_AT_ONCE).collect())))? {
                Reply::Done(some) => refused.extend(some),
                _ => return Err(ClientError::Unexpected),
            }
        }
        Ok(refused)
    }

    /// For requests that the manager answers at once.
    pub fn ask(&mut self, request: Request) -> Result<Reply> {
        let open = self.open(request);
        self.await_answer(open)
    }

    /// Sends a request at once, so that the manager works on it while this process does something else.
    fn ask_ahead(&mut self, request: Request) -> Open {
        let mut open = self.open(request);
        if self.link.wire.is_some() {
            open.ask_at = None;
            self.send(open.request.clone());
            self.link.wire.iter_mut().for_each(|wire| _ = wire.prepare());
        }
        open
    }

    fn await_answer(&mut self, mut open: Open) -> Result<Reply> {
        let began = Instant::now();
        loop {
            if let Some(reply) = self.follow(&mut open, Instant::now() + MENTION_AFTER)? {
                return Ok(reply);
            }
            let never_reached = open.away_since.is_some() && !open.maybe_done;
            if began.elapsed() >= if never_reached { REACH_WITHIN } else { ANSWER_WITHIN } {
                return Err(ClientError::NoManager { maybe_done: !never_reached });
            }
        }
    }

    /// For requests that may take any time. `meanwhile` is called at the given interval.
    pub fn ask_patiently(
        &mut self,
        request: JobRequest,
        every: Duration,
        mut meanwhile: impl FnMut(),
    ) -> Result<Reply> {
        let mut open = self.open(Request::Job(request));
        loop {
            if let Some(reply) = self.follow(&mut open, Instant::now() + every)? {
                return Ok(reply);
            }
            if open.away_since.is_some_and(|since| since.elapsed() >= MENTION_AFTER)
                && !std::mem::replace(&mut open.mentioned, true)
            {
                (self.on_notice)(if self.link.wire.is_some() {
                    Notice::ManagerAway
                } else {
                    Notice::AgentAway
                });
            }
            meanwhile();
        }
    }

    fn open(&mut self, request: Request) -> Open {
        Open { request, ask_at: Some(Instant::now()), away_since: None, maybe_done: false, mentioned: false }
    }

    fn send(&mut self, request: Request) {
        self.requests = self.requests.wrapping_add(1).max(ATTENDANCE + 1);
        self.link.send(&ToAgent::Request(self.requests, request), &[]);
    }

    /// Sees a request through until it is answered, or until `pause`.
    fn follow(&mut self, open: &mut Open, pause: Instant) -> Result<Option<Reply>> {
        loop {
            let now = Instant::now();
            self.keep_up(now)?;
            if self.link.wire.is_some() && open.ask_at.take_if(|at| *at <= now).is_some() {
                self.send(open.request.clone());
            }
            let deadlines = [Some(pause), self.deadline(), open.ask_at.filter(|_| self.link.wire.is_some())];
            if !sys::wait(self.link.wire.as_mut().map(|wire| ((), wire.prepare())), &deadlines)?.is_empty() {
                self.link.read();
            }
            let mut answer: Option<Answer> = None;
            while let Some((message, _)) = self.next_message() {
                match message {
                    FromAgent::Answer(number, given) if number == self.requests => answer = Some(given),
                    _ => {}
                }
            }
            let cut_off = self.link.wire.is_none() && open.ask_at.is_none();
            match answer.or(cut_off.then_some(Err(Refusal::ManagerLost))) {
                Some(Err(refusal @ (Refusal::ManagerAway | Refusal::ManagerLost))) => {
                    open.maybe_done |= refusal == Refusal::ManagerLost;
                    let away_for = open.away_since.get_or_insert(now).elapsed();
                    open.ask_at = Some(
                        Instant::now() + (away_for / 4).clamp(ASK_AGAIN_AFTER / 10, 50 * ASK_AGAIN_AFTER),
                    );
                }
                Some(answer) => return answer.map(Some).map_err(ClientError::Refused),
                None => {}
            }
            if pause <= Instant::now() {
                return Ok(None);
            }
        }
    }

    /// Reconnects and renews the attendance, if it is time to. Says whether the connection is new.
    fn keep_up(&mut self, now: Instant) -> Result<bool> {
        let is_new = self.link.reconnect(now);
        if self.link.wire.is_none() && !self.link.home.path().exists() {
            return Err(ClientError::NoAgent {
                folder: self.link.home.path().into(),
                cause: io::Error::other("its folder has been removed"),
            });
        }
        if let Some(attendance) = self.attendance.as_mut().filter(|attendance| !attendance.has_ended)
            && (attendance.ask_at.take_if(|at| *at <= now).is_some() || is_new)
        {
            attendance.ask_at = None;
            self.link.send(&ToAgent::Request(ATTENDANCE, Request::Job(attendance.request.clone())), &[]);
        }
        Ok(is_new)
    }

    fn deadline(&self) -> Option<Instant> {
        self.link.deadline().or(self.attendance.as_ref().and_then(|attendance| attendance.ask_at))
    }

    fn next_message(&mut self) -> Option<(FromAgent, Bytes)> {
        let message = self.link.next_message()?;
        match (&message.0, &mut self.attendance) {
            (FromAgent::Answer(ATTENDANCE, Ok(_)), Some(attendance)) => attendance.has_ended = true,
            (FromAgent::Answer(ATTENDANCE, Err(Refusal::NotRunning)), Some(attendance)) => {
                attendance.has_ended = true
            }
            (FromAgent::Answer(ATTENDANCE, Err(_)), Some(attendance)) => {
                attendance.ask_at = Some(Instant::now() + 10 * ASK_AGAIN_AFTER)
            }
            _ => {}
        }
        Some(message)
    }
}
