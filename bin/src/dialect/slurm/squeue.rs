//! `squeue`

use std::cmp::Reverse;
use std::io::{self, Write};

use anyhow::{Result, bail};
use fairing_messages::request::Period;

use super::arguments::{Given, Table, invalid};
use super::columns::{Columns, Field};
use super::job::{self, Job, or_null};
use super::selection::{self, Selection};
use super::{CLUSTER, Complaint, ids, request, times, values};
use crate::commands::connect;

pub const TABLE: Table = Table {
    command: "squeue",
    synopsis: "[OPTION...]",
    launches: false,
    honoured: &[
        "-A,--account= -r,--array -M,--clusters= -o,--format= -O,--Format= -j,--jobs,--job[=] -l,--long --me \
         -n,--name= -w,--nodelist,--nodes= -h,--noheader -p,--partition= -q,--qos= -S,--sort= --start \
         -t,--states,--state= -u,--user,--users=",
    ],
    no_effect: &[
        "-a,--all --federation --hide --local --noconvert --only-job-state -P,--priority -v,--verbose",
    ],
    refused: &[
        "--array-unique -i,--iterate --json -L,--licenses -R,--reservation --sibling -s,--steps --yaml",
    ],
    variables: &[
        ("SQUEUE_ACCOUNT", "account"),
        ("SQUEUE_FORMAT", "format"),
        ("SQUEUE_FORMAT2", "Format"),
        ("SQUEUE_PARTITION", "partition"),
        ("SQUEUE_SORT", "sort"),
        ("SQUEUE_STATES", "states"),
        ("SQUEUE_USERS", "user"),
    ],
};

const USUAL: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";

