//! Which parties of which steps are on this host, which have left, and what waits for those to come.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_messages::peer::SessionId;
use fairing_messages::step::{Outline, Party};
use fairing_messages::{HostName, StepId};

use crate::endpoint::matching::{Filter, Label, Unexpected};

/// After an agent starts, its clients have this long to attach again.
const REATTACH_WITHIN: Duration = Duration::from_secs(60);
/// As long as a step's start-up may take.
const KEEP_UNEXPECTED: Duration = Duration::from_secs(300);
const MAX_UNEXPECTED: usize = 1 << 20;
const REMEMBER_DEPARTED: usize = 1 << 14;

type Seat = (StepId, bool);

fn seat(step: StepId, party: Party) -> Seat {
    (step, party == Party::Conductor)
}

pub(super) struct Attendee {
    pub outline: Arc<Outline>,
    pub party: Party,
    /// A step server has none between its launch and its first message.
    pub session: Option<SessionId>,
}

/// `F` is a fence frame.
pub(super) struct Presence<F> {
    me: HostName,
    started: Instant,
    present: HashMap<Seat, Attendee>,
    sessions: HashMap<SessionId, (StepId, Party)>,
    departed: HashSet<Seat>,
    departures: VecDeque<Seat>,
    /// Tagged with their step, and each with its deadline.
    unexpected: Unexpected<(Instant, F)>,
    arrivals: u64,
}

impl<F> Presence<F> {
    pub fn new(me: HostName, now: Instant) -> Self {
        Self {
            me,
            started: now,
            present: HashMap::new(),
            sessions: HashMap::new(),
            departed: HashSet::new(),
            departures: VecDeque::new(),
            unexpected: Unexpected::default(),
            arrivals: 0,
        }
    }

    pub fn expect_server(&mut self, outline: Arc<Outline>, host: u32) {
        let party = Party::Server(host);
        self.present.entry(seat(outline.id, party)).or_insert(Attendee { outline, party, session: None });
    }

    /// Refuses a party that belongs elsewhere, is here already, or has been declared gone.
    pub fn attach(&mut self, session: SessionId, outline: Arc<Outline>, party: Party) -> bool {
        let home = match party {
            Party::Conductor => Some(&outline.origin),
            Party::Server(host) => outline.layout.hosts().nth(host as usize),
        };
        let taken =
            self.session(outline.id, party).is_some() || self.departed.contains(&seat(outline.id, party));
        let welcome = home == Some(&self.me) && !taken && !self.sessions.contains_key(&session);
        if welcome {
            self.sessions.insert(session, (outline.id, party));
            self.present.insert(seat(outline.id, party), Attendee { outline, party, session: Some(session) });
        }
        welcome
    }

    pub fn session(&self, step: StepId, party: Party) -> Option<SessionId> {
        self.present.get(&seat(step, party))?.session
    }

    pub fn role(&self, session: SessionId) -> Option<(StepId, Party)> {
        self.sessions.get(&session).copied()
    }

    pub fn servers(&self) -> impl Iterator<Item = &Arc<Outline>> {
        self.present
            .values()
            .filter(|attendee| attendee.party != Party::Conductor)
            .map(|attendee| &attendee.outline)
    }

    /// Which server `party` names makes no difference: a host has one for each step.
    pub fn depart(&mut self, step: StepId, party: Party) -> Option<Attendee> {
        if self.departed.insert(seat(step, party)) {
            self.departures.push_back(seat(step, party));
        }
        if self.departures.len() > REMEMBER_DEPARTED {
            self.departures.pop_front().map(|oldest| self.departed.remove(&oldest));
        }
        if party != Party::Conductor {
            self.take_unexpected(step);
        }
        let attendee = self.present.remove(&seat(step, party))?;
        attendee.session.map(|session| self.sessions.remove(&session));
        Some(attendee)
    }

    /// Whether a conductor that is not attached never will be.
    pub fn conductor_is_gone(&self, step: StepId, now: Instant) -> bool {
        self.departed.contains(&seat(step, Party::Conductor)) || now > self.started + REATTACH_WITHIN
    }

    /// Keeps a frame for a step that has not started here. Says whether it was kept.
    pub fn keep_unexpected(&mut self, step: StepId, frame: F, now: Instant) -> bool {
        let keep =
            !self.departed.contains(&seat(step, Party::Server(0))) && self.unexpected.len() < MAX_UNEXPECTED;
        if keep {
            self.arrivals += 1;
            self.unexpected.push(
                self.arrivals,
                Label { source: 0, tag: step.0 },
                (now + KEEP_UNEXPECTED, frame),
            );
        }
        keep
    }

    pub fn take_unexpected(&mut self, step: StepId) -> Vec<F> {
        std::iter::from_fn(|| self.unexpected.take(Filter::tag(step.0)))
            .map(|(_, _, (_, frame))| frame)
            .collect()
    }

    pub fn unexpected_count(&self) -> usize {
        self.unexpected.len()
    }

    /// A step that has lost frames could only hang, so it is no longer welcome. Returns those expected.
    pub fn expire(&mut self, now: Instant) -> Vec<Attendee> {
        let mut expected = Vec::new();
        while let Some(&(label, _)) = self.unexpected.oldest().filter(|(_, (until, _))| *until <= now) {
            expected.extend(self.depart(StepId(label.tag), Party::Server(0)));
        }
        expected
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.unexpected.oldest().map(|(_, (until, _))| *until)
    }
}
