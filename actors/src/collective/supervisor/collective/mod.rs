//! The supervisor's state for one set of participants.

mod timeouts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fairing_messages::fence::{
    FenceError, Frame, FromSupervisor, Group, PeerSignal, Reset, Tally, ToSupervisor, Wait,
};
use fairing_messages::step::Outline;
use fairing_messages::{HostName, IndexSet};

use super::{ContextId, Effect};
use crate::collective::context::{Context, Input, Output};
use crate::collective::holdup::members;
use crate::collective::shape::{Dropped, Shape, fits};
use crate::collective::tally::Settling;
use crate::collective::vigil::{Inquiry, Vigil};
use crate::pool::NoBuffer;

/// A delivered context whose sends have not completed by then is reset.
const FINALIZE_WITHIN: Duration = Duration::from_secs(300);

type Effects = Vec<Effect>;
type Payload = Result<Bytes, NoBuffer>;

struct Slot {
    sequence: u32,
    /// Set once it has delivered.
    finalize_by: Option<Instant>,
    /// Resends that it has yet to answer. It may have said that it is finished before they reached it.
    resends: usize,
}

pub(super) struct Collective {
    index: usize,
    outline: Arc<Outline>,
    group: Group,
    /// The host of each peer.
    hosts: Vec<u32>,
    local_ranks: IndexSet,
    shape: Shape,
    tally: Tally,
    contexts: BTreeMap<ContextId, Slot>,
    contexts_made: u64,
    vigil: Option<Vigil>,
    inquiries: BTreeMap<u32, Inquiry>,
    /// Neighbours whose link is down.
    cut_off: BTreeSet<u32>,
}

impl Collective {
    pub fn new(index: usize, outline: Arc<Outline>, host: u32, group: Group) -> Option<Self> {
        let layout = &outline.layout;
        layout.host_of(group.ranks.last()?)?;
        let has_members = |&host: &u32| layout.ranks(host).any(|rank| group.ranks.contains(rank));
        let hosts: Vec<u32> = (0..layout.host_count()).filter(has_members).collect();
        let me = hosts.binary_search(&host).ok()? as u32;
        Some(Self {
            index,
            local_ranks: members(&group, layout.ranks(host)),
            shape: Shape::new(me, hosts.len() as u32, outline.fence),
            outline,
            group,
            hosts,
            tally: Tally::default(),
            contexts: BTreeMap::new(),
            contexts_made: 0,
            vigil: None,
            inquiries: BTreeMap::new(),
            cut_off: BTreeSet::new(),
        })
    }

    /// Whatever the last supervisor had not sent is lost, so send it all again.
    pub fn resume(&mut self, tally: Tally, out: &mut Effects) {
        self.tally = tally;
        self.announce_reset(self.shape.neighbours(), out);
        self.tell_local(FromSupervisor::Recall(None), out);
    }

    pub fn on_local(&mut self, call: ToSupervisor, payload: Payload, now: Instant, out: &mut Effects) {
        match call {
            ToSupervisor::Wait(wait) => self.wait(wait, payload, now, out),
            ToSupervisor::Withdraw => self.vigil = None,
            ToSupervisor::GiveUp(sequence, error) => self.fail(sequence, error, out),
            ToSupervisor::Replay { sequence, sizes, to } => match payload {
                Ok(result) if fits(&sizes, self.hosts.len(), result.len()) => {
                    let context = Context::recalled(self.shape.clone(), &sizes, &result);
                    let peers: Vec<u32> = to.map_or_else(
                        || self.shape.neighbours(),
                        |host| self.peer(host).into_iter().collect(),
                    );
                    let slot =
                        Slot { sequence, finalize_by: Some(now + FINALIZE_WITHIN), resends: peers.len() };
                    if slot.resends > 0 {
                        let id = self.start(context, slot, out);
                        out.extend(peers.into_iter().map(|peer| Effect::Feed(id, Input::Resend(peer))));
                    }
                }
                // A neighbour that still needs this result would otherwise wait for ever.
                _ => self.reset(Reset { first: sequence, last: sequence, error: self.no_buffer() }, out),
            },
        }
    }

