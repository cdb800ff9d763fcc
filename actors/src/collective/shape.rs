//! Who talks to whom in a collective, and which frames make sense.

use std::ops::Range;

use fairing_messages::fence::{Algorithm, FenceOptions, Frame};

use crate::tree::Tree;

/// `auto` uses the ring up to this many peers. `docs/performance.md` has the measurement.
const AUTO_RING_LIMIT: u32 = 4;
const DEFAULT_WIDTH: u32 = 8;

const UP: u32 = 0;
const DOWN: u32 = 1;

/// Why a frame was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Dropped {
    WrongSender,
    BadOrigin,
    WrongHop,
    WrongSize,
    Duplicate,
    Stale,
}

/// Some of the peers, in order.
pub(super) type Peers = [Range<u32>; 2];

/// One peer's place among all of them.
#[derive(Clone, Debug)]
pub struct Shape {
    pub me: u32,
    pub size: u32,
    pub(super) form: Form,
}

#[derive(Clone, Debug)]
pub(super) enum Form {
    Ring { previous: u32, next: u32 },
    Tree(Vec<Edge>),
}

/// A link of the tree. It carries one frame each way: all the contributions from that side of it.
#[derive(Clone, Debug)]
pub(super) struct Edge {
    pub peer: u32,
    /// The hop of the frame that this peer sends.
    pub hop: u32,
    pub near: Peers,
    pub far: Peers,
}

impl Shape {
    /// Every peer reaches the same choice: it depends on nothing but the options and the peer count.
    pub fn new(me: u32, size: u32, options: FenceOptions) -> Self {
        let form = match options.algorithm {
            Algorithm::Ring => Self::ring(me, size),
            Algorithm::Auto if size <= AUTO_RING_LIMIT => Self::ring(me, size),
            Algorithm::Auto | Algorithm::Tree => Self::tree(me, size, options.width.unwrap_or(DEFAULT_WIDTH)),
        };
        Self { me, size, form }
    }

    fn ring(me: u32, size: u32) -> Form {
        Form::Ring { previous: (me + size - 1) % size, next: (me + 1) % size }
    }

    fn tree(me: u32, size: u32, width: u32) -> Form {
        let tree = Tree::new(size, width);
        let sides = |subtree: Range<u32>| ([subtree.clone(), 0..0], [0..subtree.start, subtree.end..size]);
        let up = tree.parent(me).map(|peer| {
            let (near, far) = sides(tree.subtree(me));
            Edge { peer, hop: UP, near, far }
        });
        let down = tree.children(tree.subtree(me)).map(|child| {
            let (far, near) = sides(child.clone());
            Edge { peer: child.start, hop: DOWN, near, far }
        });
        Form::Tree(up.into_iter().chain(down).collect())
    }

    pub fn algorithm(&self) -> &'static str {
        match self.form {
            Form::Ring { .. } => "ring",
            Form::Tree(_) => "tree",
        }
    }

    pub fn neighbours(&self) -> Vec<u32> {
        let mut peers = match &self.form {
            Form::Ring { previous, next } => vec![*next, *previous],
            Form::Tree(edges) => edges.iter().map(|edge| edge.peer).collect(),
        };
        peers.dedup();
        peers.retain(|&peer| peer != self.me);
        peers
    }

    /// How many hops `origin`'s contribution has made when it leaves this peer on the ring.
    pub(super) fn distance_from(&self, origin: u32) -> u32 {
        (self.me + self.size - origin) % self.size
    }

    /// Checks a frame, and says whose contributions it carries.
    pub(super) fn check(&self, sender: u32, frame: &Frame, payload: usize) -> Result<Peers, Dropped> {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        let peers = match &self.form {
            Form::Ring { previous, .. } => {
                require(sender == *previous, Dropped::WrongSender)?;
                require(frame.origin < self.size && frame.origin != self.me, Dropped::BadOrigin)?;
                require(frame.hop == self.distance_from(frame.origin) - 1, Dropped::WrongHop)?;
                [frame.origin..frame.origin + 1, 0..0]
            }
            Form::Tree(edges) => {
                let edge = edges.iter().find(|edge| edge.peer == sender).ok_or(Dropped::WrongSender)?;
                require(frame.origin == sender, Dropped::BadOrigin)?;
                require(frame.hop == UP + DOWN - edge.hop, Dropped::WrongHop)?;
                edge.far.clone()
            }
        };
        require(fits(&frame.sizes, peers[0].len() + peers[1].len(), payload), Dropped::WrongSize)?;
        Ok(peers)
    }
}

/// Whether `sizes` describes `count` contributions that make up exactly `payload` bytes.
pub(super) fn fits(sizes: &[u32], count: usize, payload: usize) -> bool {
    sizes.len() == count && sizes.iter().map(|&size| size as usize).sum::<usize>() == payload
}
