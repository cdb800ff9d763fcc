//! The share tree, and the usage that it weighs. [`Fact`] and what it holds are also stored as JSON.

use serde::{Deserialize, Serialize};

use crate::job::Usage;
use crate::{AttemptId, HostName, Timestamp};

/// The leaf that stands for every user who has none of their own.
pub const DEFAULT_LEAF: &str = "default";
pub const ROOT_NAME: &str = "Root";

pub const MAX_NODES: usize = 50_000;
/// Levels below the root.
pub const MAX_DEPTH: u32 = 32;
pub const MAX_NAME_BYTES: usize = 128;

/// A tree is a list of these in depth-first order, so that no type is recursive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// The root's is 0.
    pub depth: u32,
    pub name: String,
    pub shares: u32,
    /// What its file called it. What counts is whether a project has its name.
    pub marked_project: bool,
}

/// The names from the root down to a node, without the root's own.
pub type NodePath = Vec<String>;

/// Grid Engine's record of a user. Only `default_project` has an effect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserEntry {
    pub name: String,
    pub override_tickets: u32,
    pub functional_shares: u32,
    pub delete_time: u64,
    pub default_project: Option<String>,
}

/// Grid Engine's record of a project. Its two lists name users, and its numbers have no effect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProjectEntry {
    pub name: String,
    pub override_tickets: u32,
    pub functional_shares: u32,
    pub allowed: Vec<String>,
    pub excluded: Vec<String>,
}

/// As usage: slot-seconds, GiB-seconds, GiB and GPU-seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Amounts {
    pub cpu: f64,
    pub mem: f64,
    pub io: f64,
    pub gpu: f64,
}

/// Usage up to a moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub decayed: Amounts,
    pub long_term: Amounts,
    pub at: Timestamp,
}

/// Whose usage it is: a user's outside projects, a user's in a project, or a whole project's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Payer {
    pub user: Option<String>,
    pub project: Option<String>,
}

/// What a site brings along. It replaces what the same payers brought before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Import {
    pub users: Vec<UserEntry>,
    pub projects: Vec<ProjectEntry>,
    pub usage: Vec<(Payer, History)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ShareRequest {
    Report,
    Tree,
    Users,
    Projects,
    /// For administrators. It is made whole or not at all.
    Edit(Edit),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    /// `add_projects` makes a project of each node that is marked as one.
    SetTree {
        nodes: Vec<Node>,
        add_projects: bool,
    },
    RemoveTree,
    /// `add` makes the nodes that are missing.
    SetNodes {
        shares: Vec<(NodePath, u32)>,
        add: bool,
    },
    RemoveNodes(Vec<NodePath>),
    SetUser {
        entry: UserEntry,
        is_new: bool,
    },
    RemoveUsers(Vec<String>),
    SetProject {
        entry: ProjectEntry,
        is_new: bool,
    },
    RemoveProjects(Vec<String>),
    /// Long-term usage stays.
    ClearUsage,
    Import(Import),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ShareReply {
    Report(Report),
    /// Empty if there is none.
    Tree(Vec<Node>),
    Users(Vec<UserEntry>),
    Projects(Vec<ProjectEntry>),
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub at: Timestamp,
    /// Without a tree, the rows are those of a root and a `default` leaf.
    pub has_tree: bool,
    /// In depth-first order.
    pub rows: Vec<Row>,
    /// Users with jobs that have no place in the tree.
    pub outsiders: Vec<String>,
}

/// Its fields are those of `fairing shares --json`. Levels, targets and shares of usage are fractions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub path: String,
    pub depth: u32,
    pub leaf: bool,
    pub user: Option<String>,
    pub project: Option<String>,
    pub shares: u32,
    /// Tasks.
    pub running: u64,
    /// Jobs that wait for nothing but their turn.
    pub pending: u64,
    pub level: f64,
    pub total: f64,
    pub long_target: f64,
    pub short_target: f64,
    pub actual_share: f64,
    pub usage: f64,
    /// These two are zero except for users and projects.
    pub decayed: Amounts,
    pub long_term: Amounts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShareError {
    /// `node` is its position in the list.
    Tree {
        node: u32,
        name: String,
        fault: TreeFault,
    },
    NoTree,
    NoNode(NodePath),
    BadName(String),
    BadUsage(Payer),
    Unknown(Party, String),
    Exists(Party, String),
    InTree(Party, String),
    HasJobs(Party, String),
    DefaultProjectOf {
        project: String,
        user: String,
    },
    TooManyRecords {
        limit: u64,
    },
    ReportTooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Party {
    User,
    Project,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TreeFault {
    /// The depths are not those of one tree in depth-first order.
    Shape,
    TooManyNodes,
    TooDeep,
    BadName,
    SiblingTwice,
    UserTwice,
    ProjectTwice,
    NestedProject,
    DefaultHasChildren,
}

/// A later fact about the same thing replaces an earlier one, so reading one twice does no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Tree(Vec<Node>),
    User(UserEntry),
    UserGone(String),
    Project(ProjectEntry),
    ProjectGone(String),
    /// The payer's running tasks are charged up to the history's time, and no further.
    Earned(Payer, History),
    Imported(Payer, History),
    /// Measured use that has been charged.
    Reading(AttemptId, HostName, Usage, Timestamp),
}

/// A durable change to the tree or to usage.
#[derive(Clone, Debug)]
pub struct ShareChange {
    pub facts: Vec<Fact>,
    /// All earlier facts can go.
    pub is_whole: bool,
}

/// All such changes, as a manager finds them when it starts.
#[derive(Clone, Debug, Default)]
pub struct StoredShares {
    /// Oldest first.
    pub facts: Vec<Fact>,
}
