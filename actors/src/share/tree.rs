//! A share tree that has been checked, and where in it a job belongs.

use std::collections::{HashMap, HashSet};

use fairing_messages::share::{
    DEFAULT_LEAF, MAX_DEPTH, MAX_NAME_BYTES, MAX_NODES, Node, ROOT_NAME, ShareError, TreeFault,
};

pub(super) const ROOT: usize = 0;

/// Nodes are known by their position in depth-first order.
pub(super) struct Tree {
    pub nodes: Vec<Node>,
    /// False for the tree that stands in for none, in which projects make no difference.
    pub is_configured: bool,
    parents: Vec<Option<usize>>,
    /// The project node that each node is, or is under.
    scopes: Vec<Option<usize>>,
    projects: HashMap<String, usize>,
    /// The users' and `default` leaves of each scope.
    leaves: HashMap<Option<usize>, HashMap<String, usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
    Leaf(usize),
    /// The user gets a leaf of their own beside this one.
    Default(usize),
    Outside,
}

/// Grid Engine's files and options must be able to hold it.
pub(super) fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.contains(|c: char| c.is_whitespace() || c.is_control() || "/=,;".contains(c))
}

fn node(depth: u32, name: &str, shares: u32) -> Node {
    Node { depth, name: name.into(), shares, marked_project: false }
}

impl Default for Tree {
    fn default() -> Self {
        let everyone = vec![node(0, ROOT_NAME, 1), node(1, DEFAULT_LEAF, 1)];
        Self { is_configured: false, ..Self::new(everyone, |_| false).expect("this tree is sound") }
    }
}

impl Tree {
    /// No nodes mean no tree.
    pub fn new(nodes: Vec<Node>, is_project: impl Fn(&str) -> bool) -> Result<Self, ShareError> {
        if nodes.is_empty() {
            return Ok(Self::default());
        }
        let (parents, scopes, projects, leaves) = Default::default();
        let mut tree = Self { nodes, is_configured: true, parents, scopes, projects, leaves };
        let (mut ancestors, mut siblings) = (Vec::new(), HashSet::new());
        for (at, Node { depth, name, .. }) in tree.nodes.iter().enumerate() {
            let require = |holds: bool, fault| {
                let name = || name.chars().take(MAX_NAME_BYTES).collect();
                if holds { Ok(()) } else { Err(ShareError::Tree { node: at as u32, name: name(), fault }) }
            };
            require(at < MAX_NODES, TreeFault::TooManyNodes)?;
            require(*depth <= MAX_DEPTH, TreeFault::TooDeep)?;
            require(*depth as usize <= ancestors.len() && (*depth == 0) == (at == ROOT), TreeFault::Shape)?;
            require(is_name(name), TreeFault::BadName)?;
            ancestors.truncate(*depth as usize);
            let parent: Option<usize> = ancestors.last().copied();
            ancestors.push(at);
            require(siblings.insert((parent, name)), TreeFault::SiblingTwice)?;

            let mut scope = parent.and_then(|parent| tree.scopes[parent]);
            if at != ROOT {
                require(name != DEFAULT_LEAF || tree.is_leaf(at), TreeFault::DefaultHasChildren)?;
                if name != DEFAULT_LEAF && is_project(name) {
                    require(scope.replace(at).is_none(), TreeFault::NestedProject)?;
                    require(tree.projects.insert(name.clone(), at).is_none(), TreeFault::ProjectTwice)?;
                } else if tree.is_leaf(at) {
                    let earlier = tree.leaves.entry(scope).or_default().insert(name.clone(), at);
                    require(earlier.is_none(), TreeFault::UserTwice)?;
                }
            }
            tree.parents.push(parent);
            tree.scopes.push(scope);
        }
        Ok(tree)
    }

    /// As it was given.
    pub fn configured(&self) -> Vec<Node> {
        if self.is_configured { self.nodes.clone() } else { Vec::new() }
    }

    pub fn parent(&self, node: usize) -> Option<usize> {
        self.parents[node]
    }

    pub fn is_leaf(&self, node: usize) -> bool {
        self.nodes.get(node + 1).is_none_or(|next| next.depth <= self.nodes[node].depth)
    }

    pub fn scope(&self, node: usize) -> Option<usize> {
        self.scopes[node]
    }

    pub fn project(&self, name: &str) -> Option<usize> {
        self.projects.get(name).copied()
    }

    pub fn projects(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| self.scopes[node] == Some(node))
    }

    pub fn leaf(&self, scope: Option<usize>, name: &str) -> Option<usize> {
        self.leaves.get(&scope)?.get(name).copied()
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.leaves.values().any(|leaves| leaves.contains_key(name))
    }

    /// The nodes above the user's leaf outside projects. Slurm's commands show them as accounts.
    pub fn groups_of(&self, user: &str) -> impl Iterator<Item = &str> {
        let leaf = self.leaf(None, user).or(self.leaf(None, DEFAULT_LEAF));
        std::iter::successors(leaf, |&node| self.parent(node)).skip(1).map(|node| &*self.nodes[node].name)
    }

    /// `project` is one that is known, whether or not it has a node.
    pub fn home(&self, user: &str, project: Option<&str>) -> Home {
        let scope = match project.filter(|_| self.is_configured).map(|project| self.project(project)) {
            Some(None) => return Home::Outside,
            Some(Some(project)) if self.is_leaf(project) => return Home::Leaf(project),
            scope => scope.flatten(),
        };
        let own = self.leaf(scope, user).filter(|_| user != DEFAULT_LEAF);
        own.map(Home::Leaf).or(self.leaf(scope, DEFAULT_LEAF).map(Home::Default)).unwrap_or(Home::Outside)
    }
}

/// The position after the last of the node's descendants.
pub fn subtree_end(nodes: &[Node], at: usize) -> usize {
    at + 1 + nodes[at + 1..].iter().take_while(|node| node.depth > nodes[at].depth).count()
}

fn child(nodes: &[Node], parent: usize, name: &str) -> Option<usize> {
    (parent + 1..subtree_end(nodes, parent))
        .find(|&at| nodes[at].depth == nodes[parent].depth + 1 && nodes[at].name == name)
}

pub fn locate(nodes: &[Node], path: &[String]) -> Result<usize, ShareError> {
    if nodes.is_empty() {
        return Err(ShareError::NoTree);
    }
    let found = path.iter().try_fold(ROOT, |parent, name| child(nodes, parent, name));
    found.ok_or_else(|| ShareError::NoNode(path.to_vec()))
}

/// Nodes that are made on the way get no shares.
pub(super) fn locate_or_add(nodes: &mut Vec<Node>, path: &[String]) -> usize {
    if nodes.is_empty() {
        nodes.push(node(0, ROOT_NAME, 1));
    }
    // One level too many is enough for the tree to be refused.
    path.iter().take(MAX_DEPTH as usize + 1).fold(ROOT, |parent, name| {
        child(nodes, parent, name).unwrap_or_else(|| {
            let end = subtree_end(nodes, parent);
            nodes.insert(end, node(nodes[parent].depth + 1, name, 0));
            end
        })
    })
}
