//! One host at a time, with the test in the part of its peers. The simulator runs whole clusters.

mod actor;
mod frames;
mod patience;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_messages::fence::{Algorithm, FenceError, FenceOptions, Frame, Group, PeerSignal, Protocol};
use fairing_messages::step::{Layout, Outline};
use fairing_messages::{AttemptId, HostName, JobId, StepId, TaskId};

use super::context::Input;
use super::lobby::{self, Call};
use super::supervisor::{ContextId, Effect, Event};
use super::{Context, Dropped, Lobby, Supervisor};

fn name(host: u32) -> HostName {
    format!("n{host}").parse().unwrap()
}

/// A step with one rank on each host.
fn outline(hosts: u32, algorithm: Algorithm) -> Arc<Outline> {
    Arc::new(Outline {
        id: StepId(1),
        attempt: AttemptId { task: TaskId { job: JobId(1), index: 0 }, number: 1 },
        origin: name(0),
        layout: Layout::from_counts((0..hosts).map(|host| (name(host), 1))).unwrap(),
        fence: FenceOptions { algorithm, ..FenceOptions::default() },
    })
}

fn frame(sequence: u32, origin: u32, hop: u32, sizes: &[u32]) -> PeerSignal {
    PeerSignal::Frame { sequence, frame: Frame { origin, hop, sizes: sizes.to_vec() }, follows: None }
}

/// A lobby, its supervisor and their contexts, which take each event to its end at once.
struct Host {
    me: u32,
    now: Instant,
    /// The collective that calls and signals are for.
    group: Group,
    lobby: Lobby<()>,
    supervisor: Supervisor,
    contexts: BTreeMap<ContextId, Box<Context>>,
    sent: Vec<(u32, PeerSignal)>,
    /// The context of each send that has not completed.
    sending: Vec<ContextId>,
    dropped: Vec<Dropped>,
    answers: Vec<(u32, Result<Bytes, FenceError>)>,
    fatal: Vec<(u32, FenceError)>,
}

impl Host {
    fn new(me: u32, hosts: u32, algorithm: Algorithm) -> Self {
        let outline = outline(hosts, algorithm);
        let lobby = Lobby::new(outline.clone(), me);
        Self {
            me,
            now: Instant::now(),
            group: lobby.world(Protocol::Native),
            lobby,
            supervisor: Supervisor::new(outline, me, Vec::new()),
            contexts: BTreeMap::new(),
            sent: Vec::new(),
            sending: Vec::new(),
            dropped: Vec::new(),
            answers: Vec::new(),
            fatal: Vec::new(),
        }
    }

    fn ring(me: u32, hosts: u32) -> Self {
        Self::new(me, hosts, Algorithm::Ring)
    }

    fn call(&mut self, data: impl Into<Bytes>) {
        let call = Call { caller: (), rank: Some(self.me), data: data.into(), timeout: None };
        self.lobby.call(self.group.clone(), call, self.now);
        self.settle();
    }

    fn hear(&mut self, from: u32, signal: PeerSignal, payload: impl Into<Bytes>) {
        self.handle(Event::Peer(from, self.group.clone(), signal, Ok(payload.into())));
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.handle(Event::Tick);
    }

    fn handle(&mut self, event: Event) {
        self.supervisor.handle(event, self.now);
        self.settle();
    }

    fn complete_sends(&mut self) {
        std::mem::take(&mut self.sending).into_iter().for_each(|id| self.feed(id, Input::Sent));
        self.settle();
    }

    fn feed(&mut self, id: ContextId, input: Input) {
        let Some(context) = self.contexts.get_mut(&id) else { return };
        let mut outputs = Vec::new();
        context.handle(input, &mut outputs);
        outputs.into_iter().for_each(|output| self.supervisor.handle(Event::Context(id, output), self.now));
    }

    fn settle(&mut self) {
        loop {
            self.lobby.flush(self.now);
            for effect in std::mem::take(&mut self.lobby.effects) {
                match effect {
                    lobby::Effect::Supervisor(group, call, data) => {
                        self.supervisor.handle(Event::Local(group, call, Ok(data.concat().into())), self.now)
                    }
                    lobby::Effect::Answer((), sequence, result) => self.answers.push((sequence, result)),
                    lobby::Effect::Fatal(sequence, error) => self.fatal.push((sequence, error)),
                }
            }
            if self.supervisor.effects.is_empty() {
                return;
            }
            std::mem::take(&mut self.supervisor.effects).into_iter().for_each(|effect| self.perform(effect));
        }
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Start(id, context) => _ = self.contexts.insert(id, context),
            Effect::Feed(id, input) => self.feed(id, input),
            Effect::Stop { context, .. } => _ = self.contexts.remove(&context),
            Effect::Send { host, group, signal, .. } if host == self.me => {
                self.supervisor.handle(Event::Peer(host, group, signal, Ok(Bytes::new())), self.now)
            }
            Effect::Send { host, signal, context, .. } => {
                self.sent.push((host, signal));
                self.sending.extend(context);
            }
            Effect::Local(group, message, parts) => {
                self.lobby.on_supervisor(group, message, parts.concat().into())
            }
            Effect::Dropped(reason) => self.dropped.push(reason),
            Effect::Prepare(_) | Effect::Completed { .. } | Effect::Failed(..) => {}
        }
    }
}
