//! Why something cannot be done, now or ever.

use std::io::ErrorKind;

use fairing_messages::job::Needs;
use fairing_messages::request::{Invalid, Limit, Refusal, Shortfall};
use fairing_node::client::{ClientError, FenceFailure};

use super::obstacles::excess;
use super::{count, duration, fence_error, size};

pub fn error(error: &anyhow::Error) -> String {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientError::Refused(why)), _) => refusal(why),
        (Some(ClientError::NoAgent { folder, cause }), _) if cause.kind() == ErrorKind::PermissionDenied => {
            format!("cannot use the agent in {}: {cause}", folder.display())
        }
        (Some(no_agent @ ClientError::NoAgent { .. }), _) => {
            format!("{no_agent}; start `fairing agent`, or set FAIRING_DIR to its folder")
        }
        (Some(ClientError::NoManager { maybe_done: false }), _) => refusal(&Refusal::ManagerAway),
        (Some(ClientError::NoManager { maybe_done: true }), _) => refusal(&Refusal::ManagerLost),
        (_, Some(FenceFailure::Failed { sequence, error })) => fence_error(*sequence, error),
        (_, Some(FenceFailure::NotInStep)) => {
            "this command works only inside a step; start it with `fairing run`".into()
        }
        _ => format!("{error:#}"),
    }
}

pub fn refusal(refusal: &Refusal) -> String {
    match refusal {
        Refusal::ManagerAway => "this host's agent cannot reach the manager; check that the manager's agent is running".into(),
        Refusal::ManagerLost => "the manager did not answer, and may still have acted; check with `fairing jobs` before you try again".into(),
        Refusal::OnlyUser(uid) => format!("this agent runs without root, and serves only user {uid}"),
        Refusal::RootNotTrusted(host) => format!("root on {host} has no authority here; use the manager's host, or add {host} to admin_hosts"),
        Refusal::NotAdministrator => "only an administrator may do that".into(),
        Refusal::NotAdminHost(host) => format!("administrators have no authority on {host}; use the manager's host, or add {host} to admin_hosts"),
        Refusal::NotOwner { owner } => format!("the job belongs to {owner}"),
        Refusal::UnknownJob(job) => format!("there is no job {job} on record"),
        Refusal::UnknownTask(task) => format!("job {} has no task {}", task.job, task.index),
        Refusal::UnknownQueue(queue, known) => format!("there is no queue {queue:?}; the cluster has {}", known.join(", ")),
        Refusal::QueueIsClosed(queue) => format!("the queue {queue} is for other users and projects"),
        Refusal::UnknownProject(name) => format!("the cluster has no project {name:?}"),
        Refusal::ProjectIsClosed(name) => format!("the job's owner is not a member of the project {name}"),
        Refusal::TooLong { queue, most } => format!("the queue {queue} allows at most {}", duration(*most)),
        Refusal::UnknownConsumable(name) => format!("the cluster has no resource {name:?}; `fairing config show` lists its consumables"),
        Refusal::OverQuota(over) => excess(over),
        Refusal::StepTooBig(job, lack) => format!("the step does not fit in job {job}: {}", shortfall_in_job(lack)),
        Refusal::PartlyRunning => "its resources, queue and project cannot change while some of its tasks run".into(),
        Refusal::MayNotRerun => "only a batch job can be requeued, and without --rerun only by its owner".into(),
        Refusal::Invalid(Invalid::TaskByTask(job)) => format!("--after-each needs two whole arrays, and job {job} to have every index of this one"),
        Refusal::NameTaken(host) => format!("the cluster already has a host named {host}"),
        Refusal::UnknownHost(host) => format!("the cluster has no host {host}"),
        Refusal::HostIsBusy { host, running } => format!("{host} is running {}; drain it, and wait for them or cancel them", count(*running, "task")),
        Refusal::HostIsManager => "that is the manager's own host".into(),
        Refusal::Configuration(problem) => format!("the settings stay as they were: {problem}"),
        Refusal::NothingRunning => "nothing of it is running".into(),
        Refusal::Invalid(Invalid::ArrayLimit) => "only an array can have a limit on its running tasks".into(),
        Refusal::Invalid(Invalid::Simulation) => "only a batch job with a time limit can be simulated".into(),
        Refusal::Invalid(Invalid::Warning) => "the time in --signal must be less than the time limit".into(),
        Refusal::NotWaiting => "the job has nothing left that is waiting to start".into(),
        Refusal::NotRunning => "the job is not running, so no step can start in it".into(),
        Refusal::WholeJobsOnly => "only a whole job can be held, released or altered".into(),
        Refusal::Impossible(lack) => format!("the request can never be met: {}", shortfall(lack)),
        Refusal::Invalid(Invalid::Zero) => "ranks, hosts, CPUs, tasks and time must each be above zero".into(),
        Refusal::Invalid(Invalid::FewerRanksThanHosts { ranks, hosts }) => format!("{} cannot be spread over {hosts} hosts; raise -n or lower -N", count(*ranks, "rank")),
        Refusal::Invalid(Invalid::Name) => "a name may not be empty or hold control characters".into(),
        Refusal::Invalid(Invalid::Program) => "the job's program, folder or output path is not valid".into(),
        Refusal::OverLimit { what, limit } => over_limit(*what, *limit),
        Refusal::Store(trouble) => format!("the manager cannot use its store: {trouble}"),
    }
}

