//! Who may charge which project.

use std::collections::{BTreeMap, BTreeSet};

use fairing_messages::request::Refusal;

use super::FairShare;
use super::tree::Home;
use crate::schedule::ProjectRules;

/// What Slurm calls the account of a job that has no project.
pub const ROOT_ACCOUNT: &str = "root";

/// Those of the configuration and those of the share tree, together.
pub struct Projects<'a> {
    pub shares: &'a FairShare,
    pub configured: &'a BTreeMap<String, ProjectRules>,
}

impl Projects<'_> {
    /// Says whether the name is a project's, rather than only a label.
    pub fn check(&self, user: &str, name: &str) -> Result<bool, Refusal> {
        let known = &self.shares.registry.projects;
        if known.contains_key(name) || self.configured.contains_key(name) {
            return self
                .admits(user, name)
                .then_some(true)
                .ok_or_else(|| Refusal::ProjectIsClosed(name.into()));
        }
        let is_label = known.is_empty() && self.configured.is_empty()
            || name == ROOT_ACCOUNT
            || self.shares.default_project(user) == Some(name)
            || self.shares.registry.tree.groups_of(user).any(|group| group == name);
        is_label.then_some(false).ok_or_else(|| Refusal::UnknownProject(name.into()))
    }

    /// Those that the user may charge, or else all.
    pub fn open_to(&self, user: Option<&str>) -> BTreeSet<String> {
        let all = self.shares.registry.projects.keys().chain(self.configured.keys());
        all.filter(|project| user.is_none_or(|user| self.admits(user, project))).cloned().collect()
    }

    fn admits(&self, user: &str, project: &str) -> bool {
        let (tree, entry) = (&self.shares.registry.tree, self.shares.registry.projects.get(project));
        let is_among = |names: &[String]| names.iter().any(|name| name == user);
        let lists = [
            self.configured.get(project).and_then(|rules| Some(rules.users.as_ref()?.contains(user))),
            entry.filter(|entry| !entry.allowed.is_empty()).map(|entry| is_among(&entry.allowed)),
        ];
        let has_place = || tree.project(project).is_none() || tree.home(user, Some(project)) != Home::Outside;
        let is_member = lists.into_iter().flatten().max().unwrap_or_else(has_place)
            || self.shares.default_project(user) == Some(project);
        is_member && !entry.is_some_and(|entry| is_among(&entry.excluded))
    }
}
