//! One life of an agent: the relay's unexpected queue, the supervisor's actor and the contexts' actors.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use fairing_actors::collective::context::{Input, Output};
use fairing_actors::collective::supervisor::{self, ContextId, Effect};
use fairing_actors::collective::{Context, Dropped, Supervisor};
use fairing_messages::IndexSet;
use fairing_messages::fence::{Group, PeerSignal, Tally, ToSupervisor, Wait};

use super::agenda::{Fifo, Hop};
use super::network::Parcel;
use super::world::{Event, Surroundings};
use super::{Sabotage, Violation};

pub enum Message {
    Attach(Vec<(Group, Tally)>),
    Supervisor(supervisor::Event),
    Alarm,
    Feed(ContextId, Input),
    Stop(ContextId),
    Outputs(ContextId, Vec<Output>),
}

/// An agent, as distinct from those that had its host before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub host: u32,
    pub life: u32,
}

struct ContextActor {
    context: Box<Context>,
    /// The members and sequence of its fence.
    fence: Option<(IndexSet, u32)>,
    inbox: Fifo,
    outbox: Fifo,
}

pub struct Agent {
    pub address: Address,
    supervisor: Option<Supervisor>,
    unexpected: Vec<supervisor::Event>,
    contexts: BTreeMap<ContextId, ContextActor>,
    to_lobby: Fifo,
    alarm: Option<Instant>,
}

impl Agent {
    pub fn new(address: Address) -> Self {
        let (unexpected, contexts) = (Vec::new(), BTreeMap::new());
        Self { address, supervisor: None, unexpected, contexts, to_lobby: Fifo::default(), alarm: None }
    }

    pub fn contexts_alive(&self) -> usize {
        self.contexts.len()
    }

    pub fn handle(&mut self, message: Message, around: &mut Surroundings) -> Result<(), Violation> {
        match message {
            Message::Attach(tallies) => {
                self.supervisor = Some(Supervisor::new(around.outline.clone(), self.address.host, tallies));
                self.apply(None, around)?;
                let mut unexpected = std::mem::take(&mut self.unexpected).into_iter();
                return unexpected.try_for_each(|event| self.apply(Some(event), around));
            }
            Message::Supervisor(event @ supervisor::Event::Peer(..)) if self.supervisor.is_none() => {
                self.unexpected.extend((!around.breaks(Sabotage::DiscardUnexpected)).then_some(event))
            }
            Message::Supervisor(event) => self.apply(Some(event), around)?,
            Message::Alarm => {
                self.alarm.take_if(|at| *at <= around.agenda.instant());
                self.apply(Some(supervisor::Event::Tick), around)?;
            }
            Message::Outputs(id, outputs) => {
                for output in outputs {
                    self.apply(Some(supervisor::Event::Context(id, output)), around)?;
                }
            }
            Message::Feed(id, input) => {
                let Some(actor) = self.contexts.get_mut(&id) else { return Ok(()) };
                let mut outputs = Vec::new();
                actor.context.handle(input, &mut outputs);
                if !outputs.is_empty() {
                    let report = Event::Agent(self.address, Message::Outputs(id, outputs));
                    around.agenda.through(&mut actor.outbox, Hop::Mailbox, report);
                }
            }
            Message::Stop(id) => _ = self.contexts.remove(&id),
        }
        Ok(())
    }

    pub fn kill_a_context(&mut self, around: &mut Surroundings) {
        let Some(&id) = around.agenda.rng.choice(self.contexts.keys()) else { return };
        let Some(mut actor) = self.contexts.remove(&id) else { return };
        if let Some((ranks, sequence)) = &actor.fence {
            around.referee.on_panic(ranks, *sequence, around.agenda.now);
        }
        let death = Event::Agent(self.address, Message::Supervisor(supervisor::Event::ContextDied(id)));
        around.agenda.through(&mut actor.outbox, Hop::Mailbox, death);
    }

