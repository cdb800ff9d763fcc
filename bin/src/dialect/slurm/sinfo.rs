//! `sinfo`

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use anyhow::{Result, bail};
use fairing_messages::HostList;
use fairing_messages::host::QueueView;

use super::arguments::{Given, Table};
use super::columns::{Columns, Field};
use super::nodes::{self, Condition, Node};
use super::{CLUSTER, hostlist, times};
use crate::commands::connect;

pub const TABLE: Table = Table {
    command: "sinfo",
    synopsis: "[OPTION...]",
    launches: false,
    honoured: &[
        "-M,--clusters= -d,--dead -e,--exact -o,--format= -O,--Format= -R,--list-reasons -l,--long -N,--Node \
         -n,--nodes= -h,--noheader -p,--partition= -r,--responding -t,--states,--state= -s,--summarize",
    ],
    no_effect: &["-a,--all --federation --hide --local --noconvert -v,--verbose"],
    refused: &["-i,--iterate --json -T,--reservation -S,--sort --yaml"],
    variables: &[("SINFO_FORMAT", "format"), ("SINFO_PARTITION", "partition")],
};

/// The nodes that agree in every column that is not a sum.
struct Line<'a> {
    partition: &'a QueueView,
    nodes: Vec<Node<'a>>,
}

#[derive(Clone, Copy)]
enum Value {
    Partition(fn(&QueueView) -> String),
    Each(fn(&Node<'_>) -> String),
    Sum(fn(&[Node<'_>]) -> String),
}

use Value::{Each, Partition, Sum};

const FIELDS: &[Field<Value>] = &[
    ('a', "Available", "AVAIL", Partition(|_| "up".into())),
    ('A', "NodeAI", "NODES(A/I)", Sum(|nodes| tally(nodes, 2, node_use))),
    ('b', "features_act", "ACTIVE_FEATURES", Each(|node| node.features())),
    ('c', "CPUs", "CPUS", Each(|node| node.capacity.slots.to_string())),
    ('C', "CPUsState", "CPUS(A/I/O/T)", Sum(|nodes| tally(nodes, 4, cpu_use))),
    ('d', "Disk", "TMP_DISK", Each(|_| "0".into())),
    ('D', "Nodes", "NODES", Sum(|nodes| nodes.len().to_string())),
    ('e', "FreeMem", "FREE_MEM", Each(|node| node.free_megabytes())),
    ('E', "Reason", "REASON", Each(|node| node.reason().unwrap_or("none".into()))),
    ('f', "Features", "AVAIL_FEATURES", Each(|node| node.features())),
    ('F', "NodeAIOT", "NODES(A/I/O/T)", Sum(|nodes| tally(nodes, 4, node_use))),
    ('G', "Gres", "GRES", Each(|node| node.gres())),
    ('l', "Time", "TIMELIMIT", Partition(|queue| length(queue.max_time, "infinite"))),
    ('L', "DefaultTime", "DEFAULTTIME", Partition(|queue| length(queue.default_time, "n/a"))),
    ('m', "Memory", "MEMORY", Each(|node| node.megabytes().to_string())),
    ('n', "NodeHost", "HOSTNAMES", Each(|node| node.host.name.to_string())),
    ('N', "NodeList", "NODELIST", Sum(|nodes| hostlist::compress(nodes.iter().map(|node| &node.host.name)))),
    ('o', "NodeAddr", "NODE_ADDR", Each(|node| node.address())),
    ('O', "CPUsLoad", "CPU_LOAD", Each(|node| node.load())),
    ('p', "PriorityTier", "PRIO_TIER", Partition(|_| "1".into())),
    (
        'P',
        "Partition",
        "PARTITION",
        Partition(|queue| format!("{}{}", queue.name, if queue.is_default { "*" } else { "" })),
    ),
    ('R', "PartitionName", "PARTITION", Partition(|queue| queue.name.clone())),
    ('t', "StateCompact", "STATE", Each(|node| node.condition().names()[0].into())),
    ('T', "StateLong", "STATE", Each(|node| node.condition().names()[1].into())),
    ('V', "Cluster", "CLUSTER", Each(|_| CLUSTER.into())),
    ('w', "Weight", "WEIGHT", Each(|_| "1".into())),
    ('X', "Sockets", "SOCKETS", Each(|node| node.capacity.slots.to_string())),
    ('Y', "Cores", "CORES", Each(|_| "1".into())),
    ('Z', "Threads", "THREADS", Each(|_| "1".into())),
    ('z', "SocketCoreThread", "S:C:T", Each(|node| format!("{}:1:1", node.capacity.slots))),
];

fn length(time: Option<std::time::Duration>, otherwise: &str) -> String {
    time.map_or(otherwise.into(), |time| times::short_clock(time.as_secs()))
}

/// Allocated, idle, and other.
type Use = [u64; 3];

fn node_use(node: &Node<'_>) -> Use {
    let (is_busy, is_idle) = (node.host.used_slots > 0, node.condition() == Condition::Idle);
    [is_busy, is_idle, !is_busy && !is_idle].map(u64::from)
}

fn cpu_use(node: &Node<'_>) -> Use {
    let (used, rest) = (node.host.used_slots, node.capacity.slots.saturating_sub(node.host.used_slots));
    if node.condition().takes_work() { [used, rest, 0] } else { [used, 0, rest] }.map(u64::from)
}

/// The first so many of `A/I/O/T`.
fn tally(nodes: &[Node<'_>], parts: usize, of: fn(&Node<'_>) -> Use) -> String {
    let [allocated, idle, other] = [0, 1, 2].map(|part| nodes.iter().map(|node| of(node)[part]).sum::<u64>());
    super::job::joined(&[allocated, idle, other, allocated + idle + other][..parts], "/")
}

pub fn main(given: Given) -> Result<u8> {
    if let Some(word) = given.operands.first() {
        bail!("Unrecognized option: {}", word.display());
    }
    let (named, states) = (given.read("nodes", str::parse::<HostList>)?, given.list("states"));
    let is_wanted = |node: &Node<'_>| {
        let condition = node.condition();
        let is_called = |state: &String| {
            let mut names = condition.names().into_iter().flat_map(|name| name.split(['+', '*']));
            names.any(|name| name.eq_ignore_ascii_case(state)) || state.eq_ignore_ascii_case("all")
        };
        named.as_ref().is_none_or(|list| list.contains(&node.host.name))
            && (states.is_empty() || states.iter().any(is_called))
            && !(given.has("list-reasons") && condition.takes_work())
            && !given.has(if condition == Condition::Down { "responding" } else { "dead" })
    };
    let (cluster, partitions) = (connect()?.cluster()?, given.list("partition"));
    let queues =
        cluster.queues.iter().filter(|queue| partitions.is_empty() || partitions.contains(&queue.name));
    let widest =
        |lengths: &mut dyn Iterator<Item = usize>| lengths.map(|length| length + 1).fold(9, usize::max);
    let name = widest(&mut nodes::all(&cluster).map(|node| node.host.name.as_str().len()));
    let queue = widest(&mut queues.clone().map(|queue| queue.name.len()));
    let usual = match given.latest(&["Node", "summarize", "list-reasons"]) {
        Some("Node") if given.has("long") => {
            format!("%{name}N %.6D %.{queue}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E")
        }
        Some("Node") => format!("%{name}N %.6D %.{queue}P %6t"),
        Some("summarize") => format!("%{queue}P %.5a %.10l %.16F %N"),
        Some(_) => "%40E %N".into(),
        None if given.has("long") => format!("%{queue}P %.5a %.10l %.6D %.11T %N"),
        None => format!("%{queue}P %.5a %.10l %.6D %.6t %N"),
    };
    let columns = Columns::formatted(FIELDS, &given, &usual)?;

    let by_partition = given.has("Node") || columns.values().any(|(_, value)| matches!(value, Partition(_)));
    let (mut lines, mut positions, mut seen) = (Vec::<Line<'_>>::new(), HashMap::new(), HashSet::new());
    for partition in queues {
        let mut members: Vec<Node<'_>> = nodes::of(&cluster, partition).filter(is_wanted).collect();
        if members.is_empty() && by_partition && !given.has("Node") && !given.has("list-reasons") {
            lines.push(Line { partition, nodes: Vec::new() });
        }
        members.retain(|node| by_partition || seen.insert(&node.host.name));
        let first = lines.len();
        for node in members {
            let own = columns
                .values()
                .filter_map(|(_, value)| if let Each(of) = value { Some(of(&node)) } else { None });
            let key = (
                by_partition.then_some(&partition.name),
                given.has("Node").then_some(&node.host.name),
                Vec::from_iter(own),
            );
            let at = *positions.entry(key).or_insert(lines.len());
            lines.extend((at == lines.len()).then(|| Line { partition, nodes: Vec::new() }));
            lines[at].nodes.push(node);
        }
        if by_partition && columns.values().any(|(title, _)| title == "STATE") {
            lines[first..].sort_by_key(|line| line.nodes[0].condition());
        }
    }
    if given.has("Node") {
        lines.sort_by_key(|line| line.nodes[0].host.name.natural_order());
    }
    if given.has("long") && !given.has("noheader") {
        writeln!(io::stdout(), "{}", times::headline())?;
    }
    columns.print(lines, |value, line| match value {
        Partition(of) => of(line.partition),
        Each(of) => line.nodes.first().map_or("n/a".into(), of),
        Sum(of) => of(&line.nodes),
    })
}
