//! The decisions of a step server: the ranks of one step on one host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_messages::IndexSet;
use fairing_messages::fence::{FenceError, Group, Protocol, ToSupervisor};
use fairing_messages::job::{Exit, LaunchError};
use fairing_messages::pmi::{ParseError, Request, Response};
use fairing_messages::step::{
    Command, Event, Input, Note, Outline, Output, Party, Plan, RankFault, StepFailure, Stream, WindowSize,
};

use super::flow::{Inflow, Outflow};
use super::lines::Splitter;
use super::pmi::Store;
use crate::collective::lobby::{self, Call, Lobby};

/// How often an idle server shows that it is there, and finds out whether its conductor still is.
pub const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// How long what the ranks have left behind may go on writing, as a `tee` would.
const LINGER: Duration = Duration::from_secs(1);
const FETCH_EVERY: Duration = Duration::from_secs(2);
/// The first and the longest pause between looks for a PMIx fence that needs a rank that has exited.
const STAND_IN_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// The unread output of all hosts together, and the bounds of one host's share of it.
const OUTPUT_WINDOWS: (usize, usize, usize) = (32 << 20, 64 << 10, 2 << 20);

const SIGKILL: u8 = 9;
const SIGTERM: u8 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Pmi {
        rank: u32,
    },
    /// A number that the caller's side of the step server knows it by.
    Pmix(u64),
    Native(u64),
}

#[derive(Debug)]
pub enum Effect {
    Send(Party, Note, Bytes),
    Supervisor(Group, ToSupervisor, Vec<Bytes>),
    /// To every rank.
    Signal(u8),
    /// Kill whatever the ranks have left behind, and call [`Server::on_swept`] when it is gone.
    Sweep,
    /// For rank 0, where nothing means the end. Call [`Server::on_input_taken`] afterwards.
    Input(Option<Bytes>),
    Resize(WindowSize),
    Pmi(u32, Response),
    Answer(Caller, u32, Result<Bytes, FenceError>),
    /// Get a local rank's PMIx data, and call [`Server::on_looked_up`].
    LookUp(u32),
    /// Connect to libpmix as this rank, which has exited, and hang up. It then reports a fence that needs the rank.
    StandIn(u32),
    /// A remote rank's PMIx data.
    Fetched(u32, Option<Bytes>),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Mpi {
    #[default]
    Unused,
    Begun,
    Finalized,
    Aborted,
}

#[derive(Default)]
struct Rank {
    mpi: Mpi,
    uses_pmix: bool,
    has_exited: bool,
    splitters: [Splitter; 2],
}

impl Rank {
    /// It is out of MPI, in a way that does not end the step.
    fn has_left_in_order(&self) -> bool {
        self.mpi == Mpi::Finalized || self.has_exited && self.mpi == Mpi::Unused
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Lingering {
        until: Instant,
    },
    Sweeping,
    /// Nothing is left but what waits in the pipes.
    Swept,
    Ended,
}

pub struct Server {
    outline: Arc<Outline>,
    host: u32,
    raw_output: bool,
    outlives_failures: bool,
    ranks: BTreeMap<u32, Rank>,
    running: usize,
    open_streams: usize,
    phase: Phase,
    kill_at: Option<Instant>,
    /// The keeper or the conductor wants this server gone.
    terminated: bool,
    abandoned: bool,
    has_sent_term: bool,
    output: Outflow<Output>,
    events: Outflow<Event>,
    commands: Inflow,
    input: Inflow,
    keep_alive_at: Instant,
    pub lobby: Lobby<Caller>,
    pmi: Store,
    /// Remote ranks whose data libpmix wants, and when to ask again.
    fetching: BTreeMap<u32, Instant>,
    /// Local ranks whose data other hosts want.
    wanted: BTreeMap<u32, BTreeSet<u32>>,
    /// When next, and after what pause.
    stand_in: Option<(Instant, Duration)>,
    effects: Vec<Effect>,
}

impl Server {
    pub fn new(plan: &Plan, host: u32, topology: Option<String>, grace: Duration, now: Instant) -> Self {
        let outline = plan.outline.clone();
        let ranks: BTreeMap<u32, Rank> =
            outline.layout.ranks(host).map(|rank| (rank, Rank::default())).collect();
        let mut events = Outflow::default();
        events.push(Event::Started(grace), Bytes::new(), now);
        Self {
            host,
            raw_output: plan.raw_output,
            outlives_failures: plan.manner.outlives_failures,
            running: ranks.len(),
            open_streams: 0,
            ranks,
            phase: Phase::Running,
            kill_at: None,
            terminated: false,
            abandoned: false,
            has_sent_term: false,
            output: Outflow::default(),
            events,
            commands: Inflow::default(),
            input: Inflow::default(),
            keep_alive_at: now + KEEP_ALIVE,
            lobby: Lobby::new(outline.clone(), host),
            pmi: Store::new(&outline.layout, topology),
            fetching: BTreeMap::new(),
            wanted: BTreeMap::new(),
            stand_in: None,
            effects: Vec::new(),
            outline,
        }
    }