pub(super) fn shortfall(shortfall: &Shortfall) -> String {
    match *shortfall {
        Shortfall::NoHosts => "no host offers slots to this user".into(),
        Shortfall::NoSuchHosts { ref queue, ref needs } => {
            let Needs { features, hosts, not_hosts, .. } = needs.as_deref().cloned().unwrap_or_default();
            let features = features.into_iter().map(|feature| format!("has the feature {feature}"));
            let lists = hosts
                .map(|list| format!("is among {list}"))
                .into_iter()
                .chain(not_hosts.map(|list| format!("is outside {list}")));
            let tests: Vec<String> =
                ["offers slots".into()].into_iter().chain(features).chain(lists).collect();
            format!("no host of the queue {queue} {}", tests.join(" and "))
        }
        Shortfall::Consumable { ref name, wanted, largest, is_pooled } => match is_pooled {
            true => format!("it needs {wanted} of {name}, and the cluster has {largest}"),
            false => format!("it needs {wanted} of {name} on a host, and the most that one has is {largest}"),
        },
        Shortfall::MemoryPerSlot { slots, each, largest } => {
            format!(
                "it needs {slots} × {} of memory on a host, and the largest has {}",
                size(each),
                size(largest)
            )
        }
        Shortfall::Cpus { wanted, largest } => {
            format!("a rank needs {wanted} slots, and the largest host has {largest}")
        }
        Shortfall::Memory { wanted, largest } => {
            format!("it needs {} of memory on a host, and the largest has {}", size(wanted), size(largest))
        }
        Shortfall::Gpus { wanted, largest } => {
            format!("it needs {} on a host, and the most that one has is {largest}", count(wanted, "GPU"))
        }
        Shortfall::Hosts { wanted, slots_each, suitable } => {
            format!(
                "it needs {} with room for {}, and finds {suitable}",
                count(wanted, "host"),
                count(slots_each, "slot")
            )
        }
        Shortfall::Slots { ranks, cpus, room_for } => {
            format!(
                "it needs {} × {}, and the hosts have room for {}",
                count(ranks, "rank"),
                count(cpus, "slot"),
                count(room_for, "such rank")
            )
        }
    }
}

fn shortfall_in_job(lack: &Shortfall) -> String {
    match *lack {
        Shortfall::NoHosts | Shortfall::NoSuchHosts { .. } | Shortfall::Consumable { .. } => {
            "the job has none of those hosts".into()
        }
        Shortfall::MemoryPerSlot { slots, each, largest } => {
            format!(
                "it needs {slots} × {} of memory on a host, and the job has {}",
                size(each),
                size(largest)
            )
        }
        Shortfall::Cpus { wanted, largest } => {
            format!("a rank needs {wanted} slots, and the job has at most {largest} on a host")
        }
        Shortfall::Memory { wanted, largest } => {
            format!("it needs {} of memory on a host, and the job has {}", size(wanted), size(largest))
        }
        Shortfall::Gpus { wanted, largest } => {
            format!("it needs {} on a host, and the job has {largest}", count(wanted, "GPU"))
        }
        Shortfall::Hosts { wanted, slots_each, suitable } => format!(
            "it needs {} with {} each, and the job has {suitable}",
            count(wanted, "host"),
            count(slots_each, "slot")
        ),
        Shortfall::Slots { ranks, cpus, room_for } => format!(
            "it needs {} × {}, and the job has room for {}",
            count(ranks, "rank"),
            count(cpus, "slot"),
            count(room_for, "such rank")
        ),
    }
}

fn over_limit(what: Limit, limit: u64) -> String {
    match what {
        Limit::NameBytes => format!("a name may have at most {limit} bytes"),
        Limit::PathBytes => format!("a path may have at most {limit} bytes"),
        Limit::ScriptBytes => format!("a script may be at most {}", size(limit)),
        Limit::ArgumentBytes => format!("the arguments and environment may be at most {}", size(limit)),
        Limit::ArrayTasks => format!("an array may have at most {limit} tasks"),
        Limit::TasksFollowed => {
            format!("an array's tasks times its --after-each arrays may be at most {limit}")
        }
        Limit::Dependencies => format!("a job may depend on at most {limit} others"),
        Limit::TasksOneByOne => format!("an array with --after-each may have at most {limit} tasks"),
        Limit::NoteBytes => format!("a job's comment and other notes may be at most {}", size(limit)),
        Limit::Needs => format!("a job may name at most {limit} features and resources"),
        Limit::Ranks => format!("a job may have at most {limit} ranks"),
        Limit::QueuedJobs => format!("the queue is full, at {limit} jobs; try again when some have ended"),
        Limit::QueuedBytes => format!(
            "the queue is full, at {} of scripts and environments; try again when some jobs have ended",
            size(limit)
        ),
        Limit::Checkups => format!("{limit} checkups are under way already; try again in a few seconds"),
        Limit::Hosts => format!("simulated hosts may bring a cluster to at most {limit} hosts"),
        Limit::Slots => format!("a host may have at most {limit} slots"),
        Limit::Periods => format!("a report may have at most {limit} periods"),
        Limit::OpenRequests => format!("a connection may have at most {limit} requests open"),
    }
}
