//! A conductor and its servers, joined by paths that keep order and may lose anything.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_messages::job::{Exit, Outcome, Program};
use fairing_messages::step::{Layout, Manner, Note, Outline, Party, Plan, Stream};
use fairing_messages::{AttemptId, HostName, JobId, JobKey, StepId, TaskId};
use fastrand::Rng;

use crate::exec::step::{Conductor, Server, conductor, server};

const RANKS_PER_HOST: u32 = 2;
const SIGKILL: u8 = 9;

pub fn name(host: u32) -> HostName {
    format!("n{host}").parse().unwrap()
}

#[derive(Default)]
pub struct Rank {
    pub exited: bool,
    /// It ignores every signal but KILL.
    pub stubborn: bool,
    pub signals: Vec<u8>,
}

pub struct Rig {
    pub now: Instant,
    pub conductor: Conductor,
    pub servers: Vec<Server>,
    pub ranks: Vec<Rank>,
    pub rng: Rng,
    /// The share of notes that are lost.
    pub loss: f32,
    /// Nothing passes to or from this host.
    pub cut_off: Option<u32>,
    pub reader_is_stuck: bool,
    unread: VecDeque<(u32, u32, Bytes)>,
    /// By rank, what the reader has got.
    pub output: BTreeMap<u32, Vec<u8>>,
    /// What rank 0 has got, where nothing is the end.
    pub input: Vec<Option<Bytes>>,
    pub bytes_sent: usize,
    pub launches: usize,
    pub unanswered: Vec<HostName>,
}

impl Rig {
    pub fn new(hosts: u32, time_limit: Option<Duration>) -> Self {
        Self::in_manner(hosts, time_limit, Manner::default())
    }

    pub fn in_manner(hosts: u32, time_limit: Option<Duration>, manner: Manner) -> Self {
        let outline = Arc::new(Outline {
            id: StepId(1),
            attempt: AttemptId { task: TaskId { job: JobId(1), index: 0 }, number: 1 },
            origin: name(0),
            layout: Layout::from_counts((0..hosts).map(|host| (name(host), RANKS_PER_HOST))).unwrap(),
            fence: Default::default(),
        });
        let (now, key, program) = (Instant::now(), JobKey([0; 16]), Program::default());
        let plan = Plan {
            outline: outline.clone(),
            key,
            program,
            cpus: 1,
            gpus: Vec::new(),
            raw_output: false,
            terminal: None,
            manner,
        };
        let start = |host| {
            let mut server = Server::new(&plan, host, None, super::GRACE, now);
            (0..RANKS_PER_HOST).for_each(|_| server.on_stream_opened());
            server
        };
        Self {
            now,
            conductor: Conductor::new(outline, time_limit, now),
            servers: (0..hosts).map(start).collect(),
            ranks: (0..hosts * RANKS_PER_HOST).map(|_| Rank::default()).collect(),
            rng: Rng::with_seed(0),
            loss: 0.0,
            cut_off: None,
            reader_is_stuck: false,
            unread: VecDeque::new(),
            output: BTreeMap::new(),
            input: Vec::new(),
            bytes_sent: 0,
            launches: 0,
            unanswered: Vec::new(),
        }
    }

    pub fn server_of(&mut self, rank: u32) -> &mut Server {
        &mut self.servers[(rank / RANKS_PER_HOST) as usize]
    }

    pub fn write(&mut self, rank: u32, bytes: &[u8]) {
        let now = self.now;
        self.server_of(rank).on_output(rank, Stream::Stdout, bytes, now);
    }

    pub fn exit(&mut self, rank: u32, exit: Exit) {
        if !std::mem::replace(&mut self.ranks[rank as usize].exited, true) {
            let now = self.now;
            self.write(rank, b"");
            self.server_of(rank).on_exit(rank, Ok(exit), now);
        }
    }

    pub fn exit_all(&mut self) {
        (0..self.ranks.len() as u32).for_each(|rank| self.exit(rank, Exit::SUCCESS));
    }

    /// Lets `time` pass, waking each end only when some deadline asks for it.
    pub fn pass(&mut self, time: Duration) {
        let until = self.now + time;
        self.settle();
        while self.now < until {
            self.wake(until);
        }
    }

    pub fn finish(&mut self) -> Outcome {
        let until = self.now + Duration::from_secs(600);
        self.settle();
        loop {
            if let Some(outcome) = self.conductor.outcome() {
                return outcome;
            }
            assert!(self.now < until, "the step does not end");
            self.wake(until);
        }
    }

    pub fn settle(&mut self) {
        while self.turn() {}
    }

    fn wake(&mut self, at_the_latest: Instant) {
        let deadlines = self.servers.iter().map(Server::deadline).chain([self.conductor.deadline()]);
        let next = deadlines.flatten().fold(at_the_latest, Instant::min);
        assert!(next > self.now, "a deadline in the past would make an event loop spin");
        self.now = next;
        self.settle();
    }

    fn arrives(&mut self, host: u32) -> bool {
        self.cut_off != Some(host) && self.rng.f32() >= self.loss
    }

    /// Says whether anything happened.
    fn turn(&mut self) -> bool {
        while let Some((host, rank, data)) = self.unread.pop_front_if(|_| !self.reader_is_stuck) {
            self.output.entry(rank).or_default().extend(data);
            self.conductor.on_written(host);
        }
        self.conductor.tick(self.now);
        let effects = self.conductor.take_effects();
        let mut busy = !effects.is_empty();
        effects.into_iter().for_each(|effect| self.for_conductor(effect));
        for host in 0..self.servers.len() as u32 {
            let effects = self.servers[host as usize].advance(self.now);
            busy |= !effects.is_empty();
            effects.into_iter().for_each(|effect| self.for_server(host, effect));
        }
        busy
    }

    fn for_conductor(&mut self, effect: conductor::Effect) {
        match effect {
            conductor::Effect::Launch => self.launches += 1,
            conductor::Effect::Send(host, note, data) => {
                if self.arrives(host) {
                    self.servers[host as usize].on_note(Party::Conductor, note, data, self.now);
                }
            }
            conductor::Effect::Write { host, rank, data, .. } => self.unread.push_back((host, rank, data)),
            conductor::Effect::Unanswered(hosts) => self.unanswered.extend(hosts),
        }
    }

    fn for_server(&mut self, host: u32, effect: server::Effect) {
        match effect {
            server::Effect::Send(Party::Conductor, note, data) => self.send_up(host, note, data),
            server::Effect::Signal(signal) => {
                for number in host * RANKS_PER_HOST..(host + 1) * RANKS_PER_HOST {
                    let rank = &mut self.ranks[number as usize];
                    rank.signals.extend((!rank.exited).then_some(signal));
                    if signal == SIGKILL || !rank.stubborn {
                        self.exit(number, Exit::Signal(signal));
                    }
                }
            }
            server::Effect::Sweep => self.servers[host as usize].on_swept(),
            server::Effect::Input(data) => {
                self.input.push(data);
                self.servers[host as usize].on_input_taken();
            }
            server::Effect::Supervisor(..) => {}
            other => panic!("no test asks for {other:?}"),
        }
    }

    fn send_up(&mut self, host: u32, note: Note, data: Bytes) {
        self.bytes_sent += data.len();
        if self.arrives(host) {
            self.conductor.on_note(host, note, data, self.now);
        }
    }
}
