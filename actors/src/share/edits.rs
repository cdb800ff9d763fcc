//! What clients ask of the tree. Each edit is checked in full before anything changes.

use std::collections::HashSet;

use fairing_messages::Timestamp;
use fairing_messages::share::{
    Amounts, DEFAULT_LEAF, Edit, Fact, History, Import, MAX_NAME_BYTES, Node, Party, Payer, ProjectEntry,
    ShareError, ShareReply, ShareRequest, UserEntry,
};

use super::tree::{Tree, is_name, locate, locate_or_add, subtree_end};
use super::{FairShare, MAX_RECORDS};

/// Far above any real usage, and far below what could overflow a sum.
pub const MAX_USAGE: f64 = 1e30;
/// Paths or names in one edit. Each may cost a scan of the tree.
const MAX_LISTED: usize = 1000;

type Outcome = Result<(), ShareError>;

fn require(holds: bool, otherwise: impl FnOnce() -> ShareError) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn at_most(count: usize, limit: usize) -> Outcome {
    require(count <= limit, || ShareError::TooManyRecords { limit: limit as u64 })
}

/// For users and projects.
pub fn check_name(name: &str) -> Outcome {
    require(is_name(name) && name != DEFAULT_LEAF, || {
        ShareError::BadName(name.chars().take(MAX_NAME_BYTES).collect())
    })
}

fn check_presence(party: Party, name: &str, is_there: bool, is_new: bool) -> Outcome {
    require(is_there != is_new, || match is_there {
        true => ShareError::Exists(party, name.into()),
        false => ShareError::Unknown(party, name.into()),
    })
}

fn check_project(entry: &ProjectEntry) -> Outcome {
    check_name(&entry.name)?;
    at_most(entry.allowed.len() + entry.excluded.len(), MAX_RECORDS)?;
    entry.allowed.iter().chain(&entry.excluded).try_for_each(|user| check_name(user))
}

fn check_usage((payer, history): &(Payer, History)) -> Outcome {
    payer.user.iter().chain(&payer.project).try_for_each(|name| check_name(name))?;
    let amounts =
        [history.decayed, history.long_term].map(|Amounts { cpu, mem, io, gpu }| [cpu, mem, io, gpu]);
    let is_sound = amounts.as_flattened().iter().all(|amount| (0.0..=MAX_USAGE).contains(amount));
    require(is_sound, || ShareError::BadUsage(payer.clone()))
}

impl FairShare {
    /// The caller has made sure that an edit comes from an administrator.
    pub fn on_request(&mut self, request: ShareRequest, now: Timestamp) -> Result<ShareReply, ShareError> {
        Ok(match request {
            ShareRequest::Report => ShareReply::Report(self.report(now)?),
            ShareRequest::Tree => ShareReply::Tree(self.registry.tree.configured()),
            ShareRequest::Users => ShareReply::Users(self.registry.users.values().cloned().collect()),
            ShareRequest::Projects => {
                ShareReply::Projects(self.registry.projects.values().cloned().collect())
            }
            ShareRequest::Edit(edit) => self.edit(edit, now).map(|()| ShareReply::Done)?,
        })
    }

    pub fn edit(&mut self, edit: Edit, now: Timestamp) -> Outcome {
        match edit {
            Edit::SetTree { nodes, add_projects } => {
                let marked = nodes.iter().skip(1).filter(|node| add_projects && node.marked_project);
                let new = marked.filter(|node| !self.registry.projects.contains_key(&node.name));
                let new = new.filter(|node| node.name != DEFAULT_LEAF);
                let projects = new.map(|node| ProjectEntry { name: node.name.clone(), ..Default::default() });
                let projects = projects.collect();
                self.set_tree(nodes, projects)?;
            }
            Edit::RemoveTree => {
                require(self.registry.tree.is_configured, || ShareError::NoTree)?;
                self.set_tree(Vec::new(), Vec::new())?;
            }
            Edit::SetNodes { shares, add } => {
                at_most(shares.len(), MAX_LISTED)?;
                let mut nodes = self.registry.tree.configured();
                for (path, shares) in shares {
                    let at = if add { locate_or_add(&mut nodes, &path) } else { locate(&nodes, &path)? };
                    nodes[at].shares = shares;
                }
                self.set_tree(nodes, Vec::new())?;
            }
            Edit::RemoveNodes(paths) => {
                at_most(paths.len(), MAX_LISTED)?;
                let mut nodes = self.registry.tree.configured();
                for path in paths {
                    let at = locate(&nodes, &path)?;
                    nodes.drain(at..subtree_end(&nodes, at));
                }
                self.set_tree(nodes, Vec::new())?;
            }
            // No job's place depends on a user's entry.
            Edit::SetUser { entry, is_new } => return self.set_user(entry, is_new),
            Edit::SetProject { entry, is_new } => {
                check_project(&entry)?;
                let is_there = self.registry.projects.contains_key(&entry.name);
                check_presence(Party::Project, &entry.name, is_there, is_new)?;
                self.set_tree(self.registry.tree.configured(), vec![entry])?;
            }
            Edit::RemoveUsers(names) => self.remove(Party::User, names, now)?,
            Edit::RemoveProjects(names) => self.remove(Party::Project, names, now)?,
            Edit::ClearUsage => {
                self.ledger.revise(&self.tariff, now, |_, history| history.decayed = Amounts::default());
                self.journal.needs_rewrite = true;
            }
            Edit::Import(import) => self.import(import)?,
        }
        self.lay_out(now);
        Ok(())
    }

