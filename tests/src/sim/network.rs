//! The links between agents. A message arrives in order, or its sender hears that the link was lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use fairing_actors::collective::supervisor::ContextId;
use fairing_messages::fence::{Group, PeerSignal};

use super::agenda::{Agenda, Fifo, Hop};
use super::world::Event;

/// The pause before a failed call is reported doubles up to this.
const MAX_BACKOFF: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Parcel {
    pub from: u32,
    pub to: u32,
    pub group: Group,
    pub signal: PeerSignal,
    pub payload: Vec<Bytes>,
    /// Waits for the send to complete.
    pub context: Option<ContextId>,
}

/// One host's end of a link.
#[derive(Default)]
struct End {
    connection: Option<u64>,
    path: Fifo,
    /// While the host has yet to learn that the link is down, all that it sends is stuck here.
    stuck: Option<Vec<Parcel>>,
    backoff: Duration,
}

#[derive(Default)]
pub struct Network {
    /// By host and peer.
    ends: BTreeMap<(u32, u32), End>,
    connections_made: u64,
    /// When each cut heals.
    cuts: BTreeMap<(u32, u32), Duration>,
    down: BTreeSet<u32>,
}

impl Network {
    /// Says whether the parcel has left. If not, [`Network::notice`] hands it back.
    pub fn send(&mut self, parcel: Parcel, agenda: &mut Agenda<Event>) -> bool {
        let (from, to) = (parcel.from, parcel.to);
        let end = self.connect(from, to, agenda);
        if let Some(stuck) = &mut end.stuck {
            stuck.push(parcel);
            return false;
        }
        let hop = if from == to { Hop::Mailbox } else { Hop::Network };
        agenda.through(&mut end.path, hop, Event::Arrival(end.connection, parcel));
        true
    }

    pub fn prepare(&mut self, from: u32, to: u32, agenda: &mut Agenda<Event>) {
        self.connect(from, to, agenda);
    }

    /// Whether the connection that a parcel left on has lasted until now.
    pub fn carries(&self, connection: Option<u64>, parcel: &Parcel) -> bool {
        self.ends[&(parcel.from, parcel.to)].connection == connection
    }

    /// `host` finds its link to `peer` down, unless it has done so already. Returns what never left.
    pub fn notice(&mut self, host: u32, peer: u32) -> Option<Vec<Parcel>> {
        self.ends.get_mut(&(host, peer))?.stuck.take()
    }

    pub fn cut(&mut self, [a, b]: [u32; 2], lasts: Duration, agenda: &mut Agenda<Event>) {
        for (host, peer) in [(a, b), (b, a)] {
            let heals = self.cuts.entry((host, peer)).or_default();
            *heals = (agenda.now + lasts).max(*heals);
            self.sever(host, peer, agenda);
        }
    }

    pub fn take_down(&mut self, host: u32, agenda: &mut Agenda<Event>) {
        self.down.insert(host);
        let peers: Vec<u32> = self.ends.range((host, 0)..(host + 1, 0)).map(|(&(_, peer), _)| peer).collect();
        for peer in peers {
            self.sever(peer, host, agenda);
            self.ends.insert((host, peer), End::default());
        }
    }

    pub fn bring_up(&mut self, host: u32) {
        self.down.remove(&host);
    }

    fn sever(&mut self, host: u32, peer: u32, agenda: &mut Agenda<Event>) {
        if let Some(end) = self.ends.get_mut(&(host, peer))
            && end.connection.take().is_some()
        {
            end.stuck = Some(Vec::new());
            agenda.across(Hop::Network, Event::Notice { host, peer });
        }
    }

    /// The sender's end, which on return is either connected or stuck.
    fn connect(&mut self, from: u32, to: u32, agenda: &mut Agenda<Event>) -> &mut End {
        let end = self.ends.entry((from, to)).or_default();
        if end.connection.is_none() && end.stuck.is_none() {
            let cut = self.cuts.get(&(from, to)).is_some_and(|&heals| agenda.now < heals);
            if cut || self.down.contains(&to) {
                let end = self.ends.entry((from, to)).or_default();
                end.backoff = (2 * end.backoff).clamp(Duration::from_millis(20), MAX_BACKOFF);
                end.stuck = Some(Vec::new());
                agenda.after(end.backoff, Event::Notice { host: from, peer: to });
            } else {
                self.connections_made += 1;
                for (host, peer) in [(from, to), (to, from)] {
                    let end = self.ends.entry((host, peer)).or_default();
                    (end.connection, end.backoff) = (Some(self.connections_made), Duration::ZERO);
                    // A call tells a peer that still believed in the old link that it is lost.
                    agenda.after(Duration::ZERO, Event::Notice { host, peer });
                    agenda.after(Duration::ZERO, Event::LinkUp { host, peer });
                }
            }
        }
        self.ends.entry((from, to)).or_default()
    }
}
