//! What is said about the share tree.

use std::collections::BTreeSet;

use fairing_messages::share::{
    Import, MAX_DEPTH, MAX_NAME_BYTES, MAX_NODES, Party, ProjectEntry, Report, ShareError, TreeFault,
    UserEntry,
};

use super::{count, say};
use crate::dialect::people::uid_of;

const NAMES_SHOWN: usize = 10;

pub fn party(party: Party) -> &'static str {
    match party {
        Party::User => "user",
        Party::Project => "project",
    }
}

pub fn error(error: &ShareError) -> String {
    match error {
        ShareError::Tree { name, fault, .. } => tree_fault(name, *fault),
        ShareError::NoTree => "there is no share tree; `fairing shares set FILE` makes one".into(),
        ShareError::NoNode(path) => format!("the share tree has no node /{}", path.join("/")),
        ShareError::BadName(name) if name == "default" => "the name default is kept for the share tree".into(),
        ShareError::BadName(name) => tree_fault(name, TreeFault::BadName),
        ShareError::BadUsage(payer) => {
            let name = payer.user.as_deref().or(payer.project.as_deref()).unwrap_or_default();
            format!("the usage of {name} is negative or too large")
        }
        ShareError::Unknown(kind, name) => format!("{name} is not known as a {}", party(*kind)),
        ShareError::Exists(kind, name) => format!("{} \"{name}\" already exists", party(*kind)),
        ShareError::InTree(kind, name) => format!("{} {name} is in the share tree; remove its node first", party(*kind)),
        ShareError::HasJobs(kind, name) => format!("{} {name} has jobs; wait for them or cancel them first", party(*kind)),
        ShareError::DefaultProjectOf { project, user } => {
            format!("{project} is the default project of {user}; change that first with `qconf -Muser`")
        }
        ShareError::TooManyRecords { limit } => format!("that makes more than the limit of {limit} entries"),
        ShareError::ReportTooLarge => {
            "the tree has too many rows to send; `qconf -sst` shows it without usage, and `qconf -duser` removes users".into()
        }
    }
}

fn tree_fault(name: &str, fault: TreeFault) -> String {
    match fault {
        TreeFault::Shape => format!("{name} has no parent in the tree"),
        TreeFault::TooManyNodes => format!(
            "a tree may have at most {MAX_NODES} nodes; a `default` leaf stands for any number of users"
        ),
        TreeFault::TooDeep => format!("{name} is more than {MAX_DEPTH} levels below the root"),
        TreeFault::BadName => {
            format!(
                "{name:?} is not a name: use 1 to {MAX_NAME_BYTES} bytes, without blanks or any of / = , ;"
            )
        }
        TreeFault::SiblingTwice => format!("{name} is there twice under one parent"),
        TreeFault::UserTwice => {
            format!("{name} is there twice; a user may have one leaf in each project, and one outside them")
        }
        TreeFault::ProjectTwice => format!("project {name} is there twice; a project may have one node"),
        TreeFault::NestedProject => {
            format!("project {name} is inside another project, and projects cannot be nested")
        }
        TreeFault::DefaultHasChildren => "`default` stands for users, so it cannot have children".into(),
    }
}

pub fn imported(Import { users, projects, .. }: &Import) {
    say(format!(
        "imported {} and {}",
        count(users.len() as u64, "user"),
        count(projects.len() as u64, "project")
    ));
    warn_of_idle_fields(users, projects);
}

pub fn warn_of_idle_fields(users: &[UserEntry], projects: &[ProjectEntry]) {
    let users = users.iter().filter(|user| user.override_tickets > 0 || user.functional_shares > 0);
    let ticketed =
        projects.iter().filter(|project| project.override_tickets > 0 || project.functional_shares > 0);
    if let Some(names) = some_of(users.map(|user| &user.name).chain(ticketed.map(|project| &project.name))) {
        say(format!(
            "oticket and fshare are kept but have no effect, since only the share tree orders jobs: {names}"
        ));
    }
    let listed = BTreeSet::from_iter(
        projects.iter().flat_map(|project| project.allowed.iter().chain(&project.excluded)),
    );
    if let Some(names) = some_of(listed.into_iter().filter(|name| uid_of(name).is_none())) {
        say(format!("acl and xacl name users, and this host has no user called: {names}"));
    }
}

pub fn footnotes(report: &Report) {
    if !report.has_tree {
        say("no share tree is set, so all users are equal; `fairing shares set FILE` sets one");
    }
    if let Some(names) = some_of(report.outsiders.iter()) {
        say(format!("these users have jobs with no place in the tree, which run last: {names}"));
    }
}

fn some_of<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<String> {
    let shown = names.by_ref().take(NAMES_SHOWN).map(String::as_str).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => Some(shown).filter(|shown| !shown.is_empty()),
        more => Some(format!("{shown} and {more} more")),
    }
}
