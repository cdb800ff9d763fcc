//! One fence on one peer.

use std::fmt;

use bytes::Bytes;
use fairing_messages::IndexSet;
use fairing_messages::fence::{Frame, MAX_RESULT};

use super::shape::{Dropped, Edge, Form, Peers, Shape};

#[derive(Debug)]
pub enum Input {
    /// This peer's contribution.
    Local(Bytes),
    /// A frame that has passed [`Shape`]'s checks.
    Frame { peers: Peers, sizes: Vec<u32>, payload: Bytes },
    /// The link to this peer broke: send it everything again.
    Resend(u32),
    /// One send has completed.
    Sent,
}

#[derive(Debug)]
pub enum Output {
    Send {
        to: u32,
        frame: Frame,
        payload: Vec<Bytes>,
    },
    /// Every peer's contribution, in peer order.
    Deliver(Vec<Bytes>),
    /// Follows the sends that answer one [`Input::Resend`].
    Resent,
    Dropped(Dropped),
    TooLarge,
    /// Delivered, and every send has completed.
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Sync,
    Progress,
    Finalize,
}

pub struct Context {
    shape: Shape,
    parts: Vec<Option<Bytes>>,
    held: u32,
    bytes: usize,
    sent: u32,
    completed: u32,
    /// In a tree, the neighbours that have had their frame.
    served: Vec<u32>,
}

impl Context {
    pub fn new(shape: Shape) -> Self {
        let parts = vec![None; shape.size as usize];
        Self { shape, parts, held: 0, bytes: 0, sent: 0, completed: 0, served: Vec::new() }
    }

    /// A fence that was delivered before, brought back to answer [`Input::Resend`].
    pub fn recalled(shape: Shape, sizes: &[u32], result: &Bytes) -> Self {
        let mut context = Self::new(shape);
        context.store([0..context.shape.size, 0..0], sizes, result);
        context.served = context.shape.neighbours();
        context
    }

    pub fn phase(&self) -> Phase {
        match self.held {
            0 => Phase::Sync,
            held if held < self.shape.size => Phase::Progress,
            _ => Phase::Finalize,
        }
    }

    pub fn handle(&mut self, input: Input, out: &mut Vec<Output>) {
        match input {
            Input::Local(data) => {
                self.receive([self.shape.me..self.shape.me + 1, 0..0], &[data.len() as u32], &data, out);
            }
            Input::Frame { peers, sizes, payload } => self.receive(peers, &sizes, &payload, out),
            Input::Resend(peer) => self.resend(peer, out),
            Input::Sent => self.completed += 1,
        }
        if self.phase() == Phase::Finalize && self.completed == self.sent {
            out.push(Output::Finished);
        }
    }

    fn receive(&mut self, peers: Peers, sizes: &[u32], payload: &Bytes, out: &mut Vec<Output>) {
        let origin = peers[0].start;
        if self.holds(&peers) {
            return out.push(Output::Dropped(Dropped::Duplicate));
        }
        if self.bytes + payload.len() > MAX_RESULT {
            return out.push(Output::TooLarge);
        }
        self.store(peers, sizes, payload);
        match &self.shape.form {
            Form::Ring { .. } => self.forward(origin, out),
            Form::Tree(edges) => {
                let due = |edge: &&Edge| !self.served.contains(&edge.peer) && self.holds(&edge.near);
                for edge in edges.iter().filter(due).cloned().collect::<Vec<_>>() {
                    self.served.push(edge.peer);
                    self.cross(&edge, out);
                }
            }
        }
        if self.phase() == Phase::Finalize {
            out.push(Output::Deliver(self.parts.iter().flatten().cloned().collect()));
        }
    }

    fn resend(&mut self, peer: u32, out: &mut Vec<Output>) {
        match &self.shape.form {
            Form::Ring { next, .. } if *next == peer => {
                (0..self.shape.size).for_each(|origin| self.forward(origin, out))
            }
            Form::Ring { .. } => {}
            Form::Tree(edges) => {
                if let Some(edge) = edges.iter().find(|edge| edge.peer == peer && self.served.contains(&peer))
                {
                    self.cross(&edge.clone(), out);
                }
            }
        }
        out.push(Output::Resent);
    }

    /// Passes a contribution on round the ring, unless that would bring it home.
    fn forward(&mut self, origin: u32, out: &mut Vec<Output>) {
        if let Form::Ring { next, .. } = self.shape.form
            && next != origin
            && let Some(part) = self.parts[origin as usize].clone()
        {
            self.send(next, origin, self.shape.distance_from(origin), vec![part], out);
        }
    }

    fn cross(&mut self, edge: &Edge, out: &mut Vec<Output>) {
        let parts =
            edge.near.clone().into_iter().flatten().filter_map(|peer| self.parts[peer as usize].clone());
        self.send(edge.peer, self.shape.me, edge.hop, parts.collect(), out);
    }

    fn send(&mut self, to: u32, origin: u32, hop: u32, payload: Vec<Bytes>, out: &mut Vec<Output>) {
        self.sent += 1;
        let sizes = payload.iter().map(|part| part.len() as u32).collect();
        out.push(Output::Send { to, frame: Frame { origin, hop, sizes }, payload });
    }

    fn holds(&self, peers: &Peers) -> bool {
        let wanted = peers[0].len() + peers[1].len();
        self.held as usize >= wanted
            && peers.clone().into_iter().flatten().all(|peer| self.parts[peer as usize].is_some())
    }

    fn store(&mut self, peers: Peers, sizes: &[u32], payload: &Bytes) {
        let mut rest = payload.clone();
        for (peer, &size) in peers.into_iter().flatten().zip(sizes) {
            self.parts[peer as usize] = Some(rest.split_to(size as usize));
            self.held += 1;
        }
        self.bytes += payload.len();
    }
}

/// For the log, when a context is reset.
impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peers = |heard: bool| -> IndexSet {
            (0..self.shape.size).filter(|&peer| self.parts[peer as usize].is_some() == heard).collect()
        };
        f.debug_struct(self.shape.algorithm())
            .field("phase", &self.phase())
            .field("peer", &self.shape.me)
            .field("neighbours", &self.shape.neighbours())
            .field("sent", &self.sent)
            .field("completed", &self.completed)
            .field("heard", &peers(true))
            .field("awaited", &peers(false))
            .finish()
    }
}
