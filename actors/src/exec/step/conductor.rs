//! The end of a step that the user holds: it starts the step, hears how each rank fares, and ends it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_messages::HostName;
use fairing_messages::job::{Cause, Exit, Outcome};
use fairing_messages::settings::HostSettings;
use fairing_messages::step::{
    Command, Departure, Event, Input, Note, Outline, Output, RankFault, StepFailure, Stream, WindowSize,
};

use super::flow::{Inflow, Outflow};
use super::server::KEEP_ALIVE;

const SIGKILL: u8 = 9;
const SIGTERM: u8 = 15;

/// How often hosts that have said nothing, or nothing of late, get the launch again.
const LAUNCH_EVERY: Duration = Duration::from_secs(1);
const MENTION_AFTER: Duration = Duration::from_secs(5);
const START_WITHIN: Duration = Duration::from_secs(120);
/// Ranks often fail together. This lets the others finish their own error messages.
const LAST_WORDS: Duration = Duration::from_millis(250);
const GRACE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Keeps sums of times from overflowing.
const LONGEST_GRACE: Duration = Duration::from_secs(1 << 30);
/// After the grace period, a host has this long to confirm that its ranks are gone.
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
/// Most steps end before this, and so never need to tell each host of each exit.
const DEPARTURE_DELAY: Duration = Duration::from_millis(100);
const INPUT_WINDOW: usize = 1 << 20;

#[derive(Debug)]
pub enum Effect {
    Launch,
    Send(u32, Note, Bytes),
    /// Call [`Conductor::on_written`] afterwards.
    Write {
        host: u32,
        rank: u32,
        stream: Stream,
        data: Bytes,
    },
    /// These hosts are keeping the step waiting.
    Unanswered(Vec<HostName>),
}

#[derive(Default)]
struct Host {
    last_heard: Option<Instant>,
    running: u64,
    output_ended: bool,
    unwritten: usize,
    /// Nothing more is expected of it.
    written_off: bool,
    mentioned: bool,
    output: Inflow,
    events: Inflow,
    commands: Outflow<Command>,
}

impl Host {
    fn is_finished(&self) -> bool {
        self.written_off || self.running == 0 && self.output_ended
    }
}

pub struct Conductor {
    outline: Arc<Outline>,
    hosts: Vec<Host>,
    unfinished: usize,
    unwritten: usize,
    /// Hosts that may have something to be sent.
    touched: Vec<u32>,
    input: Outflow<Input>,
    launched: Instant,
    /// Between TERM and KILL, as the hosts have it.
    grace: Duration,
    time_limit: Option<Instant>,
    roll_call_at: Instant,
    departures: Vec<Departure>,
    announce_at: Option<Instant>,
    /// From the first exit until `stop_at`.
    pub stragglers: Option<Duration>,
    stop_at: Option<Instant>,
    give_up_at: Option<Instant>,
    end_at: Option<Instant>,
    probe_at: Option<Instant>,
    /// After an interrupt: when to stop waiting for the reader.
    drop_output_at: Option<Instant>,
    drops_output: bool,
    failure: Option<StepFailure>,
    exit: Option<Exit>,
    /// Of the failures that the step has outlived, the one with the highest status.
    lapse: Option<StepFailure>,
    effects: Vec<Effect>,
}

impl Conductor {
    pub fn new(outline: Arc<Outline>, time_limit: Option<Duration>, now: Instant) -> Self {
        let layout = &outline.layout;
        let hosts: Vec<Host> = (0..layout.host_count())
            .map(|host| Host { running: layout.ranks(host).len() as u64, ..Host::default() })
            .collect();
        Self {
            outline,
            unfinished: hosts.len(),
            unwritten: 0,
            hosts,
            touched: Vec::new(),
            input: Outflow::default(),
            launched: now,
            grace: HostSettings::default().kill_grace,
            time_limit: time_limit.and_then(|limit| now.checked_add(limit)),
            roll_call_at: now + LAUNCH_EVERY,
            departures: Vec::new(),
            announce_at: None,
            stragglers: None,
            stop_at: None,
            give_up_at: None,
            end_at: None,
            probe_at: None,
            drop_output_at: None,
            drops_output: false,
            failure: None,
            exit: None,
            lapse: None,
            effects: vec![Effect::Launch],
        }
    }

