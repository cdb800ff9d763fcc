//! Grid Engine's share tree file, in which nodes name their children by id.

use std::collections::HashMap;
use std::io::{self, Write};

use fairing_messages::share::Node;

use super::fields::{Field, fields, items};
use crate::commands::shares::source::{Mistake, TreeSource};

const KEYS: [&str; 5] = ["id", "name", "type", "shares", "childnodes"];

/// The fields from one `id` to the next.
struct Block(Vec<Field>);

impl Block {
    fn find(&self, key: &str) -> Option<&Field> {
        self.0.iter().find(|field| field.key == key)
    }

    fn need(&self, key: &str) -> Result<&Field, Mistake> {
        self.find(key).ok_or_else(|| self.0[0].mistake(format!("this node has no {key}")))
    }
}

/// The first node is the root.
pub fn parse(text: &str) -> Result<TreeSource, Mistake> {
    let (mut blocks, mut by_id) = (Vec::<Block>::new(), HashMap::new());
    for field in fields(text) {
        match (field.key.as_str(), blocks.last_mut()) {
            (key, _) if !KEYS.contains(&key) => return Err(field.unknown(&KEYS)),
            ("id", _) if by_id.insert(field.number::<u32>()?, by_id.len()).is_some() => {
                return Err(field.mistake(format!("another node has id {} too", field.value)));
            }
            ("id", _) => blocks.push(Block(vec![field])),
            (_, None) => return Err(field.mistake("a node must begin with its id")),
            (key, Some(block)) if block.find(key).is_some() => {
                return Err(
                    field.mistake(format!("this node already has {key}; a node must begin with its id"))
                );
            }
            (_, Some(block)) => block.0.push(field),
        }
    }
    if blocks.is_empty() {
        return Err(Mistake::new(1, "there are no nodes; `qconf -dstree` removes the tree"));
    }

    let (mut tree, mut to_visit, mut is_placed) = (Vec::new(), vec![(0, 0)], vec![false; blocks.len()]);
    is_placed[0] = true;
    while let Some((at, depth)) = to_visit.pop() {
        let block = &blocks[at];
        let (name, children) = (block.need("name")?, block.need("childnodes")?);
        let marked_project = block.find("type").map(Field::number::<u32>).transpose()? == Some(1);
        let shares = block.need("shares")?.number()?;
        tree.push((Node { depth, name: name.value.clone(), shares, marked_project }, name.line));
        let first = to_visit.len();
        for id in items(&children.value) {
            let child = by_id.get(&children.number_in(id)?);
            let &child = child
                .ok_or_else(|| children.mistake(format!("child {id} is missing: no node has that id")))?;
            if std::mem::replace(&mut is_placed[child], true) {
                return Err(children.mistake(format!(
                    "node {id} is already in the tree, so this makes a cycle or a second parent"
                )));
            }
            to_visit.push((child, depth + 1));
        }
        to_visit[first..].reverse();
    }
    match is_placed.iter().position(|&is_placed| !is_placed) {
        Some(at) => Err(blocks[at].0[0].mistake("this node is not under the first one, which is the root")),
        None => Ok(tree),
    }
}

pub fn write(out: &mut impl Write, nodes: &[Node]) -> io::Result<()> {
    let (mut children, mut ancestors) = (vec![Vec::new(); nodes.len()], Vec::<usize>::new());
    for (id, node) in nodes.iter().enumerate() {
        ancestors.truncate(node.depth as usize);
        ancestors.last().into_iter().for_each(|&parent| children[parent].push(id.to_string()));
        ancestors.push(id);
    }
    for (id, (Node { name, shares, marked_project, .. }, children)) in nodes.iter().zip(children).enumerate()
    {
        let children = if children.is_empty() { "NONE".into() } else { children.join(",") };
        let kind = u8::from(*marked_project);
        writeln!(out, "id={id}\nname={name}\ntype={kind}\nshares={shares}\nchildnodes={children}")?;
    }
    Ok(())
}
