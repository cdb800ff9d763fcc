//! `scontrol show`

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, bail};
use fairing_messages::host::{ClusterView, QueueView};
use fairing_messages::request::Period;
use fairing_messages::{HostList, HostName};

use super::job::{Job, joined, or_null};
use super::nodes::{self, Node};
use super::selection::{self, MIN_JOB_AGE, Selection};
use super::{CLUSTER, Complaint, VERSION, hostlist, ids, request, times, values};
use crate::commands::connect;
use crate::wording::printable;

/// Lines of `Key=value` words.
type Record = Vec<String>;

pub fn main(words: &[String], is_one_line: bool) -> Result<u8> {
    let [entity, names @ ..] = words else {
        bail!("show what? Try job, node, partition, config or hostnames")
    };
    // As in `show job=12`.
    let (entity, name) =
        entity.split_once('=').map_or((&**entity, None), |(entity, name)| (entity, Some(name.into())));
    let (entity, names) = (entity.to_ascii_lowercase(), joined(name.iter().chain(names), ","));
    let records = match &*entity {
        "job" | "jobs" | "jobid" => jobs(&names)?,
        "node" | "nodes" => nodes(&connect()?.cluster()?, &names)?,
        "part" | "partition" | "partitions" => partitions(&connect()?.cluster()?, &names)?,
        "conf" | "config" => return print(config(&connect()?.cluster()?)),
        "hostname" | "hostnames" => return print(hosts(names)?),
        "hostlist" | "hostlistsorted" => {
            let mut hosts = hosts(names)?;
            if entity == "hostlistsorted" {
                hosts.sort_by(|a, b| a.natural_order().cmp(&b.natural_order()));
            }
            return print([hostlist::compress(&hosts)]);
        }
        _ => bail!("show {entity} is not supported by Fairing"),
    };
    if records.is_empty() && entity.starts_with("job") {
        return print(["No jobs in the system"]);
    }
    let (between, end) = if is_one_line { (" ", "") } else { ("\n   ", "\n") };
    print(records.iter().map(|lines| joined(lines.iter().map(|line| printable(line)), between) + end))
}

fn print(lines: impl IntoIterator<Item = impl std::fmt::Display>) -> Result<u8> {
    let mut out = BufWriter::new(io::stdout().lock());
    lines.into_iter().try_for_each(|line| writeln!(out, "{line}"))?;
    out.flush()?;
    Ok(0)
}

fn hosts(list: String) -> Result<Vec<HostName>> {
    let list =
        Some(list).filter(|list| !list.is_empty()).or_else(|| std::env::var("SLURM_JOB_NODELIST").ok());
    Ok(HostList::expand(&list.context("host list is empty")?)?)
}

fn jobs(names: &str) -> Result<Vec<Record>> {
    let (selection, mut records) = (Selection::of(ids::parse_all([names])?), Vec::new());
    let period = Period { since: Some(selection::recently()), until: None };
    selection.visit(&mut connect()?, Some(period), |jobs| records.extend(jobs.iter().map(job)))?;
    if records.is_empty() && !names.is_empty() { Err(Complaint::unknown_job()) } else { Ok(records) }
}

fn job(job: &Job<'_>) -> Record {
    let (record, spec) = (&job.listing.record, job.spec());
    let date = |at| times::date(at, "Unknown");
    let array = job.indexes().map(|indexes| {
        let limit = spec.array.as_ref().and_then(|array| array.limit);
        let throttle = limit.map(|limit| format!(" ArrayTaskThrottle={limit}")).unwrap_or_default();
        format!(" ArrayJobId={} ArrayTaskId={indexes}{throttle}", job.id)
    });
    let memory = match job.memory_per_cpu {
        0 => format!("MinMemoryNode={}", values::size(job.memory)),
        each => format!("MinMemoryCPU={}", values::size(each)),
    };
    let ([wanted, excluded], is_batch) = (job.named_nodes().map(or_null), spec.files.is_some());
    let (requeue, batch_flag) = (u8::from(spec.rerun), u8::from(is_batch));
    let limit = times::or_unlimited(spec.resources.time, times::clock);
    let lines = [
        Some(format!("JobId={}{} JobName={}", job.number(), array.unwrap_or_default(), job.name)),
        Some(format!(
            "UserId={}({}) GroupId={}({})",
            job.user,
            record.owner.uid,
            job.group(),
            record.owner.gid
        )),
        Some(format!(
            "Priority={} Nice={} Account={} QOS={}",
            job.priority(),
            job.priority.saturating_neg(),
            or_null(job.project),
            job.qos()
        )),
        Some(format!(
            "JobState={} Reason={} Dependency={}",
            job.status().0,
            job.reason(),
            job.dependencies()
        )),
        Some(format!(
            "Requeue={requeue} Restarts={} BatchFlag={batch_flag} Reboot=0 ExitCode={}",
            job.restarts(),
            job.exit()
        )),
        Some(format!("RunTime={} TimeLimit={limit} TimeMin=N/A", times::clock(job.elapsed()))),
        Some(format!("SubmitTime={} EligibleTime={}", date(job.submit_time()), date(job.eligible_time()))),
        Some(format!(
            "StartTime={} EndTime={} Deadline=N/A",
            date(job.expected_start()),
            date(job.expected_end())
        )),
        Some(format!("Partition={} AllocNode:Sid={}:0", job.queue, record.origin)),
        Some(format!("ReqNodeList={wanted} ExcNodeList={excluded}")),
        Some(format!("NodeList={}", job.nodes())),
        job.hosts.first().map(|host| format!("BatchHost={host}")),
        Some(format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={}",
            job.node_count(),
            job.cpu_count(),
            job.ranks,
            job.cpus
        )),
        Some(format!("TRES={}", job.resources())),
        Some(format!("MinCPUsNode={} {memory} MinTmpDiskNode=0", job.cpus)),
        Some(format!("Features={}", job.features())),
        Some(format!(
            "OverSubscribe={} Contiguous=0 Licenses={}",
            if job.exclusive { "NO" } else { "OK" },
            job.licenses()
        )),
        Some(format!("Command={}", or_null(job.note(request::COMMAND)))),
        Some(format!("WorkDir={}", or_null(job.note(request::WORK_DIR)))),
        job.note("comment").map(|comment| format!("Comment={comment}")),
        job.stderr().map(|path| format!("StdErr={path}")),
        is_batch.then(|| format!("StdIn={}", job.stdin())),
        job.stdout().map(|path| format!("StdOut={path}")),
        job.gres().map(|gres| format!("TresPerNode={gres}")),
    ];
    lines.into_iter().flatten().collect()
}