    fn wait(&mut self, wait: Wait, payload: Payload, now: Instant, out: &mut Effects) {
        let (sequence, complete) = (wait.sequence, wait.missing.is_empty());
        if sequence != self.tally.next {
            return;
        }
        if self.vigil.replace(Vigil::new(wait, now)).is_none() && sequence == 0 {
            out.extend(
                self.shape.neighbours().into_iter().map(|peer| Effect::Prepare(self.hosts[peer as usize])),
            );
        }
        match payload {
            Ok(data) if complete => self.feed(sequence, Input::Local(data), out),
            Ok(_) => {}
            Err(NoBuffer) => self.fail(sequence, self.no_buffer(), out),
        }
    }

    pub fn on_peer(
        &mut self,
        host: u32,
        signal: PeerSignal,
        payload: Payload,
        now: Instant,
        out: &mut Effects,
    ) {
        let Some(peer) = self.peer(host) else { return out.push(Effect::Dropped(Dropped::WrongSender)) };
        match signal {
            PeerSignal::Frame { sequence, frame, follows } => {
                self.on_frame(peer, sequence, frame, follows, payload, out)
            }
            PeerSignal::Reset(reset) => self.reset(reset, out),
            PeerSignal::Overdue(sequence, patience) => self.on_appeal(peer, sequence, patience, now, out),
            PeerSignal::Ask(sequence) => {
                self.send(peer, PeerSignal::Tell(sequence, self.attendance(sequence, now)), out)
            }
            PeerSignal::Tell(sequence, attendance) => {
                if let Some(inquiry) = self.inquiries.get_mut(&sequence) {
                    inquiry.answers.insert(peer, attendance);
                    if inquiry.answers.len() == self.hosts.len() {
                        self.conclude(sequence, out);
                    }
                }
            }
            PeerSignal::Extend(sequence, by) => {
                self.vigil
                    .iter_mut()
                    .filter(|vigil| vigil.sequence == sequence)
                    .for_each(|vigil| vigil.extend(by, now));
            }
        }
    }

    fn on_frame(
        &mut self,
        peer: u32,
        sequence: u32,
        frame: Frame,
        follows: Option<Box<Reset>>,
        payload: Payload,
        out: &mut Effects,
    ) {
        let size =
            payload.as_ref().map_or_else(|_| frame.sizes.iter().map(|&size| size as usize).sum(), Bytes::len);
        let peers = match self.shape.check(peer, &frame, size) {
            Ok(peers) => peers,
            Err(reason) => return out.push(Effect::Dropped(reason)),
        };
        follows.into_iter().for_each(|reset| self.reset(*reset, out));
        if self.tally.is_settled(sequence) {
            return out.push(Effect::Dropped(Dropped::Stale));
        }
        if sequence > self.tally.horizon() {
            let (sender, expected) = (self.name(peer).clone(), self.tally.next);
            let error = FenceError::OutOfSequence { sender, got: sequence, expected };
            return self.tell_local(FromSupervisor::Fatal(expected, error), out);
        }
        match payload {
            Ok(payload) => self.feed(sequence, Input::Frame { peers, sizes: frame.sizes, payload }, out),
            Err(NoBuffer) => self.fail(sequence, self.no_buffer(), out),
        }
    }

    pub fn on_output(&mut self, id: ContextId, output: Output, now: Instant, out: &mut Effects) {
        let Some(slot) = self.contexts.get_mut(&id) else { return };
        let sequence = slot.sequence;
        match output {
            Output::Send { to, frame, payload } => {
                let follows =
                    self.tally.reset.as_ref().filter(|reset| reset.last.checked_add(1) == Some(sequence));
                let signal = PeerSignal::Frame { sequence, frame, follows: follows.cloned().map(Box::new) };
                let (host, group) = (self.hosts[to as usize], self.group.clone());
                out.push(Effect::Send { host, group, signal, payload, context: Some(id) });
            }
            Output::Deliver(parts) => {
                slot.finalize_by = Some(now + FINALIZE_WITHIN);
                self.tally.deliver();
                let took = self.vigil.take().map_or(Duration::ZERO, |vigil| now - vigil.since);
                let sizes = parts.iter().map(|part| part.len() as u32).collect();
                out.push(Effect::Local(
                    self.group.clone(),
                    FromSupervisor::Delivered { sequence, sizes },
                    parts,
                ));
                out.push(Effect::Completed { algorithm: self.shape.algorithm(), took });
            }
            Output::Dropped(reason) => out.push(Effect::Dropped(reason)),
            Output::TooLarge => self.fail(sequence, FenceError::TooLarge, out),
            Output::Resent => slot.resends -= 1,
            Output::Finished if slot.resends > 0 => {}
            Output::Finished => {
                self.contexts.remove(&id);
                out.push(Effect::Stop { context: id, reset: false });
            }
        }
    }

