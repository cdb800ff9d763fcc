//! The way between a step's parties. The conductor's agent is the root of a tree of the step's hosts,
//! so that no agent talks to more than a few others, however wide the step.

use fairing_messages::HostName;
use fairing_messages::step::{Envelope, Note, Outline, Party};

use crate::tree::Tree;

const FAN_OUT: u32 = 16;

fn tree(outline: &Outline) -> Tree {
    Tree::new(outline.layout.host_count() + 1, FAN_OUT)
}

fn node(party: Party) -> u32 {
    match party {
        Party::Conductor => 0,
        Party::Server(host) => host + 1,
    }
}

fn name(outline: &Outline, node: u32) -> &HostName {
    node.checked_sub(1).map_or(&outline.origin, |host| outline.layout.host(host))
}

/// The hosts to which the agent of `party` passes a launch.
pub fn launch_targets(outline: &Outline, party: Party) -> impl Iterator<Item = &HostName> {
    let tree = tree(outline);
    tree.children(tree.subtree(node(party))).map(|child| name(outline, child.start))
}

pub fn envelope(outline: &Outline, from: Party, to: Party, note: Note) -> Envelope {
    let down_to = |party| tree(outline).path(node(party)).map(|subtree| subtree.start).collect::<Vec<_>>();
    let nodes = match (from, to) {
        (Party::Conductor, _) => down_to(to),
        (_, Party::Conductor) => down_to(from).into_iter().rev().collect(),
        _ => vec![node(from), node(to)],
    };
    let route = nodes.into_iter().map(|node| name(outline, node).clone()).collect();
    Envelope { step: outline.id, from, to, route, hop: 0, note }
}