    pub fn on_note(&mut self, from: Party, note: Note, data: Bytes, now: Instant) {
        match (from, note) {
            (Party::Conductor, Note::Output(ack)) => self.output.on_ack(ack, now),
            (Party::Conductor, Note::Events(ack)) => self.events.on_ack(ack, now),
            (Party::Conductor, Note::Commands(flow)) => {
                if let Some(command) = self.commands.accept(flow) {
                    self.commands.take();
                    self.obey(command, now);
                }
            }
            (Party::Conductor, Note::Input(flow)) => {
                self.effects.extend(
                    self.input
                        .accept(flow)
                        .map(|input| Effect::Input((input == Input::Data).then_some(data))),
                );
            }
            (Party::Conductor, Note::Gone(_)) => {
                self.abandoned = true;
                self.obey(Command::Signal { signal: SIGTERM, grace: Some(LINGER) }, now);
            }
            (Party::Server(host), Note::Fetch { rank })
                if self.ranks.contains_key(&rank) && host < self.outline.layout.host_count() =>
            {
                self.effects.extend((!self.wanted.contains_key(&rank)).then_some(Effect::LookUp(rank)));
                self.wanted.entry(rank).or_default().insert(host);
            }
            (Party::Server(_), Note::Fetched { rank, found }) => {
                self.effects.extend(
                    self.fetching.remove(&rank).map(|_| Effect::Fetched(rank, found.then_some(data))),
                );
            }
            _ => {}
        }
    }

    fn obey(&mut self, command: Command, now: Instant) {
        match command {
            Command::Signal { signal, grace } => {
                match (signal, grace) {
                    (SIGTERM, Some(_)) => self.terminate_ranks(),
                    _ => self.effects.push(Effect::Signal(signal)),
                }
                self.kill_at =
                    self.kill_at.into_iter().chain(grace.and_then(|grace| now.checked_add(grace))).min();
            }
            Command::Departed(departures) => {
                departures.iter().for_each(|departure| self.lobby.departed(departure.clone()))
            }
            Command::Resize(size) => self.effects.push(Effect::Resize(size)),
        }
    }

    /// A new agent knows nothing of what was on its way.
    pub fn on_reconnected(&mut self, now: Instant) {
        self.output.probe(now);
        self.events.probe(now);
    }

    /// The keeper has sent TERM, and will follow it with KILL.
    pub fn on_terminate(&mut self, now: Instant) {
        self.terminated = true;
        if self.running > 0 {
            self.fail(StepFailure::Terminated { host: self.outline.layout.host(self.host).clone() }, now);
            self.terminate_ranks();
        }
    }