    fn apply(
        &mut self,
        event: Option<supervisor::Event>,
        around: &mut Surroundings,
    ) -> Result<(), Violation> {
        let Some(supervisor) = &mut self.supervisor else { return Ok(()) };
        let (now, mut fence) = (around.agenda.instant(), event.as_ref().and_then(fence_of));
        event.into_iter().for_each(|event| supervisor.handle(event, now));
        if let Some(deadline) = supervisor.deadline().filter(|&at| self.alarm.is_none_or(|set| at < set)) {
            self.alarm = Some(deadline);
            around.agenda.after(deadline - now, Event::Agent(self.address, Message::Alarm));
        }
        let effects = std::mem::take(&mut supervisor.effects);
        effects.into_iter().try_for_each(|effect| self.perform(effect, &mut fence, around))
    }

    fn perform(
        &mut self,
        effect: Effect,
        fence: &mut Option<(IndexSet, u32)>,
        around: &mut Surroundings,
    ) -> Result<(), Violation> {
        let from = self.address.host;
        match effect {
            Effect::Feed(_, Input::Resend(_)) if around.breaks(Sabotage::SwallowResends) => {}
            Effect::Send { signal: PeerSignal::Reset(_), .. } if around.breaks(Sabotage::SwallowResets) => {}
            Effect::Stop { .. } if around.breaks(Sabotage::SwallowStops) => {}
            Effect::Start(id, context) => {
                let (inbox, outbox) = Default::default();
                self.contexts.insert(id, ContextActor { context, fence: fence.take(), inbox, outbox });
            }
            Effect::Feed(id, input) => self.tell(id, Message::Feed(id, input), around),
            Effect::Stop { context, .. } => self.tell(context, Message::Stop(context), around),
            Effect::Send { host, group, signal, payload, context } => {
                self.send(Parcel { from, to: host, group, signal, payload, context }, around)
            }
            Effect::Prepare(host) => around.network.prepare(from, host, &mut around.agenda),
            Effect::Local(group, message, mut parts) => {
                if around.breaks(Sabotage::ReverseResults) {
                    parts.reverse();
                }
                // The lobby is in another process, so it gets a copy.
                let event = Event::Lobby(self.address, group, message, Bytes::from(parts.concat()));
                around.agenda.through(&mut self.to_lobby, Hop::Socket, event);
            }
            Effect::Dropped(Dropped::Duplicate | Dropped::Stale) => around.referee.counts.dropped += 1,
            Effect::Dropped(reason) => return Err(Violation::Rejected(reason)),
            Effect::Completed { .. } | Effect::Failed(..) => {}
        }
        Ok(())
    }

    fn tell(&mut self, id: ContextId, message: Message, around: &mut Surroundings) {
        if let Some(actor) = self.contexts.get_mut(&id) {
            around.agenda.through(&mut actor.inbox, Hop::Mailbox, Event::Agent(self.address, message));
        }
    }

    fn send(&self, parcel: Parcel, around: &mut Surroundings) {
        let Surroundings { scenario, agenda, network, referee, .. } = around;
        let context = parcel.context;
        referee.counts.frames += u64::from(context.is_some());
        referee.counts.bytes += parcel.payload.iter().map(|part| part.len() as u64).sum::<u64>();
        if scenario.jitter && agenda.rng.u32(..16) == 0 {
            network.send(Parcel { context: None, ..parcel.clone() }, agenda);
        }
        // A send completes once it is written, whether or not it ever arrives.
        if network.send(parcel, agenda)
            && let Some(id) = context
        {
            agenda.across(Hop::Mailbox, Event::Agent(self.address, Message::Feed(id, Input::Sent)));
        }
    }
}

/// The fence for which `event` could start a context.
fn fence_of(event: &supervisor::Event) -> Option<(IndexSet, u32)> {
    use supervisor::Event::{Local, Peer};
    match event {
        Peer(_, group, PeerSignal::Frame { sequence, .. }, _)
        | Local(
            group,
            ToSupervisor::Wait(Wait { sequence, .. }) | ToSupervisor::Replay { sequence, .. },
            _,
        ) => Some((group.ranks.clone(), *sequence)),
        _ => None,
    }
}
