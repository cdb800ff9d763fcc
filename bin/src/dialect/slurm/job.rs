//! What Slurm's listings say of a job or a task.

use fairing_messages::job::{After, Cause, Exit, JobSpec, OutputFiles, State, TaskRecord};
use fairing_messages::request::{Lack, Measure, Obstacle, Target};
use fairing_messages::{HostName, OsText, TaskId, Timestamp};

use super::{hostlist, ids, times, values};
use crate::dialect::people;
use crate::rows::Row;

/// A state's name, and its code.
pub type Status = (&'static str, &'static str);

pub const PENDING: Status = ("PENDING", "PD");
pub const RUNNING: Status = ("RUNNING", "R");
pub const SUSPENDED: Status = ("SUSPENDED", "S");
pub const COMPLETING: Status = ("COMPLETING", "CG");
pub const COMPLETED: Status = ("COMPLETED", "CD");
pub const FAILED: Status = ("FAILED", "F");
pub const CANCELLED: Status = ("CANCELLED", "CA");
pub const TIMEOUT: Status = ("TIMEOUT", "TO");
pub const OUT_OF_MEMORY: Status = ("OUT_OF_MEMORY", "OOM");
pub const NODE_FAIL: Status = ("NODE_FAIL", "NF");
pub const LIVE: [Status; 4] = [PENDING, RUNNING, SUSPENDED, COMPLETING];

/// Of a job that has asked for none, and is not held.
const USUAL_PRIORITY: i64 = 10_000;

pub fn note<'a>(spec: &'a JobSpec, key: &str) -> Option<&'a str> {
    spec.dialect.as_ref().filter(|dialect| dialect.name == super::NAME)?.notes.get(key).map(String::as_str)
}

pub fn or_null(text: Option<impl ToString>) -> String {
    text.map(|text| text.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "(null)".into())
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

pub struct Job<'a>(pub Row<'a>);

impl<'a> std::ops::Deref for Job<'a> {
    type Target = Row<'a>;

    fn deref(&self) -> &Row<'a> {
        &self.0
    }
}