    /// Both the keeper and the conductor may ask, and many programs take a second TERM to mean "now".
    fn terminate_ranks(&mut self) {
        if !std::mem::replace(&mut self.has_sent_term, true) {
            self.effects.push(Effect::Signal(SIGTERM));
        }
    }

    pub fn on_stream_opened(&mut self) {
        self.open_streams += 1;
    }

    /// A rank's pipes are left unread while this is false, so a slow reader slows the ranks.
    pub fn wants_output(&self) -> bool {
        let (total, least, most) = OUTPUT_WINDOWS;
        self.abandoned
            || self.output.in_flight()
                < (total / self.outline.layout.host_count() as usize).clamp(least, most)
    }

    /// No bytes mean the end of the stream.
    pub fn on_output(&mut self, rank: u32, stream: Stream, bytes: &[u8], now: Instant) {
        let Some(state) = self.ranks.get_mut(&rank) else { return };
        let splitter = &mut state.splitters[stream as usize];
        self.open_streams -= usize::from(bytes.is_empty());
        let data = match bytes {
            [] => splitter.finish(),
            _ if self.raw_output => Bytes::copy_from_slice(bytes),
            _ => splitter.push(bytes),
        };
        if !data.is_empty() && !self.abandoned {
            self.output.push(Output::Data { rank, stream }, data, now);
        }
    }

    pub fn on_input_taken(&mut self) {
        self.input.take();
    }

    pub fn on_exit(&mut self, rank: u32, result: Result<Exit, LaunchError>, now: Instant) {
        let mpi = self.ranks.get(&rank).map_or(Mpi::Unused, |state| state.mpi);
        match result {
            _ if mpi == Mpi::Aborted => {}
            Ok(Exit::SUCCESS) if mpi == Mpi::Begun => self.on_fault(rank, RankFault::NotFinalized, now),
            Ok(Exit::SUCCESS) => {}
            Ok(exit) if self.outlives_failures && mpi != Mpi::Begun => {
                let (host, fault) = (self.outline.layout.host(self.host).clone(), RankFault::Exited(exit));
                self.events.push(Event::Lapsed(StepFailure::Rank { rank, host, fault }), Bytes::new(), now);
            }
            Ok(exit) => self.on_fault(rank, RankFault::Exited(exit), now),
            Err(error) => self.on_fault(rank, RankFault::NotStarted(error), now),
        }
        let departure = self.lobby.departure(rank, mpi == Mpi::Finalized);
        self.events.push(Event::Exited(departure), Bytes::new(), now);
        self.ranks.entry(rank).and_modify(|state| state.has_exited = true);
        self.stand_in_soon(now);
        self.running -= 1;
        if self.running == 0 {
            self.phase = Phase::Lingering { until: now + LINGER };
        }
    }

    pub fn on_swept(&mut self) {
        self.phase = Phase::Swept;
    }

    pub fn on_fault(&mut self, rank: u32, fault: RankFault, now: Instant) {
        if let RankFault::Aborted { .. } = fault {
            self.set_mpi(rank, Mpi::Aborted);
        }
        self.fail(StepFailure::Rank { rank, host: self.outline.layout.host(self.host).clone(), fault }, now);
    }

    pub fn fail(&mut self, failure: StepFailure, now: Instant) {
        self.events.push(Event::Failed(failure), Bytes::new(), now);
    }

