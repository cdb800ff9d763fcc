//! The life of a link to one peer: made on first use, and closed, destroyed or lost.

use bytes::Bytes;
use fairing_messages::frame::{Account, Lane};
use fairing_messages::rank::Signal;
use foldhash::HashMap;

use super::{Error, Interface};
use crate::endpoint::{Completion, LinkError, Outbox, Outgoing};

#[derive(Default)]
pub(super) struct Peer {
    pub link: Option<Box<Link>>,
    /// The peer has died or left, so nothing more will come of it.
    pub gone: Option<LinkError>,
    /// The last link broke, perhaps with messages in it. The next send, flush or close says so.
    pub unreported: Option<LinkError>,
    /// The cost of its eager messages that wait here, whichever link they came over.
    pub waiting: usize,
    /// The cost of ours that waited there, as far as we knew when the last link ended.
    pub debt: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// Our close waits for the transfers that are under way.
    Draining {
        leaving: bool,
    },
    CloseSent,
}

pub(super) struct Link {
    pub number: u32,
    pub outbox: Outbox,
    pub is_attached: bool,
    pub has_sent: bool,
    pub phase: Phase,
    /// The peer has closed, and whether it is leaving.
    pub closed_by_peer: Option<bool>,
    /// The peer has confirmed that it has all that we sent.
    pub is_settled: bool,
    /// What we may still send eagerly, and the debt that this assumed when the link was made.
    pub credit: usize,
    pub assumed_debt: usize,
    /// The last "no resource" was for want of an announcement.
    pub lacks_announcements: bool,
    /// The cost of the peer's eager messages that we have not credited, and how much of it is taken.
    pub uncredited: usize,
    pub taken: usize,
    /// Our announced messages.
    pub offered: HashMap<u64, (Bytes, Option<Completion>)>,
    /// The peer's announcements that we have not answered, and our pulls that it has not.
    pub announced: usize,
    pub pulling: usize,
    pub closers: Vec<Completion>,
}

impl Link {
    #[inline(always)]
    pub fn outgoing<'a, T>(
        signal: Signal,
        data: &'a [u8],
        payload: &'a [Bytes],
        send: impl FnOnce(Outgoing<'_>) -> T,
    ) -> T {
        // Answers overtake data. All else keeps its order.
        let is_answer = matches!(
            signal,
            Signal::Pull { .. } | Signal::Decline { .. } | Signal::Credit { .. } | Signal::Opening { .. }
        );
        let (lane, (handler, words, used)) =
            (if is_answer { Lane::Control } else { Lane::Bulk }, signal.to_wire());
        send(Outgoing {
            lane,
            handler,
            account: Account::COMMON,
            head: [words[..used].as_flattened(), data],
            payload,
        })
    }

    /// For the protocol's own messages, which the limits on announcements and credit already bound.
    pub fn tell(&self, signal: Signal, payload: &[Bytes], done: Option<Completion>) {
        if let (Err(error), Some(done)) = (
            Self::outgoing(signal, &[], payload, |message| {
                self.outbox.try_send(message, usize::MAX, done.as_ref())
            }),
            done,
        ) {
            done.fail(&error);
        }
    }

    pub fn takes_messages(&self) -> bool {
        self.phase == Phase::Open && self.closed_by_peer.is_none()
    }

    pub fn fail_offers(&mut self, cause: &LinkError) {
        let completions: Vec<Completion> = self.offered.drain().filter_map(|(_, (_, done))| done).collect();
        completions.into_iter().for_each(|done| done.fail(cause));
    }

    pub fn close_if_drained(&mut self) {
        if let Phase::Draining { leaving } = self.phase
            && self.offered.is_empty()
            && self.pulling == 0
        {
            self.phase = Phase::CloseSent;
            self.tell(Signal::Close { leaving }, &[], None);
        }
    }
}

impl Interface {
    /// The link to `rank`, which is asked for if there is none.
    #[inline]
    pub(super) fn link(&mut self, rank: u32) -> Result<&mut Link, Error> {
        self.check_rank(rank)?;
        let peer = &mut self.peers[rank as usize];
        if let Some(cause) = &peer.gone {
            return Err(Error::Link { rank, cause: cause.clone() });
        }
        Ok(peer.link.get_or_insert_with(|| {
            self.links_made += 1;
            self.to_connect.push(rank);
            Box::new(Link {
                number: self.links_made,
                outbox: Outbox::default(),
                is_attached: false,
                has_sent: false,
                phase: Phase::Open,
                closed_by_peer: None,
                is_settled: false,
                credit: self.limits.unexpected - peer.debt,
                assumed_debt: peer.debt,
                lacks_announcements: false,
                uncredited: 0,
                taken: 0,
                offered: HashMap::default(),
                announced: 0,
                pulling: 0,
                closers: Vec::new(),
            })
        }))
    }

    #[inline]
    pub(super) fn link_for_sending(&mut self, rank: u32) -> Result<&mut Link, Error> {
        if let Some(cause) = self.peers.get_mut(rank as usize).and_then(|peer| peer.unreported.take()) {
            return Err(Error::Link { rank, cause });
        }
        let link = self.link(rank)?;
        link.has_sent = true;
        Ok(link)
    }

    #[inline]
    pub(super) fn numbered_link(&mut self, rank: u32, number: u32) -> Option<&mut Link> {
        self.peers.get_mut(rank as usize)?.link.as_deref_mut().filter(|link| link.number == number)
    }

    pub fn connect(&mut self, rank: u32) -> Result<(), Error> {
        self.link(rank).map(drop)
    }