    pub fn on_note(&mut self, from: u32, note: Note, data: Bytes, now: Instant) {
        let Some(host) = self.hosts.get_mut(from as usize) else { return };
        let was_finished = host.is_finished();
        host.last_heard = Some(now);
        self.touched.push(from);
        let mut event = None;
        match note {
            Note::Output(flow) => match host.output.accept(flow) {
                Some(Output::Data { .. }) if self.drops_output => host.output.take(),
                Some(Output::Data { rank, stream }) => {
                    host.unwritten += 1;
                    self.unwritten += 1;
                    self.effects.push(Effect::Write { host: from, rank, stream, data });
                }
                Some(Output::End) => {
                    host.output.take();
                    host.output_ended = true;
                }
                None => {}
            },
            Note::Events(flow) => event = host.events.accept(flow).inspect(|_| host.events.take()),
            Note::Commands(ack) => host.commands.on_ack(ack, now),
            Note::Input(ack) => self.input.on_ack(ack, now),
            Note::Gone(error) if !was_finished => {
                host.written_off = true;
                event = Some(Event::Failed(StepFailure::ServerGone {
                    host: self.outline.layout.host(from).clone(),
                    error,
                }));
            }
            Note::Gone(_) | Note::Fetch { .. } | Note::Fetched { .. } => {}
        }
        match event {
            Some(Event::Started(grace)) => {
                self.grace = grace.min(LONGEST_GRACE);
                // What was sent before the server was there has been lost.
                if host.commands.in_flight() > 0 {
                    host.commands.probe(now);
                }
            }
            Some(Event::Exited(departure)) => {
                host.running = host.running.saturating_sub(departure.ranks.len());
                self.stop_at = self.stop_at.or(self.stragglers.take().and_then(|time| now.checked_add(time)));
                self.note_departure(departure, now);
            }
            // The fence may have failed for want of that rank, which is then what the user should hear of.
            Some(Event::Failed(fence @ StepFailure::Fence { .. })) => {
                let cause = self.lapse.take().unwrap_or(fence);
                self.fail(cause, now)
            }
            Some(Event::Failed(failure)) => self.fail(failure, now),
            Some(Event::Lapsed(failure)) if self.failure.is_some() => self.fail(failure, now),
            Some(Event::Lapsed(failure)) => {
                let status = |failure: &StepFailure| failure.exit().map(Exit::status);
                self.lapse = [failure].into_iter().chain(self.lapse.take()).max_by_key(status);
            }
            None => {}
        }
        self.unfinished -= usize::from(!was_finished && self.hosts[from as usize].is_finished());
    }

    pub fn on_written(&mut self, host: u32) {
        if !self.drops_output {
            self.acknowledge(host);
        }
    }

    fn acknowledge(&mut self, number: u32) {
        let host = &mut self.hosts[number as usize];
        host.output.take();
        host.unwritten -= 1;
        self.unwritten -= 1;
        self.touched.push(number);
    }

    /// The hosts cannot finish until their output is taken, so from here on it is taken and not written.
    fn drop_output(&mut self) {
        self.drops_output = true;
        if let Some(StepFailure::Interrupted { signal }) = self.failure {
            self.exit.get_or_insert(Exit::Signal(signal));
        }
        for host in 0..self.hosts.len() {
            (0..self.hosts[host].unwritten).for_each(|_| self.acknowledge(host as u32));
        }
    }

    pub fn wants_input(&self) -> bool {
        self.hosts[0].last_heard.is_some() && self.input.in_flight() < INPUT_WINDOW
    }

    /// No data means the end of the input.
    pub fn on_input(&mut self, data: Bytes, now: Instant) {
        self.input.push(if data.is_empty() { Input::End } else { Input::Data }, data, now);
    }

    pub fn resize(&mut self, size: WindowSize, now: Instant) {
        self.hosts[0].commands.push(Command::Resize(size), Bytes::new(), now);
        self.touched.push(0);
    }

    /// Passes on a signal that need not end the step.
    pub fn forward(&mut self, signal: u8, now: Instant) {
        self.command_all(&Command::Signal { signal, grace: None }, now);
    }

    /// Passes on a signal that ends the step. A second one kills the ranks at once. Output that is
    /// still unwritten when they are killed is given up.
    pub fn interrupt(&mut self, signal: u8, now: Instant) {
        if self.failure.is_none() {
            self.failure = Some(StepFailure::Interrupted { signal });
            self.drop_output_at = Some(now + self.grace);
            self.stop(signal, self.grace, now);
        } else {
            self.drop_output_at = Some(now);
            self.stop(SIGKILL, Duration::ZERO, now);
        }
    }