    pub fn on_pmi(&mut self, rank: u32, request: Result<Request, ParseError>, now: Instant) {
        let response = match request {
            Err(error) => return self.on_fault(rank, RankFault::BadPmiRequest(error.to_string()), now),
            Ok(Request::Abort { code }) => return self.on_fault(rank, RankFault::Aborted { code }, now),
            Ok(Request::Barrier) => {
                let call = Call {
                    caller: Caller::Pmi { rank },
                    rank: Some(rank),
                    data: self.pmi.contribution(rank),
                    timeout: None,
                };
                return self.lobby.call(self.lobby.world(Protocol::Pmi), call, now);
            }
            Ok(Request::Init { version }) => {
                self.set_mpi(rank, Mpi::Begun);
                Response::Init { accepted: version == 1 }
            }
            Ok(Request::Finalize) => {
                self.set_mpi(rank, Mpi::Finalized);
                Response::Finalize
            }
            Ok(Request::GetMaxes) => Response::Maxes,
            Ok(Request::GetAppNumber) => Response::AppNumber,
            Ok(Request::GetUniverseSize) => Response::UniverseSize(self.outline.layout.size()),
            Ok(Request::GetStoreName) => Response::StoreName(format!(
                "fairing_{}_{:?}",
                self.outline.attempt.task.job, self.outline.id
            )),
            Ok(Request::Get { key }) => Response::Value(self.pmi.get(&key)),
            Ok(Request::Put { key, value }) => Response::Put { stored: self.pmi.put(rank, key, value) },
            Ok(Request::Unsupported { reply }) => Response::Unsupported { reply },
        };
        self.effects.push(Effect::Pmi(rank, response));
    }

    pub fn on_pmix_connected(&mut self, rank: u32, now: Instant) {
        if let Some(state) = self.ranks.get_mut(&rank).filter(|state| !state.has_exited) {
            (state.mpi, state.uses_pmix) = (Mpi::Begun, true);
            self.lobby.connected_to_pmix(rank, now);
            if self.running < self.ranks.len() {
                self.stand_in_soon(now);
            }
        }
    }

    pub fn on_pmix_finalized(&mut self, rank: u32) {
        if let Some(state) = self.ranks.get_mut(&rank).filter(|state| !state.has_exited) {
            state.mpi = Mpi::Finalized;
            self.lobby.end_start_up();
        }
    }

    fn stand_in_soon(&mut self, now: Instant) {
        let (pause, _) = STAND_IN_PAUSES;
        let at = self.stand_in.map_or(now + pause, |(at, _)| at.min(now + pause));
        self.stand_in = Some((at, pause));
    }

    /// For as long as a local rank could be in a PMIx fence.
    fn stand_in_if_due(&mut self, now: Instant) {
        let may_be_waiting = |state: &Rank| state.uses_pmix && state.mpi == Mpi::Begun && !state.has_exited;
        if let Some((_, pause)) = self.stand_in.take_if(|(at, _)| *at <= now)
            && self.ranks.values().any(may_be_waiting)
        {
            let left = self.ranks.iter().filter(|(_, state)| state.has_exited && state.has_left_in_order());
            self.effects.extend(left.map(|(&rank, _)| Effect::StandIn(rank)));
            let pause = (pause * 2).min(STAND_IN_PAUSES.1);
            self.stand_in = Some((now + pause, pause));
        }
    }

    /// A local rank has left libpmix while others were in a fence. Unless it finalized, its exit ends the step.
    pub fn on_pmix_fence_deserted(&mut self, group: &Group, now: Instant) {
        let left = self.ranks.iter().filter(|(_, state)| state.has_left_in_order());
        let ranks: IndexSet =
            left.map(|(&rank, _)| rank).filter(|&rank| group.ranks.contains(rank)).collect();
        if !ranks.is_empty() {
            let error = FenceError::RanksExited { ranks, host: self.outline.layout.host(self.host).clone() };
            self.fail(StepFailure::Fence { sequence: self.lobby.next_sequence(group), error }, now);
        }
    }

    /// libpmix wants the data of a rank on another host.
    pub fn fetch(&mut self, rank: u32, now: Instant) {
        self.lobby.end_start_up();
        match self.outline.layout.host_of(rank) {
            Some(host) => {
                self.fetching.insert(rank, now + FETCH_EVERY);
                self.effects.push(Effect::Send(Party::Server(host), Note::Fetch { rank }, Bytes::new()));
            }
            None => self.effects.push(Effect::Fetched(rank, None)),
        }
    }

