//! One step's fences on one host: which context a frame is for, and when to give up.

mod collective;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_messages::fence::{FenceError, FromSupervisor, Group, PeerSignal, StepView, Tally, ToSupervisor};
use fairing_messages::step::Outline;

use self::collective::Collective;
use super::context::{Context, Input, Output};
use super::shape::Dropped;
use crate::pool::NoBuffer;

const MAX_COLLECTIVES: usize = 65_536;

/// Names a context. It is never reused, so a late event cannot count towards a newer context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextId {
    collective: usize,
    serial: u64,
}

/// Hosts are positions in the step's layout.
#[derive(Debug)]
pub enum Event {
    Local(Group, ToSupervisor, Result<Bytes, NoBuffer>),
    Peer(u32, Group, PeerSignal, Result<Bytes, NoBuffer>),
    Context(ContextId, Output),
    ContextDied(ContextId),
    LinkUp(u32),
    LinkLost(u32),
    Tick,
}

#[derive(Debug)]
pub enum Effect {
    Start(ContextId, Box<Context>),
    Feed(ContextId, Input),
    /// End the context. If it was reset, its state is worth a line in the log.
    Stop {
        context: ContextId,
        reset: bool,
    },
    /// Tell `context` when the send has completed.
    Send {
        host: u32,
        group: Group,
        signal: PeerSignal,
        payload: Vec<Bytes>,
        context: Option<ContextId>,
    },
    /// Open the link to this host ahead of its first frame.
    Prepare(u32),
    Local(Group, FromSupervisor, Vec<Bytes>),
    Dropped(Dropped),
    Completed {
        algorithm: &'static str,
        took: Duration,
    },
    Failed(u32, FenceError),
}

pub struct Supervisor {
    outline: Arc<Outline>,
    me: u32,
    collectives: Vec<Collective>,
    by_group: BTreeMap<Group, usize>,
    pub effects: Vec<Effect>,
}

impl Supervisor {
    /// `tallies` come from a step server that an earlier supervisor has served.
    pub fn new(outline: Arc<Outline>, me: u32, tallies: Vec<(Group, Tally)>) -> Self {
        let mut supervisor =
            Self { outline, me, collectives: Vec::new(), by_group: BTreeMap::new(), effects: Vec::new() };
        for (group, tally) in tallies {
            if let Some(at) = supervisor.find(group) {
                supervisor.collectives[at].resume(tally, &mut supervisor.effects);
            }
        }
        supervisor
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Local(group, call, payload) => {
                if let Some(at) = self.find(group) {
                    self.collectives[at].on_local(call, payload, now, &mut self.effects);
                }
            }
            Event::Peer(host, group, signal, payload) => match self.find(group) {
                Some(at) => self.collectives[at].on_peer(host, signal, payload, now, &mut self.effects),
                None => self.effects.push(Effect::Dropped(Dropped::WrongSender)),
            },
            Event::Context(id, output) => {
                self.collectives[id.collective].on_output(id, output, now, &mut self.effects)
            }
            Event::ContextDied(id) => self.collectives[id.collective].on_death(id, &mut self.effects),
            Event::LinkUp(host) => self.collectives.iter_mut().for_each(|each| each.on_link_up(host)),
            Event::LinkLost(host) => {
                self.collectives.iter_mut().for_each(|each| each.on_link_lost(host, &mut self.effects))
            }
            Event::Tick => self.collectives.iter_mut().for_each(|each| each.tick(now, &mut self.effects)),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.collectives.iter().filter_map(Collective::deadline).min()
    }

    pub fn view(&self, now: Instant) -> StepView {
        StepView {
            label: self.outline.id.label(),
            ranks: self.outline.layout.ranks(self.me).into(),
            collectives: self.collectives.iter().map(|collective| collective.view(now)).collect(),
        }
    }

    /// The collective of `group`, made on first use. There is none if this host has no part in it.
    fn find(&mut self, group: Group) -> Option<usize> {
        if let Some(&at) = self.by_group.get(&group) {
            return Some(at);
        }
        let at = self.collectives.len();
        if at == MAX_COLLECTIVES {
            let error = FenceError::TooManyCollectives { limit: MAX_COLLECTIVES as u32 };
            self.effects.push(Effect::Local(group, FromSupervisor::Fatal(0, error), Vec::new()));
            return None;
        }
        self.collectives.push(Collective::new(at, self.outline.clone(), self.me, group.clone())?);
        self.by_group.insert(group, at);
        Some(at)
    }
}