type Value = fn(&Job<'_>) -> String;

const FIELDS: &[Field<Value>] = &[
    ('a', "Account", "ACCOUNT", |job| or_null(job.project)),
    ('A', "JobID", "JOBID", |job| job.number()),
    ('b', "tres-per-node", "TRES_PER_NODE", |job| job.gres().unwrap_or("N/A".into())),
    ('B', "BatchHost", "EXEC_HOST", |job| job.hosts.first().map_or("n/a".into(), ToString::to_string)),
    ('c', "MinCpus", "MIN_CPUS", |job| job.cpus.to_string()),
    ('C', "NumCPUs", "CPUS", |job| job.cpu_count().to_string()),
    ('D', "NumNodes", "NODES", |job| job.node_count().to_string()),
    ('e', "EndTime", "END_TIME", |job| times::date(job.expected_end(), "N/A")),
    ('E', "Dependency", "DEPENDENCY", |job| job.dependencies()),
    ('f', "Feature", "FEATURES", |job| job.features()),
    ('F', "ArrayJobID", "ARRAY_JOB_ID", |job| job.id.to_string()),
    ('g', "GroupName", "GROUP", |job| job.group()),
    ('G', "GroupID", "GROUP", |job| job.listing.record.owner.gid.to_string()),
    ('i', "JobArrayID", "JOBID", |job| job.label()),
    ('j', "Name", "NAME", |job| job.name.into()),
    ('k', "Comment", "COMMENT", |job| or_null(job.note("comment"))),
    ('K', "ArrayTaskID", "ARRAY_TASK_ID", |job| job.indexes().unwrap_or("N/A".into())),
    ('l', "TimeLimit", "TIME_LIMIT", |job| {
        times::or_unlimited(job.spec().resources.time, times::short_clock)
    }),
    ('L', "TimeLeft", "TIME_LEFT", |job| {
        let left =
            |limit: std::time::Duration| times::short_clock(limit.as_secs().saturating_sub(job.elapsed()));
        job.spec().resources.time.map_or("UNLIMITED".into(), left)
    }),
    ('m', "MinMemory", "MIN_MEMORY", |job| values::size(job.memory.max(job.memory_per_cpu))),
    ('M', "TimeUsed", "TIME", |job| times::short_clock(job.elapsed())),
    ('n', "ReqNodes", "REQ_NODES", |job| job.named_nodes()[0].take().unwrap_or_default()),
    ('N', "NodeList", "NODELIST", |job| job.nodes()),
    ('o', "Command", "COMMAND", |job| or_null(job.note(request::COMMAND))),
    ('p', "Priority", "PRIORITY", |job| format!("{:.14}", job.priority() as f64 / f64::from(u32::MAX))),
    ('P', "Partition", "PARTITION", |job| job.queue.into()),
    ('q', "QOS", "QOS", |job| job.qos()),
    ('Q', "PriorityLong", "PRIORITY", |job| job.priority().to_string()),
    ('r', "Reason", "REASON", |job| job.reason().into()),
    ('R', "ReasonList", "NODELIST(REASON)", |job| match job.status() {
        job::PENDING | job::FAILED | job::TIMEOUT | job::OUT_OF_MEMORY => format!("({})", job.reason()),
        _ => job.nodes(),
    }),
    ('S', "StartTime", "START_TIME", |job| times::date(job.expected_start(), "N/A")),
    ('t', "StateCompact", "ST", |job| job.status().1.into()),
    ('T', "State", "STATE", |job| job.status().0.into()),
    ('u', "UserName", "USER", |job| job.user.into()),
    ('U', "UserID", "UID", |job| job.listing.record.owner.uid.to_string()),
    ('v', "Reservation", "RESERVATION", |_| "(null)".into()),
    ('V', "SubmitTime", "SUBMIT_TIME", |job| times::date(job.submit_time(), "N/A")),
    ('w', "WCKey", "WCKEY", |job| or_null(job.note("wckey"))),
    ('W', "Licenses", "LICENSES", |job| job.licenses()),
    ('x', "ExcNodes", "EXC_NODES", |job| job.named_nodes()[1].take().unwrap_or_default()),
    ('y', "Nice", "NICE", |job| job.priority.saturating_neg().to_string()),
    ('Y', "SchedNodes", "SCHEDNODES", |_| "(null)".into()),
    ('Z', "WorkDir", "WORK_DIR", |job| or_null(job.note(request::WORK_DIR))),
    (' ', "Cluster", "CLUSTER", |_| CLUSTER.into()),
    (' ', "cpus-per-task", "CPUS_PER_TASK", |job| job.cpus.to_string()),
    (' ', "EligibleTime", "ELIGIBLE_TIME", |job| times::date(job.eligible_time(), "N/A")),
    (' ', "NumTasks", "TASKS", |job| job.ranks.to_string()),
    (' ', "Requeue", "REQUEUE", |job| u8::from(job.spec().rerun).to_string()),
    (' ', "RestartCnt", "RESTART_COUNT", |job| job.restarts().to_string()),
    (' ', "STDERR", "STDERR", |job| or_null(job.stderr())),
    (' ', "STDIN", "STDIN", |job| job.stdin()),
    (' ', "STDOUT", "STDOUT", |job| or_null(job.stdout())),
    (' ', "tres-alloc", "TRES_ALLOC", |job| job.resources()),
];

pub fn main(given: Given) -> Result<u8> {
    let usual = match given.latest(&["long", "start"]) {
        Some("long") => LONG,
        Some(_) => START,
        None => USUAL,
    };
    let (columns, order) = (Columns::formatted(FIELDS, &given, usual)?, order(&given)?);
    // The ids after `-j` may be a word of their own.
    if let Some(word) = given.operands.get(usize::from(given.has("jobs"))) {
        bail!("Unrecognized option: {}", word.display());
    }
    let mut selection =
        Selection::read(&given, ids::parse_all(given.list("jobs").into_iter().chain(given.words()))?)?;
    let states = selection.states.get_or_insert_with(|| match given.has("start") {
        true => vec![job::PENDING],
        false => job::LIVE.into(),
    });
    let wants_ended = states.iter().any(|state| !job::LIVE.contains(state)) || !selection.targets.is_empty();
    let period = wants_ended.then(|| Period { since: Some(selection::recently()), until: None });

    let (mut text, mut lines) = (String::new(), Vec::new());
    let has_found = selection.visit(&mut connect()?, period, |jobs| {
        for job in jobs {
            let start = text.len();
            columns.add_row(&mut text, |value| value(job));
            let asked: Vec<_> =
                order.iter().map(|&(value, is_rising)| sort_key(value(job), is_rising)).collect();
            lines.push((
                (asked, job.queue.to_owned(), job.status().1, Reverse(job.priority())),
                start..text.len(),
            ));
        }
    })?;
    if selection.targets.len() == 1 && !has_found {
        return Err(Complaint::unknown_job());
    }
    lines.sort_by(|(a, _), (b, _)| a.cmp(b));
    if given.has("long") && !given.has("noheader") {
        writeln!(io::stdout(), "{}", times::headline())?;
    }
    columns.print_text(lines.iter().map(|(_, line)| &text[line.clone()]))
}

/// As in `P,-M`. Says of each field whether it is to rise.
fn order(given: &Given) -> Result<Vec<(Value, bool)>> {
    let key = |item: &String| {
        let name = item.trim_start_matches(['+', '-']);
        let found =
            FIELDS.iter().find(|field| name.chars().eq([field.0]) || field.1.eq_ignore_ascii_case(name));
        found
            .map(|field| (field.3, !item.starts_with('-')))
            .ok_or_else(|| invalid("sort", format!("there is no field {name}")))
    };
    given.list("sort").iter().map(key).collect()
}

/// Numbers, ids and times go by their values.
fn sort_key(text: String, is_rising: bool) -> impl Ord {
    let is_number = text.starts_with(|c: char| c.is_ascii_digit());
    let parts = text.split(|c: char| !c.is_ascii_digit()).filter(|_| is_number);
    let numbers: Vec<u64> = parts.filter_map(|part| part.parse().ok()).collect();
    let key = (!is_number, if text.contains(':') { numbers.len() } else { 0 }, numbers, text);
    if is_rising { (Some(key), None) } else { (None, Some(Reverse(key))) }
}