    pub fn on_looked_up(&mut self, rank: u32, data: Option<Bytes>) {
        let reply = |host| {
            Effect::Send(
                Party::Server(host),
                Note::Fetched { rank, found: data.is_some() },
                data.clone().unwrap_or_default(),
            )
        };
        self.effects.extend(self.wanted.remove(&rank).into_iter().flatten().map(reply));
    }

    fn set_mpi(&mut self, rank: u32, mpi: Mpi) {
        self.ranks.entry(rank).and_modify(|state| state.mpi = mpi);
    }

    pub fn deadline(&self) -> Option<Instant> {
        let linger = if let Phase::Lingering { until } = self.phase { Some(until) } else { None };
        let timers =
            [Some(self.keep_alive_at), linger, self.kill_at, self.output.deadline(), self.events.deadline()];
        timers
            .into_iter()
            .flatten()
            .chain(self.stand_in.map(|(at, _)| at))
            .chain(self.fetching.values().copied())
            .min()
    }

    /// It stays until the step is over everywhere, because other hosts may still need its data.
    pub fn is_done(&self) -> bool {
        let delivered = self.output.in_flight() + self.events.in_flight() == 0;
        self.phase == Phase::Ended && (self.abandoned || self.terminated && delivered)
    }

    /// Does whatever has become due, and returns all that is to be done.
    pub fn advance(&mut self, now: Instant) -> Vec<Effect> {
        if self.kill_at.take_if(|at| *at <= now).is_some() {
            self.effects.push(Effect::Signal(SIGKILL));
        }
        match self.phase {
            Phase::Lingering { until } if until <= now || self.open_streams == 0 => {
                self.phase = Phase::Sweeping;
                self.effects.push(Effect::Sweep);
            }
            Phase::Swept if self.open_streams == 0 => {
                self.phase = Phase::Ended;
                self.output.push(Output::End, Bytes::new(), now);
            }
            _ => {}
        }
        let overdue: Vec<u32> =
            self.fetching.iter().filter(|(_, at)| **at <= now).map(|(&rank, _)| rank).collect();
        overdue.into_iter().for_each(|rank| self.fetch(rank, now));
        self.stand_in_if_due(now);
        self.serve_lobby(now);
        if self.keep_alive_at <= now {
            self.keep_alive_at = now + KEEP_ALIVE;
            self.events.probe(now);
        }
        self.output.tick(now);
        self.events.tick(now);
        let acks =
            self.commands.ack().map(Note::Commands).into_iter().chain(self.input.ack().map(Note::Input));
        let notes = (acks.map(|ack| (ack, Bytes::new())))
            .chain(self.events.drain().map(|(flow, data)| (Note::Events(flow), data)))
            .chain(self.output.drain().map(|(flow, data)| (Note::Output(flow), data)));
        self.effects.extend(notes.map(|(note, data)| Effect::Send(Party::Conductor, note, data)));
        std::mem::take(&mut self.effects)
    }

    fn serve_lobby(&mut self, now: Instant) {
        self.lobby.flush(now);
        for effect in std::mem::take(&mut self.lobby.effects) {
            match effect {
                lobby::Effect::Supervisor(group, call, data) => {
                    self.effects.push(Effect::Supervisor(group, call, data))
                }
                lobby::Effect::Fatal(sequence, error) => {
                    self.fail(StepFailure::Fence { sequence, error }, now)
                }
                lobby::Effect::Answer(Caller::Pmi { rank }, sequence, Ok(result)) => {
                    self.pmi.merge(sequence, &result);
                    self.effects.push(Effect::Pmi(rank, Response::Barrier));
                }
                // PMI-1 cannot say that a barrier has failed. The step ends instead.
                lobby::Effect::Answer(Caller::Pmi { .. }, _, Err(_)) => {}
                lobby::Effect::Answer(caller, sequence, result) => {
                    self.effects.push(Effect::Answer(caller, sequence, result))
                }
            }
        }
    }
}