fn nodes(cluster: &ClusterView, names: &str) -> Result<Vec<Record>> {
    if names.is_empty() {
        return Ok(nodes::all(cluster).map(node).collect());
    }
    let find = |name: &HostName| {
        let found = nodes::all(cluster).find(|node| node.host.name == *name);
        found.map(node).ok_or_else(|| Complaint::Verbatim(format!("Node {name} not found")).into())
    };
    HostList::expand(names)?.iter().map(find).collect()
}

fn node(node: Node<'_>) -> Record {
    let (name, used, slots, memory) =
        (&node.host.name, node.host.used_slots, node.capacity.slots, node.megabytes());
    let gpus = Some(node.capacity.gpus).filter(|&gpus| gpus > 0).map(|gpus| format!(",gres/gpu={gpus}"));
    let lines = [
        format!("NodeName={name} CoresPerSocket=1"),
        format!("CPUAlloc={used} CPUEfctv={slots} CPUTot={slots} CPULoad={}", node.load()),
        format!("AvailableFeatures={}", node.features()),
        format!("ActiveFeatures={}", node.features()),
        format!("Gres={}", node.gres()),
        format!("NodeAddr={} NodeHostName={name}", node.address()),
        format!("RealMemory={memory} FreeMem={} Sockets={slots} Boards=1", node.free_megabytes()),
        format!("State={} ThreadsPerCore=1 TmpDisk=0 Weight=1", node.condition().names()[2]),
        format!("Partitions={}", joined(&node.traits.queues, ",")),
        format!("CfgTRES=cpu={slots},mem={memory}M{}", gpus.unwrap_or_default()),
        format!("AllocTRES={}", if used > 0 { format!("cpu={used}") } else { String::new() }),
    ];
    lines.into_iter().chain(node.reason().map(|reason| format!("Reason={reason}"))).collect()
}

fn partitions(cluster: &ClusterView, name: &str) -> Result<Vec<Record>> {
    let named = cluster.queues.iter().filter(|queue| name.is_empty() || queue.name == name);
    let records: Vec<Record> = named.map(|queue| partition(cluster, queue)).collect();
    if records.is_empty() {
        Err(Complaint::Verbatim(format!("Partition {name} not found")).into())
    } else {
        Ok(records)
    }
}

fn partition(cluster: &ClusterView, queue: &QueueView) -> Record {
    let nodes: Vec<Node<'_>> = nodes::of(cluster, queue).collect();
    let (count, cpus) = (nodes.len(), nodes.iter().map(|node| u64::from(node.capacity.slots)).sum::<u64>());
    let default_time = queue.default_time.map_or("NONE".into(), |time| times::clock(time.as_secs()));
    vec![
        format!("PartitionName={}", queue.name),
        format!(
            "AllowGroups=ALL AllowAccounts={} AllowQos=ALL",
            queue.projects.as_ref().map_or("ALL".into(), |all| joined(all, ","))
        ),
        format!("AllocNodes=ALL Default={} QoS=N/A", if queue.is_default { "YES" } else { "NO" }),
        format!("DefaultTime={default_time}"),
        format!(
            "MaxNodes=UNLIMITED MaxTime={} MinNodes=0",
            times::or_unlimited(queue.max_time, times::clock)
        ),
        format!("Nodes={}", or_null(Some(hostlist::compress(nodes.iter().map(|node| &node.host.name))))),
        format!("State=UP TotalCPUs={cpus} TotalNodes={count}"),
        format!("{} MaxMemPerNode=UNLIMITED", default_memory(cluster).join("=")),
        format!("TRES=cpu={cpus},mem={}M,node={count}", nodes.iter().map(Node::megabytes).sum::<u64>()),
    ]
}

fn default_memory(cluster: &ClusterView) -> [String; 2] {
    match cluster.default_memory {
        Some(bytes) => ["DefMemPerCPU".into(), values::megabytes(bytes).to_string()],
        None => ["DefMemPerNode".into(), "UNLIMITED".into()],
    }
}

/// The settings that clients look for.
fn config(cluster: &ClusterView) -> Vec<String> {
    let [memory_key, memory] = default_memory(cluster);
    let settings = [
        ("ClusterName", CLUSTER.into()),
        (&memory_key, memory),
        ("JobRequeue", "0".into()),
        ("MaxArraySize", ids::ARRAY_SIZE.to_string()),
        ("MinJobAge", format!("{} sec", MIN_JOB_AGE.as_secs())),
        ("MpiDefault", "pmix".into()),
        ("SelectType", "select/cons_tres".into()),
        ("SLURM_VERSION", VERSION.into()),
    ];
    let heading = format!("Configuration data as of {}", times::date(Some(times::now()), ""));
    [heading].into_iter().chain(settings.iter().map(|(key, value)| format!("{key:23} = {value}"))).collect()
}