    /// Its frames may not have gone out, so the peers must hear of it even if it had delivered.
    pub fn on_death(&mut self, id: ContextId, out: &mut Effects) {
        if let Some(Slot { sequence, .. }) = self.contexts.remove(&id) {
            let error = FenceError::Panicked { host: self.name(self.shape.me).clone() };
            self.reset(Reset { first: sequence, last: sequence, error }, out);
        }
    }

    pub fn on_link_up(&mut self, host: u32) {
        self.cut_off.remove(&host);
    }

    pub fn on_link_lost(&mut self, host: u32, out: &mut Effects) {
        let Some(peer) = self.peer(host).filter(|peer| self.shape.neighbours().contains(peer)) else {
            return;
        };
        self.cut_off.insert(host);
        self.announce_reset([peer], out);
        self.tell_local(FromSupervisor::Recall(Some(host)), out);
        for (&id, slot) in self.contexts.iter_mut().filter(|(_, slot)| slot.finalize_by.is_none()) {
            slot.resends += 1;
            out.push(Effect::Feed(id, Input::Resend(peer)));
        }
    }

    fn fail(&mut self, sequence: u32, error: FenceError, out: &mut Effects) {
        if !self.tally.is_settled(sequence) {
            self.reset(Reset { first: sequence, last: sequence, error }, out);
        }
    }

    /// Applies a reset from any source, and passes it on if it is news.
    fn reset(&mut self, reset: Reset, out: &mut Effects) {
        let failed = Effect::Failed(reset.last, reset.error.clone());
        if !self.tally.absorb(reset) {
            return;
        }
        out.push(failed);
        let tally = self.tally.clone();
        self.stop_where(|slot| slot.finalize_by.is_none() && tally.is_settled(slot.sequence), out);
        self.vigil.take_if(|vigil| tally.is_settled(vigil.sequence));
        self.announce_reset(self.shape.neighbours(), out);
        tally.reset.into_iter().for_each(|reset| self.tell_local(FromSupervisor::Reset(reset), out));
    }

    fn announce_reset(&self, peers: impl IntoIterator<Item = u32>, out: &mut Effects) {
        if let Some(reset) = &self.tally.reset {
            peers.into_iter().for_each(|peer| self.send(peer, PeerSignal::Reset(reset.clone()), out));
        }
    }

    fn feed(&mut self, sequence: u32, input: Input, out: &mut Effects) {
        let live =
            self.contexts.iter().find(|(_, slot)| slot.sequence == sequence && slot.finalize_by.is_none());
        let id = match live {
            Some((&id, _)) => id,
            None => self.start(
                Context::new(self.shape.clone()),
                Slot { sequence, finalize_by: None, resends: 0 },
                out,
            ),
        };
        out.push(Effect::Feed(id, input));
    }

    fn start(&mut self, context: Context, slot: Slot, out: &mut Effects) -> ContextId {
        self.contexts_made += 1;
        let id = ContextId { collective: self.index, serial: self.contexts_made };
        self.contexts.insert(id, slot);
        out.push(Effect::Start(id, Box::new(context)));
        id
    }

    fn stop_where(&mut self, mut doomed: impl FnMut(&Slot) -> bool, out: &mut Effects) {
        let stopped = self.contexts.extract_if(.., |_, slot| doomed(slot));
        out.extend(stopped.map(|(context, _)| Effect::Stop { context, reset: true }));
    }

    fn send(&self, peer: u32, signal: PeerSignal, out: &mut Effects) {
        let (host, group) = (self.hosts[peer as usize], self.group.clone());
        out.push(Effect::Send { host, group, signal, payload: Vec::new(), context: None });
    }

    fn tell_local(&self, message: FromSupervisor, out: &mut Effects) {
        out.push(Effect::Local(self.group.clone(), message, Vec::new()));
    }

    fn peer(&self, host: u32) -> Option<u32> {
        self.hosts.binary_search(&host).ok().map(|peer| peer as u32)
    }

    fn name(&self, peer: u32) -> &HostName {
        self.outline.layout.host(self.hosts[peer as usize])
    }

    fn no_buffer(&self) -> FenceError {
        FenceError::NoBuffer { host: self.name(self.shape.me).clone() }
    }
}