impl<'a> Job<'a> {
    pub fn spec(&self) -> &'a JobSpec {
        &self.listing.record.spec
    }

    pub fn note(&self, key: &str) -> Option<&'a str> {
        note(self.spec(), key)
    }

    pub fn qos(&self) -> String {
        self.note("qos").unwrap_or("normal").into()
    }

    /// As in `3` or `3-10%2`.
    pub fn indexes(&self) -> Option<String> {
        let limit = self.spec().array.as_ref()?.limit.map(|limit| format!("%{limit}")).unwrap_or_default();
        self.task.map(|index| index.to_string()).or_else(|| Some(format!("{}{limit}", self.tasks.as_ref()?)))
    }

    /// As in `12`, `12_3` or `12_[3-10%2]`.
    pub fn label(&self) -> String {
        match self.tasks.as_ref().and_then(|_| self.indexes()) {
            Some(indexes) => format!("{}_[{indexes}]", self.id),
            None => ids::name(Target { job: self.id, index: self.task }),
        }
    }

    pub fn number(&self) -> String {
        ids::number(self.id, self.task)
    }

    /// A job whose hosts are silent is still running, since clients take a state that they do not know for an end.
    pub fn status(&self) -> Status {
        match self.state {
            State::Pending | State::Held => PENDING,
            State::Running if self.record.is_some_and(|task| task.outcome.is_some()) => COMPLETING,
            State::Running | State::Unknown => RUNNING,
            State::Suspended => SUSPENDED,
            State::Completed => COMPLETED,
            State::Failed => FAILED,
            State::Cancelled => CANCELLED,
            State::Timeout => TIMEOUT,
            State::OutOfMemory => OUT_OF_MEMORY,
            State::Lost => NODE_FAIL,
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Pending | State::Held)
    }

    pub fn has_ended(&self) -> bool {
        !LIVE.contains(&self.status())
    }

    pub fn cause(&self) -> Option<&'a Cause> {
        if let Some(task) = self.record {
            return task.outcome.as_ref()?.cause.as_ref();
        }
        let index = self.task.or_else(|| self.tasks.as_ref()?.first()).unwrap_or(0);
        let withdrawn = &self.listing.standing.withdrawn;
        withdrawn.iter().find(|(tasks, _)| tasks.contains(index)).map(|(_, cause)| cause)
    }

    /// The uid of whoever cancelled it.
    pub fn canceller(&self) -> Option<u32> {
        match self.cause()? {
            Cause::Cancelled { by } if by != self.user => people::uid_of(by),
            Cause::Unmet(_) => None,
            _ => Some(self.listing.record.owner.uid),
        }
    }

    pub fn group(&self) -> String {
        people::group_name(self.listing.record.owner.gid)
    }

    /// Always one word. `fairing why` has the sentence.
    pub fn reason(&self) -> &'static str {
        match (self.state, self.cause()) {
            (State::Pending | State::Held, _) => self.listing.obstacle.as_ref().map_or("None", obstacle),
            (_, Some(Cause::Unmet(_))) => "DependencyNeverSatisfied",
            (State::Failed, Some(Cause::NotStarted(_))) => "JobLaunchFailure",
            (State::Failed, _) => "NonZeroExitCode",
            (State::Timeout, _) => "TimeLimit",
            (State::OutOfMemory, _) => "OutOfMemory",
            (State::Lost, _) => "NodeDown",
            _ => "None",
        }
    }

    /// `CODE:SIGNAL`
    pub fn exit(&self) -> String {
        match self.record.filter(|task| task.ended.is_some()).and_then(|task| task.outcome.as_ref()) {
            _ if self.state == State::OutOfMemory => "0:125".into(),
            Some(outcome) => match outcome.exit {
                Some(Exit::Signal(signal)) => format!("0:{signal}"),
                _ if self.state == State::Failed => format!("{}:0", outcome.status()),
                exit => format!("{}:0", exit.map_or(0, Exit::status)),
            },
            None => "0:0".into(),
        }
    }

    pub fn priority(&self) -> i64 {
        if self.state == State::Held { 0 } else { (USUAL_PRIORITY + i64::from(self.priority)).max(1) }
    }

    pub fn nodes(&self) -> String {
        hostlist::compress(self.hosts.iter().copied())
    }

    pub fn node_count(&self) -> u32 {
        if self.hosts.is_empty() { self.spec().resources.hosts.unwrap_or(1) } else { self.hosts.len() as u32 }
    }

    pub fn wanted_cpus(&self) -> u64 {
        u64::from(self.ranks) * u64::from(self.cpus)
    }

    pub fn cpu_count(&self) -> u64 {
        let seats = self.record.iter().flat_map(|task| &task.seats);
        seats.map(|seat| u64::from(seat.slots)).reduce(|sum, slots| sum + slots).unwrap_or(self.wanted_cpus())
    }

    /// On all its hosts.
    pub fn wanted_memory(&self) -> u64 {
        let of_slots = self.memory_per_cpu.saturating_mul(self.wanted_cpus());
        self.memory.saturating_mul(self.node_count().into()).saturating_add(of_slots)
    }

    /// Slurm's "trackable resources", as in `cpu=4,mem=2G,node=1`.
    pub fn resources(&self) -> String {
        let (memory, nodes) = (self.wanted_memory(), self.node_count());
        let parts = [
            Some(format!("cpu={}", self.cpu_count())),
            (self.gpus > 0).then(|| format!("gres/gpu={}", u64::from(self.gpus) * u64::from(nodes))),
            (memory > 0).then(|| format!("mem={}", values::size(memory))),
            Some(format!("node={nodes}")),
        ];
        joined(parts.into_iter().flatten(), ",")
    }

    pub fn gres(&self) -> Option<String> {
        (self.gpus > 0).then(|| format!("gres:gpu:{}", self.gpus))
    }

    pub fn features(&self) -> String {
        or_null(self.spec().needs.as_ref().map(|needs| joined(&needs.features, "&")))
    }

    pub fn licenses(&self) -> String {
        let all = self.spec().needs.iter().flat_map(|needs| &needs.consumables);
        or_null(Some(joined(all.map(|(name, count)| format!("{name}:{count}")), ",")))
    }

    /// Those that it has asked for, and those that it has excluded.
    pub fn named_nodes(&self) -> [Option<String>; 2] {
        let needs = self.spec().needs.as_deref();
        [needs.and_then(|needs| needs.hosts.as_ref()), needs.and_then(|needs| needs.not_hosts.as_ref())]
            .map(|list| list.map(ToString::to_string))
    }

    pub fn dependencies(&self) -> String {
        let awaited = self.spec().after.iter().filter(|_| self.reason() == "Dependency").filter_map(|one| {
            // Slurm has only one kind that goes task by task.
            let nearest = if one.after.is_task_by_task() { After::EachTask } else { one.after };
            let (kind, _) = values::DEPENDENCY_KINDS.iter().find(|&&(_, after)| after == nearest)?;
            Some(format!("{kind}:{}(unfulfilled)", ids::name(one.on)))
        });
        let is_singleton = self.spec().is_singleton && self.reason() == "Dependency";
        let singleton = is_singleton.then(|| format!("{}(unfulfilled)", values::SINGLETON));
        or_null(Some(joined(awaited.chain(singleton), ",")))
    }

    pub fn restarts(&self) -> u32 {
        self.attempt.saturating_sub(self.record.is_some().into())
    }

    pub fn submit_time(&self) -> Option<Timestamp> {
        Some(self.listing.record.submitted)
    }

    pub fn eligible_time(&self) -> Option<Timestamp> {
        self.submit_time()
            .max(self.spec().begin)
            .filter(|_| !["Dependency", "JobHeldUser"].contains(&self.reason()))
    }

    pub fn start_time(&self) -> Option<Timestamp> {
        self.record?.started
    }

    pub fn end_time(&self) -> Option<Timestamp> {
        self.record.map_or(self.listing.standing.ended, |task| task.ended)
    }

    pub fn expected_start(&self) -> Option<Timestamp> {
        match self.listing.obstacle.as_ref().filter(|_| self.is_waiting()) {
            Some(Obstacle::Resources { start, .. }) => *start,
            Some(Obstacle::Begin(at)) => Some(*at),
            _ => self.start_time(),
        }
    }

    pub fn expected_end(&self) -> Option<Timestamp> {
        self.end_time().or_else(|| Some(self.expected_start()?.after(self.spec().resources.time?)))
    }

    /// In seconds.
    pub fn elapsed(&self) -> u64 {
        self.start_time()
            .map_or(0, |start| self.end_time().unwrap_or_else(times::now).0.saturating_sub(start.0) / 1000)
    }

    /// In seconds, from when it could have started.
    pub fn waited(&self) -> u64 {
        let until = self.start_time().or(self.end_time()).unwrap_or_else(times::now);
        self.eligible_time().map_or(0, |since| until.0.saturating_sub(since.0) / 1000)
    }

    /// Until it has started, its host is called `node`.
    pub fn path(&self, of: fn(&OutputFiles) -> Option<&OsText>) -> Option<String> {
        let pattern = of(self.spec().files.as_ref()?)?;
        let first = |task: &'a TaskRecord| Some(task.seats.first()?.host.clone());
        let host = self.record.and_then(first).or_else(|| "node".parse::<HostName>().ok())?;
        let index = self.task.unwrap_or(if self.tasks.is_some() { ids::NO_INDEX } else { 0 });
        Some(
            fairing_node::output_path(pattern, TaskId { job: self.id, index }, &host).0.display().to_string(),
        )
    }

    pub fn stdout(&self) -> Option<String> {
        self.path(|files| Some(&files.stdout))
    }

    pub fn stderr(&self) -> Option<String> {
        self.path(|files| files.stderr.as_ref().or(Some(&files.stdout)))
    }

    pub fn stdin(&self) -> String {
        self.path(|files| files.stdin.as_ref()).unwrap_or_else(|| "/dev/null".into())
    }
}

fn obstacle(obstacle: &Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Held | Obstacle::SetAside(_) => "JobHeldUser",
        Obstacle::Restored => "JobHeldAdmin",
        Obstacle::Dependency(_) | Obstacle::Namesake => "Dependency",
        Obstacle::Begin(_) => "BeginTime",
        Obstacle::ArrayLimit(_) => "JobArrayTaskLimit",
        Obstacle::Quota(excess) if excess.measure == Measure::Running => "AssociationJobLimit",
        Obstacle::Quota(_) => "AssociationResourceLimit",
        Obstacle::Resources { lack: Lack::Consumable(_), .. } => "Licenses",
        Obstacle::Resources { lack: Lack::Reserved(_), .. } | Obstacle::Behind(_) => "Priority",
        Obstacle::Resources { .. } => "Resources",
        Obstacle::Impossible(_) => "BadConstraints",
        Obstacle::HostsDown => "ReqNodeNotAvail",
    }
}
