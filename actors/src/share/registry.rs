//! What administrators have set up: the tree, the users and the projects.

use std::collections::BTreeMap;

use fairing_messages::share::{Fact, ProjectEntry, UserEntry};

use super::tree::Tree;

#[derive(Default)]
pub(super) struct Registry {
    pub tree: Tree,
    /// Anyone who submits a job is added.
    pub users: BTreeMap<String, UserEntry>,
    pub projects: BTreeMap<String, ProjectEntry>,
}

impl Registry {
    /// A name that is no project's is only a label, and its jobs count as their owners' own.
    pub fn known_project<'a>(&self, label: Option<&'a str>) -> Option<&'a str> {
        label.filter(|&label| self.projects.contains_key(label))
    }

    pub fn len(&self) -> usize {
        self.tree.nodes.len() + self.users.len() + self.projects.len()
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        let (users, projects) = (self.users.values().cloned(), self.projects.values().cloned());
        users.map(Fact::User).chain(projects.map(Fact::Project)).chain([Fact::Tree(self.tree.configured())])
    }
}