    /// The job has ended, so only what is already on its way can still come.
    pub fn on_job_ended(&mut self, now: Instant) {
        self.end_at.get_or_insert(now + LAST_WORDS);
    }

    fn has_told_ranks_to_stop(&self) -> bool {
        self.give_up_at.is_some()
    }

    fn fail(&mut self, failure: StepFailure, now: Instant) {
        let exit = failure.exit();
        let has_died = matches!(
            failure,
            StepFailure::Rank { fault: RankFault::Exited(_) | RankFault::NotFinalized, .. }
        );
        match &self.failure {
            None => {
                let chose_to_exit = matches!(
                    failure,
                    StepFailure::Rank {
                        fault: RankFault::Exited(Exit::Code(_)) | RankFault::Aborted { .. },
                        ..
                    }
                );
                match failure {
                    // When a job runs out of time, the other hosts hear of it soonest from here.
                    StepFailure::Terminated { .. } | StepFailure::TimedOut { .. } => {
                        self.stop(SIGTERM, self.grace, now)
                    }
                    _ if chose_to_exit => self.stop_at = Some(now + LAST_WORDS),
                    _ => self.stop(SIGTERM, GRACE_AFTER_FAILURE, now),
                }
                (self.failure, self.exit) = (Some(failure), exit);
            }
            // Open MPI 5 aborts when a peer's sockets close, which is before that peer can be reaped.
            Some(StepFailure::Rank { fault: RankFault::Aborted { .. }, .. })
                if has_died && !self.has_told_ranks_to_stop() =>
            {
                (self.failure, self.exit) = (Some(failure), exit)
            }
            Some(
                StepFailure::Interrupted { .. }
                | StepFailure::Terminated { .. }
                | StepFailure::TimedOut { .. },
            ) => self.exit = self.exit.or(exit),
            Some(_) => {}
        }
    }

    fn stop(&mut self, signal: u8, grace: Duration, now: Instant) {
        self.command_all(&Command::Signal { signal, grace: Some(grace) }, now);
        self.give_up_at = self.give_up_at.into_iter().chain([now + grace + CONFIRM_WITHIN]).min();
    }

    fn note_departure(&mut self, departure: Departure, now: Instant) {
        let layout = &self.outline.layout;
        let host = |departure: &Departure| departure.ranks.first().and_then(|rank| layout.host_of(rank));
        let alike = |known: &&mut Departure| {
            (host(known), &known.calls, known.finalized)
                == (host(&departure), &departure.calls, departure.finalized)
        };
        match self.departures.iter_mut().rev().take(64).find(alike) {
            Some(known) => known.ranks = known.ranks.iter().chain(departure.ranks.iter()).collect(),
            None => self.departures.push(departure),
        }
        self.announce_at.get_or_insert(now + DEPARTURE_DELAY);
    }

    fn command_all(&mut self, command: &Command, now: Instant) {
        for (number, host) in (0..).zip(&mut self.hosts).filter(|(_, host)| !host.is_finished()) {
            host.commands.push(command.clone(), Bytes::new(), now);
            self.touched.push(number);
        }
    }

    fn write_off(&mut self, which: impl Fn(&Host) -> bool) -> Vec<HostName> {
        let hosts = self
            .hosts
            .iter_mut()
            .zip(self.outline.layout.hosts())
            .filter(|(host, _)| !host.is_finished() && which(host));
        let mut names = Vec::new();
        for (host, name) in hosts {
            host.written_off = true;
            names.push(name.clone());
        }
        self.unfinished -= names.len();
        names
    }