    /// The number of the link to `rank`, and whether it has a connection.
    pub fn link_state(&self, rank: u32) -> Option<(u32, bool)> {
        self.peers.get(rank as usize)?.link.as_ref().map(|link| (link.number, link.is_attached))
    }

    /// The ranks that a close has something to do for, or to report.
    pub fn ranks_to_close(&self) -> Vec<u32> {
        (0..)
            .zip(&self.peers)
            .filter(|(_, peer)| peer.link.is_some() || peer.unreported.is_some())
            .map(|(rank, _)| rank)
            .collect()
    }

    /// A connection to `rank` has come about. Returns the link that is to run over it, unless the
    /// link before it has yet to end.
    pub fn attach(&mut self, rank: u32) -> Option<(u32, Outbox)> {
        self.peers.get_mut(rank as usize)?.gone = None;
        let credit = self.limits.unexpected.saturating_sub(self.peers[rank as usize].waiting) as u64;
        let link = self.link(rank).ok().filter(|link| !link.is_attached)?;
        link.is_attached = true;
        link.tell(Signal::Opening { credit }, &[], None);
        let attached = (link.number, link.outbox.clone());
        self.wake_watchers();
        Some(attached)
    }

    /// Calls the ranks that a receive waits on and that have no link, or their death would go unnoticed.
    pub fn watch_sources(&mut self) {
        for (_, filter) in self.posted.filters().collect::<Vec<_>>() {
            let _ = self.expect(filter);
        }
    }

    /// The call for this link has been refused, unless the link has come about another way.
    pub fn on_call_failed(&mut self, rank: u32, number: u32, cause: &LinkError) {
        if self.link_state(rank) == Some((number, false)) {
            self.on_link_ended(rank, number, cause);
        }
    }

    #[inline]
    pub fn is_flushed(&self, rank: u32) -> bool {
        let is_flushed = |peer: &Peer| {
            peer.unreported.is_none() && peer.link.as_ref().is_none_or(|link| link.outbox.is_flushed())
        };
        self.peers.get(rank as usize).is_some_and(is_flushed)
    }

    /// Holds `done` until all that has been sent to `rank` has left. An announcement counts as sent.
    pub fn flush(&mut self, rank: u32, done: Completion) {
        let Some(peer) = self.peers.get_mut(rank as usize) else { return };
        match (peer.unreported.take(), &peer.link) {
            (Some(cause), _) => done.fail(&cause),
            (None, Some(link)) => link.outbox.flush(done),
            (None, None) => {}
        }
    }

    /// Begins an orderly close. `done` is held until the peer has confirmed that it has every message.
    /// The owner then destroys the link.
    pub fn close(&mut self, rank: u32, leaving: bool, done: Completion) {
        let peer = self.peers.get_mut(rank as usize).filter(|peer| peer.unreported.is_none());
        let link = peer.and_then(|peer| peer.link.as_mut()).filter(|link| link.is_attached || link.has_sent);
        let Some(link) = link else { return self.flush(rank, done) };
        link.closers.push(done);
        if link.phase == Phase::Open {
            link.phase = Phase::Draining { leaving };
            let number = link.number;
            self.settle_announcements(rank, number);
            self.peers[rank as usize].link.iter_mut().for_each(|link| link.close_if_drained());
        }
    }

    pub(super) fn on_close(&mut self, rank: u32, number: u32, leaving: bool) {
        if let Some(link) = self.numbered_link(rank, number) {
            link.closed_by_peer = Some(leaving);
            link.fail_offers(&LinkError::Closed);
            link.tell(Signal::Closed, &[], None);
            link.close_if_drained();
        }
    }

    pub(super) fn on_closed(&mut self, rank: u32, number: u32) {
        if let Some(link) = self.numbered_link(rank, number) {
            link.is_settled = true;
            link.tell(Signal::Farewell, &[], None);
            // The close has succeeded, even if the peer does not stay to hear this.
            link.outbox.flush(Completion::holding(std::mem::take(&mut link.closers)));
        }
    }

    /// Ends the link at once. Every operation on it has completed when this returns.
    pub fn destroy(&mut self, rank: u32) {
        if let Some((number, _)) = self.link_state(rank) {
            self.on_link_ended(rank, number, &LinkError::Cancelled);
        }
    }

    pub fn on_link_ended(&mut self, rank: u32, number: u32, cause: &LinkError) {
        let Some(peer) = self.peers.get_mut(rank as usize) else { return };
        let Some(mut link) = peer.link.take_if(|link| link.number == number) else { return };
        let cause = if link.is_settled && *cause == LinkError::PeerGone { &LinkError::Closed } else { cause };
        let may_have_lost = link.has_sent && !link.is_settled;
        peer.debt = if may_have_lost { 0 } else { self.limits.unexpected - link.credit };
        // A peer that has merely dropped the link answers a new call, and one that has died does not.
        let is_gone =
            link.closed_by_peer == Some(true) || !link.is_attached && *cause != LinkError::Cancelled;
        peer.gone = is_gone.then(|| if link.is_attached { LinkError::Closed } else { cause.clone() });
        if may_have_lost && link.closers.is_empty() && *cause != LinkError::Cancelled {
            peer.unreported = Some(cause.clone());
        }
        link.outbox.fail(cause.clone());
        link.fail_offers(cause);
        if may_have_lost {
            link.closers.drain(..).for_each(|done| done.fail(cause));
        }
        self.fail_transfers(number, cause);
        if is_gone {
            self.fail_posted(rank, cause);
        } else if link.closed_by_peer.is_none() && *cause != LinkError::Cancelled {
            self.watch_sources();
        }
        self.wake_watchers();
    }
}
