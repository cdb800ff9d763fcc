//! The step server: the parent of one step's ranks on one host, running as the job's user.
//!
//! This is the event loop. What to do about each event is decided by [`Server`].

mod environment;
mod native;
mod pmix;
mod ranks;
pub mod topology;

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use fairing_actors::exec::step::route::envelope;
use fairing_actors::exec::step::server::{Caller, Effect, Server};
use fairing_messages::keeper::Briefing;
use fairing_messages::local::{FromAgent, StepCall, ToAgent};
use fairing_messages::step::{Outline, Party};
use fairing_messages::{Environment, codec};
use nix::sys::signal::Signal::{SIGCHLD, SIGPIPE, SIGTERM};
use rustix::event::{PollFd, PollFlags};

use self::native::NativeCallers;
use self::pmix::Pmix;
pub use self::pmix::{stand_in, try_libpmix};
use self::ranks::Ranks;
use crate::home::Home;
use crate::link::AgentLink;
use crate::sys::{self, Signals, children};

pub const NAME: &str = "fairing-step";
/// The helper that only loads libpmix, to see whether it can.
pub const TRIAL: &str = "fairing-pmix";

/// A step server's own environment. None of the user's reaches it, and little of the agent's.
pub fn settings(home: &Home, environment: &mut Environment) {
    std::env::var_os("LD_LIBRARY_PATH")
        .into_iter()
        .for_each(|path| environment.push("LD_LIBRARY_PATH", path));
    pmix::SETTINGS.iter().for_each(|(name, value)| environment.push(name, value));
    topology::settings(home, environment);
}

#[derive(Clone, Copy)]
enum Source {
    Agent,
    Keeper,
    Signals,
    Pmix,
    Native(native::Source),
    Rank(ranks::Source),
}

struct StepServer {
    outline: Arc<Outline>,
    me: Party,
    server: Server,
    agent: AgentLink,
    /// Each byte is a signal for the ranks.
    keeper: Option<File>,
    signals: Signals,
    pmix: Pmix,
    native: NativeCallers,
    ranks: Ranks,
}

pub fn main() -> Result<()> {
    let keeper = sys::spawn::take_fourth_descriptor().map(File::from);
    let signals = Signals::catch(&[SIGCHLD, SIGTERM, SIGPIPE])?;
    sys::reset_signals([libc::SIGPIPE, libc::SIGSEGV, libc::SIGBUS]);
    let mut briefing = Vec::new();
    io::stdin().read_to_end(&mut briefing)?;
    let briefing: Briefing = codec::decode(&briefing)?;
    let (outline, home) = (briefing.plan.outline.clone(), Home::new(briefing.home.as_path()));
    let host = outline.layout.position(&briefing.site.name).context("this host is not in the step")?;

    let mut step = StepServer {
        server: Server::new(&briefing.plan, host, topology::path(), briefing.kill_grace, Instant::now()),
        me: Party::Server(host),
        agent: AgentLink::new(home),
        keeper,
        signals,
        pmix: Pmix::start(&briefing, host)?,
        native: NativeCallers::listen(&briefing, host)?,
        ranks: Ranks::default(),
        outline,
    };
    step.ranks.start(&briefing, host, &step.pmix, &mut step.server)?;
    step.run()
}

impl StepServer {
    fn run(&mut self) -> Result<()> {
        loop {
            self.advance();
            if self.server.is_done() {
                return Ok(());
            }
            let deadlines = [self.server.deadline(), self.agent.deadline(), self.pmix.deadline()];
            let sources = (self.agent.wire.as_mut().map(|wire| (Source::Agent, wire.prepare())).into_iter())
                .chain(self.keeper.as_ref().map(|pipe| (Source::Keeper, PollFd::new(pipe, PollFlags::IN))))
                .chain([(Source::Pmix, self.pmix.poll_fd())])
                .chain(self.native.sources().map(|(source, fd)| (Source::Native(source), fd)))
                .chain(
                    self.ranks
                        .sources(self.server.wants_output())
                        .map(|(source, fd)| (Source::Rank(source), fd)),
                )
                .chain([(Source::Signals, self.signals.poll_fd())]);
            let ready = sys::wait(sources, &deadlines)?;
            let now = Instant::now();
            ready.into_iter().for_each(|source| self.serve(source, now));
        }
    }

    fn serve(&mut self, source: Source, now: Instant) {
        match source {
            Source::Agent => {
                self.agent.read();
                while let Some((message, payload)) = self.agent.next_message() {
                    match message {
                        FromAgent::Envelope(envelope) => {
                            self.server.on_note(envelope.from, envelope.note, payload, now)
                        }
                        FromAgent::Fence(group, message) => {
                            self.server.lobby.on_supervisor(group, message, payload)
                        }
                        _ => {}
                    }
                }
            }
            Source::Keeper => {
                let mut signal = [0];
                self.keeper.take_if(|pipe| pipe.read_exact(&mut signal).is_err());
                self.keeper.iter().for_each(|_| self.ranks.signal(signal[0]));
            }
            Source::Pmix => self.pmix.serve(&mut self.server, now),
            Source::Native(source) => self.native.serve(source, &mut self.server.lobby, now),
            Source::Rank(source) => self.ranks.serve(source, &mut self.server, now),
            Source::Signals => {
                if let Some((SIGTERM, _)) = self.signals.next_signal() {
                    self.server.on_terminate(now);
                }
                while let Some((pid, exit)) = children::reap() {
                    // What a rank said before it exited decides what its exit means.
                    self.pmix.serve(&mut self.server, now);
                    self.ranks.on_exit(pid, exit, &mut self.server, now);
                }
            }
        }
    }

    fn advance(&mut self) {
        let now = Instant::now();
        if self.agent.reconnect(now) {
            let tallies = self.server.lobby.resume();
            self.call(StepCall::Attach(self.outline.clone(), self.me, tallies), &[]);
            self.server.on_reconnected(now);
        }
        self.pmix.tick(now);
        loop {
            self.ranks.advance(&mut self.server);
            let effects = self.server.advance(now);
            if effects.is_empty() {
                return;
            }
            effects.into_iter().for_each(|effect| self.perform(effect, now));
        }
    }

    fn perform(&mut self, effect: Effect, now: Instant) {
        match effect {
            Effect::Send(to, note, data) => {
                self.call(StepCall::Envelope(envelope(&self.outline, self.me, to, note)), &[data])
            }
            Effect::Supervisor(group, call, data) => {
                self.call(StepCall::Fence(self.outline.id, group, call), &data)
            }
            Effect::Signal(signal) => self.ranks.signal(signal),
            Effect::Sweep => self.ranks.sweep(),
            Effect::Input(data) => self.ranks.queue_input(data),
            Effect::Resize(size) => self.ranks.resize(size),
            Effect::Pmi(rank, response) => self.ranks.answer_pmi(rank, &response),
            Effect::Answer(Caller::Native(caller), sequence, result) => {
                self.native.answer(caller, sequence, result)
            }
            Effect::Answer(Caller::Pmix(caller), _, result) => self.pmix.answer_fence(caller, result, now),
            Effect::Answer(Caller::Pmi { .. }, ..) => {}
            Effect::LookUp(rank) => self.pmix.look_up(rank),
            Effect::StandIn(rank) => self.pmix.stand_in_for(rank),
            Effect::Fetched(rank, data) => self.pmix.answer_fetch(rank, data),
        }
    }

    fn call(&self, call: StepCall, payload: &[bytes::Bytes]) {
        self.agent.send(&ToAgent::Step(call), payload);
    }
}