    /// New projects come with it, since they can change what its nodes are.
    fn set_tree(&mut self, nodes: Vec<Node>, projects: Vec<ProjectEntry>) -> Outcome {
        at_most(self.registry.projects.len() + projects.len(), MAX_RECORDS)?;
        let new: HashSet<&str> = projects.iter().map(|project| project.name.as_str()).collect();
        let tree = Tree::new(nodes, |name| new.contains(name) || self.registry.projects.contains_key(name))?;
        if tree.configured() != self.registry.tree.configured() {
            self.record(Fact::Tree(tree.configured()));
        }
        self.registry.tree = tree;
        projects.into_iter().for_each(|project| self.record(Fact::Project(project)));
        Ok(())
    }

    fn set_user(&mut self, entry: UserEntry, is_new: bool) -> Outcome {
        check_name(&entry.name)?;
        check_presence(Party::User, &entry.name, self.registry.users.contains_key(&entry.name), is_new)?;
        at_most(self.registry.users.len() + usize::from(is_new), MAX_RECORDS)?;
        if let Some(project) = &entry.default_project {
            check_presence(Party::Project, project, self.registry.projects.contains_key(project), false)?;
        }
        self.record(Fact::User(entry));
        Ok(())
    }

    /// Their usage goes with them.
    fn remove(&mut self, party: Party, names: Vec<String>, now: Timestamp) -> Outcome {
        at_most(names.len(), MAX_LISTED)?;
        let registry = &self.registry;
        for name in &names {
            let (is_there, is_in_tree) = match party {
                Party::User => (registry.users.contains_key(name), registry.tree.has_user(name)),
                Party::Project => {
                    (registry.projects.contains_key(name), registry.tree.project(name).is_some())
                }
            };
            check_presence(party, name, is_there, false)?;
            require(!is_in_tree, || ShareError::InTree(party, name.clone()))?;
        }
        let leaving: HashSet<&String> = names.iter().collect();
        let leaver = |payer: &Payer| {
            let name = if party == Party::User { &payer.user } else { &payer.project };
            leaving.get(name.as_ref()?).map(|&name| name.clone())
        };
        let busy =
            self.ledger.books().filter(|&(account, book)| book.tasks > 0 || self.line.has_jobs(account));
        if let Some(name) = busy.filter_map(|(_, book)| leaver(&book.payer)).min() {
            return Err(ShareError::HasJobs(party, name));
        }
        for UserEntry { name, default_project, .. } in
            registry.users.values().filter(|_| party == Party::Project)
        {
            if let Some(project) = default_project.as_ref().filter(|project| leaving.contains(project)) {
                return Err(ShareError::DefaultProjectOf { project: project.clone(), user: name.clone() });
            }
        }
        self.ledger.revise(&self.tariff, now, |payer, history| {
            if leaver(payer).is_some() {
                *history = History { at: now, ..History::default() };
            }
        });
        self.journal.needs_rewrite = true;
        let gone = if party == Party::User { Fact::UserGone } else { Fact::ProjectGone };
        names.into_iter().for_each(|name| self.record(gone(name)));
        Ok(())
    }

    fn import(&mut self, Import { users, projects, usage }: Import) -> Outcome {
        users
            .iter()
            .flat_map(|user| [&user.name].into_iter().chain(&user.default_project))
            .try_for_each(|name| check_name(name))?;
        projects.iter().try_for_each(check_project)?;
        usage.iter().try_for_each(check_usage)?;
        let new_users = users.iter().filter(|user| !self.registry.users.contains_key(&user.name));
        at_most(self.registry.users.len() + new_users.count(), MAX_RECORDS)?;
        let new_accounts = usage.iter().filter(|(payer, _)| self.ledger.find(payer).is_none());
        at_most(self.ledger.len() + new_accounts.count(), MAX_RECORDS)?;
        self.set_tree(self.registry.tree.configured(), projects)?;
        users.into_iter().for_each(|user| self.record(Fact::User(user)));
        usage.into_iter().for_each(|(payer, history)| self.record(Fact::Imported(payer, history)));
        Ok(())
    }
}
