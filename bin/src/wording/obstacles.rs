//! What a job is waiting for.

use fairing_messages::job::{After, Dependency, Resources};
use fairing_messages::request::{Excess, Holder, Lack, Measure, Obstacle};

use super::refusals::shortfall;
use super::{count, moment, size, target};

/// Without an obstacle, the job has started since its row was read.
pub fn obstacle(obstacle: Option<&Obstacle>, wanted: &Resources) -> String {
    match obstacle {
        None => "starting".into(),
        Some(Obstacle::Held) => "held until `fairing release`".into(),
        Some(Obstacle::Restored) => {
            "held by a restore, since it may have run after the backup; `fairing release` runs it".into()
        }
        Some(Obstacle::SetAside(status)) => {
            format!("set aside because it exited with status {status}; `fairing release` runs it again")
        }
        Some(Obstacle::Dependency(Dependency { on, after })) => match (target(*on), after) {
            (job, After::Success) => format!("waiting for job {job} to succeed"),
            (job, After::Failure) => format!("waiting for job {job} to fail"),
            (job, After::Any) => format!("waiting for job {job} to end"),
            (job, After::Start) => format!("waiting for job {job} to start"),
            (job, After::EachTask) => format!("waiting for the matching tasks of job {job} to succeed"),
            (job, After::EachTaskEnd) => format!("waiting for the matching tasks of job {job} to end"),
        },
        Some(Obstacle::Namesake) => "waiting for its owner's earlier jobs of that name to end".into(),
        Some(Obstacle::Begin(at)) => format!("waiting for its start time, {}", moment(*at)),
        Some(Obstacle::ArrayLimit(limit)) => {
            format!("waiting because the array may run only {} at once", count(*limit, "task"))
        }
        Some(Obstacle::Quota(over)) => format!("waiting because {}", excess(over)),
        Some(Obstacle::Behind(job)) => format!("waiting behind job {job}"),
        Some(Obstacle::HostsDown) => "waiting for a host that is not up; see `fairing hosts`".into(),
        Some(Obstacle::Impossible(why)) => format!("waiting for the cluster to change: {}", shortfall(why)),
        Some(Obstacle::Resources { lack: Lack::Reserved(job), .. }) => {
            let short = if wanted.time.is_some() { "a shorter" } else { "a short" };
            format!(
                "waiting because what is free is reserved for job {job}; {short} --time may let it go first"
            )
        }
        Some(Obstacle::Resources { lack, behind, start }) => {
            let behind = behind.map(|job| format!("behind job {job} ")).unwrap_or_default();
            let start = start.map(|at| format!(", and should start by {}", moment(at))).unwrap_or_default();
            format!("waiting {behind}for {}{start}", lacking(lack, wanted))
        }
    }
}

fn lacking(lack: &Lack, wanted: &Resources) -> String {
    let slots = u64::from(wanted.ranks) * u64::from(wanted.cpus);
    let hosts = wanted.hosts.map(|hosts| format!(" on {}", count(hosts, "host"))).unwrap_or_default();
    match lack {
        Lack::Memory if wanted.memory > 0 => format!("{} of free memory per host", size(wanted.memory)),
        Lack::Memory => format!("{} of free memory per slot", size(wanted.memory_per_slot)),
        Lack::Gpus => format!("{} per host", count(wanted.gpus, "free GPU")),
        Lack::Consumable(name) => format!("enough of {name} to be free"),
        _ if wanted.is_exclusive => format!("hosts to itself, with {}{hosts}", count(slots, "slot")),
        _ => format!("{}{hosts}", count(slots, "free slot")),
    }
}

pub(super) fn excess(Excess { holder, measure, limit, held, wanted, kept_for }: &Excess) -> String {
    let amount = |number: u64| match measure {
        Measure::Jobs => count(number, "job"),
        Measure::Running => count(number, "running task"),
        Measure::Slots => count(number, "slot"),
        Measure::Memory => format!("{} of memory", size(number)),
        Measure::Gpus => count(number, "GPU"),
    };
    let holder = match holder {
        Holder::User(name) => format!("user {name}"),
        Holder::Project(name) => format!("project {name}"),
    };
    match (held, kept_for) {
        (_, Some(job)) => {
            format!("{holder} may have {} at once, and the rest is kept for job {job}", amount(*limit))
        }
        (0, _) => format!("{holder} may have {} at once, and this needs {}", amount(*limit), amount(*wanted)),
        _ => format!("{holder} may have {} at once, and has {}", amount(*limit), amount(*held)),
    }
}
