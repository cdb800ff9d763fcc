//! `scontrol`

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use fairing_messages::HostList;
use fairing_messages::request::{Alteration, HostChange, JobRequest, Request, Target};
use nix::sys::signal::{SigSet, Signal};

use super::arguments::{Given, Table};
use super::{CLUSTER, ids, remark, request, show};
use crate::commands::connect;

pub const TABLE: Table = Table {
    command: "scontrol",
    synopsis: "[OPTION...] show|ping|hold|release|requeue|suspend|resume|update ...",
    launches: false,
    honoured: &["-M,--clusters= -h -o,--oneliner"],
    no_effect: &["-a,--all -d,--details --federation --hide --local -Q,--quiet -v,--verbose"],
    refused: &["-F,--future --json --sibling -u,--uid --yaml"],
    variables: &[],
};

/// What `update` can change in a job, and the option of `sbatch` that says the same.
const JOB_KEYS: [(&str, &str); 18] = [
    ("Account", "account"),
    ("ArrayTaskThrottle", "throttle"),
    ("CPUsPerTask", "cpus-per-task"),
    ("EligibleTime", "begin"),
    ("ExcNodeList", "exclude"),
    ("Features", "constraint"),
    ("Gres", "gres"),
    ("JobName", "job-name"),
    ("MinMemoryCPU", "mem-per-cpu"),
    ("MinMemoryNode", "mem"),
    ("Name", "job-name"),
    ("Nice", "nice"),
    ("NumNodes", "nodes"),
    ("NumTasks", "ntasks"),
    ("Partition", "partition"),
    ("ReqNodeList", "nodelist"),
    ("StartTime", "begin"),
    ("TimeLimit", "time"),
];

pub fn main(given: Given) -> Result<u8> {
    let words: Vec<String> = given.words().collect();
    let [verb, rest @ ..] = &words[..] else { bail!("give a command; there is no interactive mode") };
    let request: fn(Vec<Target>) -> JobRequest = match &*verb.to_ascii_lowercase() {
        "show" => return show::main(rest, given.has("oneliner")),
        "update" => return update(rest),
        "ping" => {
            connect()?.cluster()?;
            writeln!(io::stdout(), "Slurmctld(primary) at {CLUSTER} is UP")?;
            return Ok(0);
        }
        "hold" | "uhold" => JobRequest::Hold,
        "release" => JobRequest::Release,
        "suspend" => JobRequest::Suspend,
        "resume" => JobRequest::Resume,
        "requeue" => {
            // A job that requeues itself gets TERM at once, and would take this command's death for a failure.
            SigSet::from(Signal::SIGTERM).thread_block()?;
            JobRequest::Requeue
        }
        _ => bail!("{verb} is not supported by Fairing"),
    };
    let targets = ids::parse_all(rest.iter().map(|word| value_of("JobId", word).unwrap_or(word)))?;
    change(targets, request)
}

fn change(targets: Vec<Target>, request: impl Fn(Vec<Target>) -> JobRequest) -> Result<u8> {
    ensure!(!targets.is_empty(), "No job identification provided");
    let refused = connect()?.change(targets, request)?;
    for (target, why) in &refused {
        remark(format_args!("{} for job {}", request::refusal(why), ids::name(*target)));
    }
    Ok(u8::from(!refused.is_empty()))
}

fn value_of<'a>(key: &str, word: &'a str) -> Option<&'a str> {
    word.split_once('=').filter(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

fn update(words: &[String]) -> Result<u8> {
    let words = match words {
        [entity, name, rest @ ..] if !entity.contains('=') => &[&[format!("{entity}={name}")], rest].concat(),
        words => words,
    };
    let take = |keys: [&str; 2]| {
        let value = |word| keys.iter().find_map(|key| value_of(key, word));
        let others: Vec<&String> = words.iter().filter(|word| value(word).is_none()).collect();
        words.iter().find_map(|word| value(word)).map(|names| (names, others))
    };
    match (take(["JobId", "Job"]), take(["NodeName", "Node"])) {
        (Some((jobs, changes)), _) => {
            let alteration = Box::new(alteration(&changes)?);
            change(ids::parse_all([jobs])?, |targets| JobRequest::Alter(targets, alteration.clone()))
        }
        (_, Some((nodes, changes))) => update_nodes(nodes.parse()?, &changes),
        _ => bail!("update needs JobId= or NodeName="),
    }
}

fn alteration(changes: &[&String]) -> Result<Alteration> {
    ensure!(!changes.is_empty(), "No changes specified");
    let option = |word: &&String| {
        let found = JOB_KEYS.iter().find_map(|&(key, option)| Some((option, value_of(key, word)?)));
        let (option, value) =
            found.with_context(|| format!("Update of this parameter is not supported: {word}"))?;
        ensure!(!value.is_empty(), "{word} cannot be emptied");
        ensure!(
            option != "time" || !value.starts_with(['+', '-']),
            "give the whole time limit, not a difference"
        );
        Ok((option, value.into()))
    };
    let given: Given = changes.iter().map(option).collect::<Result<_>>()?;
    let alteration = Alteration { array_limit: given.count("throttle")?, ..request::alteration(&given)? };
    ensure!(alteration.wish.time.is_some() == given.has("time"), "a time limit cannot be taken away");
    Ok(alteration)
}

fn update_nodes(nodes: HostList, changes: &[&String]) -> Result<u8> {
    let find = |key| changes.iter().find_map(|word| value_of(key, word));
    if let Some(word) =
        changes.iter().find(|word| value_of("State", word).or(value_of("Reason", word)).is_none())
    {
        bail!("Update of this parameter is not supported: {word}");
    }
    let change = match find("State").map(str::to_ascii_uppercase).as_deref() {
        Some("DRAIN") => HostChange::Drain(find("Reason").unwrap_or_default().into()),
        Some("RESUME" | "UNDRAIN" | "IDLE") => HostChange::Resume,
        _ => bail!("give State=DRAIN or State=RESUME"),
    };
    let mut client = connect()?;
    nodes
        .into_names()
        .into_iter()
        .try_for_each(|name| client.ask(Request::Host(name, change.clone())).map(drop))?;
    Ok(0)
}