    pub fn tick(&mut self, now: Instant) {
        let due = |timer: &mut Option<Instant>| timer.take_if(|at| *at <= now).is_some();
        if due(&mut self.announce_at) {
            let departures = std::mem::take(&mut self.departures).into();
            self.command_all(&Command::Departed(departures), now);
        }
        if due(&mut self.drop_output_at) {
            match self.unwritten {
                0 => self.drop_output_at = Some(now + LAST_WORDS),
                _ => self.drop_output(),
            }
        }
        // The limit is on the ranks, and not on whoever reads their output.
        if let Some(at) = self.time_limit.take_if(|at| *at <= now)
            && self.hosts.iter().any(|host| host.running > 0)
        {
            self.fail(StepFailure::TimedOut { limit: at - self.launched }, now);
        }
        if due(&mut self.stop_at) {
            self.stop(SIGTERM, GRACE_AFTER_FAILURE, now);
        }
        if due(&mut self.give_up_at) {
            // A host whose output is only waiting for the reader is not the one that is slow.
            let silent = self.write_off(|host| {
                host.running > 0
                    || host.output.is_drained() && host.last_heard.is_none_or(|at| at + CONFIRM_WITHIN <= now)
            });
            self.effects.extend((!silent.is_empty()).then_some(Effect::Unanswered(silent)));
            self.give_up_at = Some(now + CONFIRM_WITHIN);
        }
        if due(&mut self.end_at) {
            self.write_off(|_| true);
        }
        if due(&mut self.probe_at) {
            self.hosts.iter_mut().for_each(|host| host.commands.tick(now));
            self.touched.extend(0..self.hosts.len() as u32);
        }
        self.input.tick(now);
        if self.roll_call_at <= now {
            self.call_roll(now);
        }
    }

    /// A repeated launch starts a missing server, and draws a farewell for one that has died unseen.
    fn call_roll(&mut self, now: Instant) {
        let (mut overdue, mut to_mention) = (false, Vec::new());
        for (host, name) in
            self.hosts.iter_mut().zip(self.outline.layout.hosts()).filter(|(host, _)| !host.is_finished())
        {
            let expected_by = host.last_heard.map_or(self.launched, |heard| heard + 2 * KEEP_ALIVE);
            overdue |= expected_by <= now;
            let long_overdue = expected_by + MENTION_AFTER <= now;
            if !std::mem::replace(&mut host.mentioned, long_overdue) && long_overdue {
                to_mention.push(name.clone());
            }
        }
        self.effects.extend((overdue && self.failure.is_none()).then_some(Effect::Launch));
        self.effects.extend((!to_mention.is_empty()).then_some(Effect::Unanswered(to_mention)));
        self.roll_call_at = now
            + if overdue { LAUNCH_EVERY.max((now - self.launched) / 8).min(KEEP_ALIVE) } else { KEEP_ALIVE };
        if self.launched + START_WITHIN <= now {
            let hosts = self.write_off(|host| host.last_heard.is_none());
            if !hosts.is_empty() {
                self.fail(StepFailure::NoAnswer { hosts, after: START_WITHIN }, now);
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        [
            Some(self.roll_call_at),
            self.time_limit,
            self.announce_at,
            self.stop_at,
            self.give_up_at,
            self.end_at,
            self.probe_at,
            self.drop_output_at,
            self.input.deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        for number in self.touched.drain(..) {
            let host = &mut self.hosts[number as usize];
            let acks =
                host.output.ack().map(Note::Output).into_iter().chain(host.events.ack().map(Note::Events));
            self.effects.extend(acks.map(|ack| Effect::Send(number, ack, Bytes::new())));
            self.effects.extend(
                host.commands.drain().map(|(flow, data)| Effect::Send(number, Note::Commands(flow), data)),
            );
            self.probe_at = self
                .probe_at
                .into_iter()
                .chain(host.commands.deadline().filter(|_| !host.is_finished()))
                .min();
        }
        self.effects.extend(self.input.drain().map(|(flow, data)| Effect::Send(0, Note::Input(flow), data)));
        std::mem::take(&mut self.effects)
    }

    /// Known once every rank is gone and all their output is written, or given up.
    pub fn outcome(&self) -> Option<Outcome> {
        self.outcome_on_hosts().filter(|_| self.unwritten == 0)
    }

    /// Known once every rank is gone and all their output has arrived here.
    pub fn outcome_on_hosts(&self) -> Option<Outcome> {
        if self.unfinished > 0 {
            return None;
        }
        let all_heard = self.hosts.iter().all(|host| !host.written_off);
        let exit = self.exit.or(self.lapse.as_ref().and_then(StepFailure::exit));
        Some(match self.failure.as_ref().or(self.lapse.as_ref()) {
            None | Some(StepFailure::Interrupted { .. }) if all_heard && exit.is_none() => {
                Outcome { exit: Some(Exit::SUCCESS), cause: None }
            }
            failure => Outcome { exit, cause: failure.cloned().map(Cause::Step) },
        })
    }
}
