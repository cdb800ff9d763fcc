//! A site's policy, as its configuration gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fairing_messages::host::{ClusterView, HostTraits, HostView, Load, QueueView, Spread};
use fairing_messages::job::{JobSpec, User};
use fairing_messages::request::Refusal;
use fairing_messages::{HostList, HostName, Size};
use serde::{Deserialize, Serialize};

/// It exists whether or not it is configured.
pub const DEFAULT_QUEUE: &str = "default";

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub backfill: bool,
    pub default_queue: String,
    /// For each slot of a job that names no memory.
    pub default_memory: Option<Size>,
    pub queues: BTreeMap<String, QueueRules>,
    pub projects: BTreeMap<String, ProjectRules>,
    /// A host gets all that apply to it.
    pub hosts: BTreeMap<HostList, HostRules>,
    /// For the whole cluster.
    pub consumables: BTreeMap<String, u64>,
    pub load_thresholds: Load,
    pub limits: Limits,
    pub parallel_environments: BTreeMap<String, Spread>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueueRules {
    pub hosts: Option<HostList>,
    /// With either list, a job needs its owner or its project to be on one. A mere label is no project.
    pub users: Option<BTreeSet<String>>,
    pub projects: Option<BTreeSet<String>>,
    #[serde(with = "humantime_serde")]
    pub default_time: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub max_time: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectRules {
    /// Without it, the share tree says who is a member.
    pub users: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostRules {
    pub features: BTreeSet<String>,
    pub consumables: BTreeMap<String, u64>,
    pub load_thresholds: Load,
}

/// By name. The entry `default` stands for each name that has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub users: BTreeMap<String, Quota>,
    pub projects: BTreeMap<String, Quota>,
}

/// The most at any one time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    /// Jobs that have not ended. An array is one.
    pub jobs: Option<u64>,
    /// Tasks.
    pub running: Option<u64>,
    pub slots: Option<u64>,
    pub memory: Option<Size>,
    pub gpus: Option<u64>,
}

impl Default for Rules {
    fn default() -> Self {
        let (default_memory, queues, hosts, consumables, load_thresholds, limits) = Default::default();
        let default_queue = DEFAULT_QUEUE.into();
        Self {
            backfill: true,
            default_queue,
            default_memory,
            queues,
            projects: BTreeMap::new(),
            hosts,
            consumables,
            load_thresholds,
            limits,
            parallel_environments: BTreeMap::new(),
        }
    }
}

impl Rules {
    pub fn queue_names(&self) -> impl Iterator<Item = &str> {
        let implied = (!self.queues.contains_key(DEFAULT_QUEUE)).then_some(DEFAULT_QUEUE);
        implied.into_iter().chain(self.queues.keys().map(String::as_str))
    }

    pub fn queues_of(&self, host: &HostName) -> BTreeSet<String> {
        let list = |queue: &str| self.queues.get(queue)?.hosts.as_ref();
        self.queue_names()
            .filter(|queue| list(queue).is_none_or(|list| list.contains(host)))
            .map(Into::into)
            .collect()
    }

    pub fn of_host(&self, host: &HostName) -> HostRules {
        let mut all = HostRules { load_thresholds: self.load_thresholds.clone(), ..HostRules::default() };
        for (_, rules) in self.hosts.iter().filter(|(list, _)| list.contains(host)) {
            all.features.extend(rules.features.clone());
            all.consumables.extend(rules.consumables.clone());
            all.load_thresholds.extend(rules.load_thresholds.clone());
        }
        all
    }

    pub fn describe(&self, hosts: Vec<HostView>) -> ClusterView {
        let host = |view: HostView| {
            let (queues, HostRules { features, consumables, .. }) =
                (self.queues_of(&view.name), self.of_host(&view.name));
            (view, HostTraits { queues, features, consumables })
        };
        let queue = |name: &str| {
            let QueueRules { users, projects, default_time, max_time, .. } =
                self.queues.get(name).cloned().unwrap_or_default();
            QueueView {
                name: name.into(),
                is_default: name == self.default_queue,
                users,
                projects,
                default_time,
                max_time,
            }
        };
        ClusterView {
            hosts: hosts.into_iter().map(host).collect(),
            queues: self.queue_names().map(queue).collect(),
            consumables: self.consumables.clone(),
            default_memory: self.default_memory.map(|size| size.0),
            parallel_environments: self.parallel_environments.clone(),
        }
    }

    /// Fills in the site's defaults, and checks the job against its queue.
    pub fn apply(&self, spec: &mut JobSpec, owner: &User, is_in_project: bool) -> Result<(), Refusal> {
        if spec.queue.is_empty() {
            spec.queue.clone_from(&self.default_queue);
        }
        let wanted = &mut spec.resources;
        // A site that limits the jobs that ask for nothing means to limit them all.
        wanted.may_exceed_memory &= self.default_memory.is_none();
        if wanted.memory == 0 && wanted.memory_per_slot == 0 && !wanted.is_exclusive {
            wanted.memory_per_slot = self.default_memory.map_or(0, |size| size.0);
        }
        let is_known = |name: &String| {
            self.consumables.contains_key(name)
                || self.hosts.values().any(|host| host.consumables.contains_key(name))
        };
        if let Some(name) =
            spec.needs.iter().flat_map(|needs| needs.consumables.keys()).find(|name| !is_known(name))
        {
            return Err(Refusal::UnknownConsumable(name.clone()));
        }
        let Some(queue) = self.queues.get(&spec.queue) else {
            let unknown =
                || Refusal::UnknownQueue(spec.queue.clone(), self.queue_names().map(Into::into).collect());
            return (spec.queue == DEFAULT_QUEUE).then_some(()).ok_or_else(unknown);
        };
        let project = spec.project.as_deref().filter(|_| is_in_project);
        if !is_open(&queue.users, |user| user == owner.name, &queue.projects, |name| Some(name) == project) {
            return Err(Refusal::QueueIsClosed(spec.queue.clone()));
        }
        wanted.time = wanted.time.or(queue.default_time).or(queue.max_time);
        match queue.max_time.filter(|&most| wanted.time > Some(most)) {
            Some(most) => Err(Refusal::TooLong { queue: spec.queue.clone(), most }),
            None => Ok(()),
        }
    }
}

/// Whether a queue with these lists takes a job of one of these users or projects.
pub fn is_open(
    users: &Option<BTreeSet<String>>,
    is_user: impl Fn(&str) -> bool,
    projects: &Option<BTreeSet<String>>,
    is_project: impl Fn(&str) -> bool,
) -> bool {
    users.is_none() && projects.is_none()
        || users.iter().flatten().any(|name| is_user(name))
        || projects.iter().flatten().any(|name| is_project(name))
}
