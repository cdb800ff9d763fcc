//! The `SLURM_*` variables of jobs and steps.

use std::ffi::OsString;

use fairing_messages::job::JobRecord;
use fairing_messages::request::Allocation;
use fairing_messages::step::{Layout, Variable};
use fairing_messages::{AttemptId, HostName};
use fairing_node::client::{Client, ClientError};
use fairing_node::{Facts, Greeting};

use super::job::note;
use super::{CLUSTER, hostlist, ids, request, values};

/// Names a file that grows by a byte for each step of the job.
pub const STEP_COUNTER: &str = "FAIRING_STEP_COUNTER";

pub type Variables = Vec<(String, String)>;

/// A running task, as far as its variables need it.
pub struct Granted {
    pub record: JobRecord,
    pub attempt: AttemptId,
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub name: HostName,
    pub tasks: u32,
    pub cpus: u32,
}

pub fn greet(facts: &Facts<'_>) -> Greeting {
    let nodes =
        facts.seats.iter().map(|seat| Node { name: seat.host.clone(), tasks: seat.ranks, cpus: seat.slots });
    let granted = Granted { record: facts.record.clone(), attempt: facts.attempt, nodes: nodes.collect() };
    let mut all = granted.of_job();
    if let Some(here) = facts.seats.first() {
        all.extend(
            ["SLURM_GTIDS", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_PROCID"].map(|name| pair(name, 0)),
        );
        all.extend([pair("SLURMD_NODENAME", &here.host), pair("SLURM_CPUS_ON_NODE", here.slots)]);
        if !here.gpus.is_empty() {
            let gpus = here.gpus.iter().map(u32::to_string).collect::<Vec<_>>();
            all.push(pair("SLURM_JOB_GPUS", gpus.join(",")));
        }
    }
    let counter = (STEP_COUNTER.into(), facts.temporary.join(".steps").into());
    let variables = all.into_iter().map(|(name, value)| (name, OsString::from(value))).chain([counter]);
    Greeting { variables: variables.collect(), ..Greeting::default() }
}

fn pair(name: &str, value: impl ToString) -> (String, String) {
    (name.into(), value.to_string())
}

impl Granted {
    pub fn read(client: &mut Client, allocation: &Allocation) -> Result<Self, ClientError> {
        let listing = client.list_jobs([allocation.attempt.task.job], true)?.jobs.pop();
        let record = listing.ok_or(ClientError::Unexpected)?.record;
        let whole = if allocation.resources.is_exclusive { client.hosts()? } else { Vec::new() };
        let node = |&(ref name, tasks): &(HostName, u32)| {
            let profile = whole.iter().find(|host| host.name == *name).and_then(|host| host.profile.as_ref());
            let cpus =
                profile.map_or(tasks * allocation.resources.cpus, |profile| profile.hardware.capacity.slots);
            Node { name: name.clone(), tasks, cpus }
        };
        Ok(Self { record, attempt: allocation.attempt, nodes: allocation.hosts.iter().map(node).collect() })
    }

    pub fn index(&self) -> Option<u32> {
        self.record.spec.array.as_ref().map(|_| self.attempt.task.index)
    }

    pub fn number(&self) -> String {
        ids::number(self.record.id, self.index())
    }

    /// Whether it asked for a number of tasks, or has only the one on each node that Slurm assumes.
    pub fn counts_tasks(&self) -> bool {
        let spec = &self.record.spec;
        spec.resources.ranks as usize > self.nodes.len()
            || ["ntasks", "ntasks-per-node"].iter().any(|option| note(spec, option).is_some())
    }

    pub fn of_job(&self) -> Variables {
        let (JobRecord { id, owner, origin, spec, .. }, wanted) = (&self.record, self.record.spec.resources);
        let mut all = vec![
            pair("SLURM_CLUSTER_NAME", CLUSTER),
            pair("SLURM_JOB_CPUS_PER_NODE", hostlist::counts(self.nodes.iter().map(|node| node.cpus))),
            pair("SLURM_JOB_GID", owner.gid),
            pair("SLURM_JOB_NAME", &spec.name),
            pair("SLURM_JOB_PARTITION", &spec.queue),
            pair("SLURM_JOB_QOS", note(spec, "qos").unwrap_or("normal")),
            pair("SLURM_JOB_UID", owner.uid),
            pair("SLURM_JOB_USER", &owner.name),
            pair("SLURM_SUBMIT_HOST", origin),
        ];
        // Launchers start this many on each node, which is all that fit unless the job has said otherwise.
        let tasks = |node: &Node| if self.counts_tasks() { node.tasks } else { node.cpus / wanted.cpus };
        all.push(pair("SLURM_TASKS_PER_NODE", hostlist::counts(self.nodes.iter().map(tasks))));
        let twins = [
            ("SLURM_JOB_ID", "SLURM_JOBID", Some(self.number())),
            (
                "SLURM_JOB_NODELIST",
                "SLURM_NODELIST",
                Some(hostlist::compress(self.nodes.iter().map(|node| &node.name))),
            ),
            ("SLURM_JOB_NUM_NODES", "SLURM_NNODES", Some(self.nodes.len().to_string())),
            ("SLURM_NTASKS", "SLURM_NPROCS", self.counts_tasks().then(|| wanted.ranks.to_string())),
        ];
        for (name, old_name, value) in twins {
            all.extend(value.iter().flat_map(|value| [pair(name, value), pair(old_name, value)]));
        }
        let above_zero = |number: u64| (number > 0).then(|| number.to_string());
        let noted = |option| note(spec, option).map(String::from);
        let optional = [
            (
                "SLURM_CPUS_PER_TASK",
                (wanted.cpus > 1 || noted("cpus-per-task").is_some()).then(|| wanted.cpus.to_string()),
            ),
            ("SLURM_GPU_BIND", noted("gpu-bind")),
            ("SLURM_GPUS", noted("gpus")),
            ("SLURM_GPUS_ON_NODE", above_zero(wanted.gpus.into())),
            ("SLURM_GPUS_PER_NODE", noted("gpus-per-node")),
            ("SLURM_GPUS_PER_TASK", noted("gpus-per-task")),
            ("SLURM_JOB_ACCOUNT", spec.project.clone()),
            ("SLURM_MEM_PER_CPU", above_zero(values::megabytes(wanted.memory_per_slot))),
            ("SLURM_MEM_PER_NODE", above_zero(values::megabytes(wanted.memory))),
            ("SLURM_NTASKS_PER_GPU", noted("ntasks-per-gpu")),
            ("SLURM_NTASKS_PER_NODE", noted("ntasks-per-node")),
            ("SLURM_OPEN_MODE", noted("open-mode").map(|mode| mode.chars().take(1).collect())),
            ("SLURM_RESTART_COUNT", above_zero(self.attempt.number.saturating_sub(1).into())),
            ("SLURM_SUBMIT_DIR", noted(request::SUBMIT_DIR)),
        ];
        all.extend(optional.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        if let Some(indexes) = spec.array.as_ref().map(|array| &array.indexes) {
            let stride =
                indexes.to_string().split_once(':').and_then(|(_, stride)| stride.parse::<u32>().ok());
            all.extend([
                pair("SLURM_ARRAY_JOB_ID", id),
                pair("SLURM_ARRAY_TASK_COUNT", indexes.len()),
                pair("SLURM_ARRAY_TASK_ID", self.attempt.task.index),
                pair("SLURM_ARRAY_TASK_MAX", indexes.last().unwrap_or(0)),
                pair("SLURM_ARRAY_TASK_MIN", indexes.first().unwrap_or(0)),
                pair("SLURM_ARRAY_TASK_STEP", stride.unwrap_or(1)),
            ]);
        }
        all
    }

    /// `own` are the step's own, and stand over the job's.
    pub fn of_step(&self, number: u32, layout: &Layout, own: Variables) -> Vec<(String, Variable)> {
        let tasks = hostlist::counts((0..layout.host_count()).map(|host| layout.ranks(host).len() as u32));
        let of_step = [
            pair("SLURM_NNODES", layout.host_count()),
            pair("SLURM_NPROCS", layout.size()),
            pair("SLURM_NTASKS", layout.size()),
            pair("SLURM_STEPID", number),
            pair("SLURM_STEP_ID", number),
            pair("SLURM_STEP_NODELIST", hostlist::compress(layout.hosts())),
            pair("SLURM_STEP_NUM_NODES", layout.host_count()),
            pair("SLURM_STEP_NUM_TASKS", layout.size()),
            pair("SLURM_STEP_TASKS_PER_NODE", &tasks),
            pair("SLURM_TASKS_PER_NODE", &tasks),
        ];
        let cpus: std::collections::HashMap<_, _> =
            self.nodes.iter().map(|node| (&node.name, node.cpus)).collect();
        let of_rank = [
            ("SLURMD_NODENAME", Variable::Host),
            (
                "SLURM_CPUS_ON_NODE",
                Variable::ByHost(layout.hosts().map(|host| cpus.get(host).copied().unwrap_or(0)).collect()),
            ),
            ("SLURM_GTIDS", Variable::RanksOnHost),
            ("SLURM_LOCALID", Variable::LocalRank),
            ("SLURM_NODEID", Variable::ByHost((0..layout.host_count()).collect())),
            ("SLURM_PROCID", Variable::Rank),
        ];
        let texts: std::collections::BTreeMap<_, _> =
            self.of_job().into_iter().chain(of_step).chain(own).collect();
        let texts = texts.into_iter().map(|(name, value)| (name, Variable::Text(value)));
        texts.chain(of_rank.map(|(name, variable)| (name.into(), variable))).collect()
    }
}
