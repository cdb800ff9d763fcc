//! `sacct`

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use fairing_messages::job::State;
use fairing_messages::request::{Period, Target};
use nix::unistd::getuid;

use super::arguments::{Given, Table};
use super::columns::{Account, Columns};
use super::job::{self, Job, joined};
use super::selection::Selection;
use super::times::{self, Tense};
use super::{CLUSTER, ids, request, values};
use crate::commands::connect;
use crate::dialect::people;

pub const TABLE: Table = Table {
    command: "sacct",
    synopsis: "[OPTION...]",
    launches: false,
    honoured: &[
        "-A,--account,--accounts= -X,--allocations -a,--allusers --array -b,--brief -M,--clusters,--cluster= \
         --delimiter= -E,--endtime= -o,--format,--fields= -h -e,--helpformat -j,--jobs,--job= -l,--long --name= \
         -N,--nodelist= -n,--noheader -p,--parsable -P,--parsable2 -r,--partition= -q,--qos= -S,--starttime= \
         -s,--states,--state= --units= -u,--user,--uid=",
    ],
    no_effect: &["-L,--allclusters --federation --local --noconvert -v,--verbose"],
    refused: &[
        "-x,--associations -B,--batch-script -c,--completion -C,--constraints -D,--duplicates --env-vars \
         -f,--file -F,--flags -g,--gid,--group --json -I,--ncpus -i,--nnodes -R,--reason -K,--timelimit-max \
         -k,--timelimit-min -T,--truncate -W,--wckeys --yaml",
    ],
    variables: &[],
};

const USUAL: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,\
    MaxDiskRead,MaxDiskWrite,ReqTRES,AllocTRES";
const UNITS: &str = "KMGTP";

/// A job, or the one step that stands for all that ran in it.
struct Line<'a> {
    job: &'a Job<'a>,
    step: Option<&'static str>,
    /// As a power of 1,024, if the user has chosen one.
    unit: Option<u32>,
}

type Value = fn(&Line<'_>) -> String;

/// Empty, as in Slurm when it has gathered nothing.
const UNMEASURED: Value = |_| String::new();

/// Of names that begin alike, the first is meant by a short one.
const FIELDS: &[Account<Value>] = &[
    ("Account", 10, |line| line.job.project.unwrap_or_default().into()),
    ("AllocCPUS", 10, |line| line.job.cpu_count().to_string()),
    ("AllocNodes", 10, |line| line.job.hosts.len().to_string()),
    ("AllocTRES", 10, |line| line.job.start_time().map(|_| line.job.resources()).unwrap_or_default()),
    ("AveCPU", 10, UNMEASURED),
    ("AveRSS", 10, UNMEASURED),
    ("AveVMSize", 10, UNMEASURED),
    ("Cluster", 10, |_| CLUSTER.into()),
    ("Comment", 14, |line| line.of_job(line.job.note("comment").unwrap_or_default())),
    ("Constraints", 19, |line| {
        line.of_job(joined(line.job.spec().needs.iter().flat_map(|needs| &needs.features), "&"))
    }),
    ("CPUTime", 10, |line| times::clock(line.job.elapsed() * line.job.cpu_count())),
    ("CPUTimeRAW", 10, |line| (line.job.elapsed() * line.job.cpu_count()).to_string()),
    ("Elapsed", 10, |line| times::clock(line.job.elapsed())),
    ("ElapsedRaw", 10, |line| line.job.elapsed().to_string()),
    ("Eligible", 19, |line| times::date(line.job.eligible_time(), "Unknown")),
    ("End", 19, |line| times::date(line.job.end_time(), "Unknown")),
    ("ExitCode", 8, |line| match line.job.state {
        State::Cancelled | State::Timeout if line.step.is_none() => "0:0".into(),
        _ => line.job.exit(),
    }),
    ("GID", 6, |line| line.of_job(line.job.listing.record.owner.gid)),
    ("Group", 9, |line| line.of_job(line.job.group())),
    ("JobID", -12, |line| line.with_step(line.job.label())),
    ("JobIDRaw", -12, |line| line.with_step(line.job.number())),
    ("JobName", 10, |line| line.step.filter(|&step| step == BATCH).unwrap_or(line.job.name).into()),
    ("MaxDiskRead", 12, |line| line.measured(line.job.read)),
    ("MaxDiskWrite", 12, |line| line.measured(line.job.written)),
    ("MaxRSS", 10, |line| line.measured(line.job.peak_memory)),
    ("MaxRSSNode", 10, UNMEASURED),
    ("MaxRSSTask", 10, UNMEASURED),
    ("MaxVMSize", 10, UNMEASURED),
    ("NCPUS", 10, |line| line.job.cpu_count().to_string()),
    ("NNodes", 8, |line| line.job.node_count().to_string()),
    ("NodeList", 15, |line| {
        Some(line.job.nodes()).filter(|list| !list.is_empty()).unwrap_or("None assigned".into())
    }),
    ("NTasks", 8, |line| {
        line.step.map(|step| if step == BATCH { 1 } else { line.job.ranks }.to_string()).unwrap_or_default()
    }),
    ("Partition", 10, |line| line.of_job(line.job.queue)),
    ("Priority", 10, |line| line.of_job(line.job.priority())),
    ("QOS", 10, |line| line.of_job(line.job.qos())),
    ("Reason", 22, |line| line.of_job(line.job.reason())),
    ("ReqCPUS", 8, |line| line.job.wanted_cpus().to_string()),
    ("ReqMem", 10, |line| {
        let bytes = line.job.wanted_memory();
        line.of_job(line.unit.map_or_else(|| values::size(bytes), |unit| in_unit(bytes, unit)))
    }),
    ("ReqNodes", 8, |line| line.job.node_count().to_string()),
    ("ReqTRES", 10, |line| line.of_job(line.job.resources())),
    ("Reserved", 10, |line| line.of_job(times::clock(line.job.waited()))),
    ("Start", 19, |line| {
        times::date(line.job.start_time(), if line.job.has_ended() { "None" } else { "Unknown" })
    }),
    ("State", 10, |line| line.state()),
    ("Submit", 19, |line| times::date(line.job.submit_time(), "Unknown")),
    ("Timelimit", 10, |line| line.of_job(times::or_unlimited(line.job.spec().resources.time, times::clock))),
    ("TimelimitRaw", 10, |line| {
        line.of_job(times::or_unlimited(line.job.spec().resources.time, |seconds| {
            seconds.div_ceil(60).to_string()
        }))
    }),
    ("TotalCPU", 10, |line| match (line.job.cpu_time * 1000.0) as u64 {
        millis @ 1..3_600_000 => {
            format!("{:02}:{:02}.{:03}", millis / 60_000, millis / 1000 % 60, millis % 1000)
        }
        millis => times::clock(millis / 1000),
    }),
    ("UID", 6, |line| line.of_job(line.job.listing.record.owner.uid)),
    ("User", 9, |line| line.of_job(line.job.user)),
    ("WCKey", 10, |line| line.of_job(line.job.note("wckey").unwrap_or_default())),
    ("WorkDir", 20, |line| line.of_job(line.job.note(request::WORK_DIR).unwrap_or_default())),
];

const BATCH: &str = "batch";

fn in_unit(bytes: u64, unit: u32) -> String {
    let (size, letter) = (1u64 << (10 * unit), &UNITS[unit as usize - 1..][..1]);
    match unit == 1 || bytes.is_multiple_of(size) {
        true => format!("{}{letter}", bytes.div_ceil(size)),
        false => format!("{:.2}{letter}", bytes as f64 / size as f64),
    }
}

impl Line<'_> {
    fn of_job(&self, value: impl ToString) -> String {
        if self.step.is_none() { value.to_string() } else { String::new() }
    }

    fn measured(&self, bytes: u64) -> String {
        self.step.map(|_| in_unit(bytes, self.unit.unwrap_or(1))).unwrap_or_default()
    }

    fn with_step(&self, id: String) -> String {
        if let Some(step) = self.step { format!("{id}.{step}") } else { id }
    }

    fn state(&self) -> String {
        match (self.job.status(), self.step) {
            (job::COMPLETING, _) => job::RUNNING.0.into(),
            (job::TIMEOUT | job::NODE_FAIL, Some(_)) => job::CANCELLED.0.into(),
            (job::FAILED, Some(_)) if self.job.signal.is_some() => job::CANCELLED.0.into(),
            (job::CANCELLED, None) if let Some(uid) = self.job.canceller() => format!("CANCELLED by {uid}"),
            ((name, _), _) => name.into(),
        }
    }
}

/// A batch job's script, or the program of an `srun` that made its own job.
fn own_step(job: &Job<'_>) -> Option<&'static str> {
    let step = if job.spec().files.is_some() { BATCH } else { "0" };
    job.start_time().map(|_| step).filter(|_| job.note(request::ALLOCATION).is_none())
}

pub fn main(given: Given) -> Result<u8> {
    if given.has("helpformat") {
        FIELDS.iter().try_for_each(|(title, ..)| writeln!(io::stdout(), "{title}"))?;
        return Ok(0);
    }
    if let Some(word) = given.operands.first() {
        bail!("Unknown arguments: {}", word.display());
    }
    let usual = match given.latest(&["brief", "long"]) {
        Some("brief") => BRIEF.into(),
        Some(_) => LONG.into(),
        None => std::env::var("SACCT_FORMAT").unwrap_or(USUAL.into()),
    };
    let columns = Columns::accounting(FIELDS, &given, &given.list("format"), &usual)?;
    let unit = given.read("units", |text| {
        let found = UNITS.chars().position(|letter| text.to_ascii_uppercase().starts_with(letter));
        found.map(|at| at as u32 + 1).ok_or("give K, M, G, T or P")
    })?;
    let asked = asked_steps(&given)?;
    // A script whose variable was never set would take other jobs' states for its own.
    ensure!(!asked.is_empty() || !given.has("jobs"), "Invalid job id: it is empty");
    let mut selection = Selection::read(&given, asked.iter().map(|&(target, _)| target).collect())?;
    let is_by_id = !asked.is_empty();
    if selection.users.is_empty() && !is_by_id && !given.has("allusers") && !getuid().is_root() {
        selection.users.push(people::user());
    }
    let since = given.read("starttime", |text| times::moment(text, Tense::Past))?;
    let until = given.read("endtime", |text| times::moment(text, Tense::Past))?;
    let period = Period {
        since: since.or(times::moment("midnight", Tense::Past).ok().filter(|_| !is_by_id)),
        // A time that is given in seconds stands for all of that second.
        until: until.map(|until| until.after(std::time::Duration::from_millis(999))),
    };

    let names_steps = asked.iter().any(|(_, step)| step.is_some());
    let is_asked = |line: &Line<'_>| {
        let means = |(target, step): &(Target, Option<String>)| {
            target.job == line.job.id && step.as_deref().is_none_or(|step| line.step == Some(step))
        };
        !names_steps || asked.iter().any(means)
    };
    let (with_steps, mut text) = (!given.has("allocations"), String::new());
    selection.visit(&mut connect()?, Some(period), |jobs| {
        for job in jobs {
            let steps = [None].into_iter().chain(own_step(job).filter(|_| with_steps).map(Some));
            for line in steps.map(|step| Line { job, step, unit }).filter(is_asked) {
                columns.add_row(&mut text, |value| value(&line));
            }
        }
    })?;
    columns.print_text([&*text])
}

/// As in `12`, `12_3` or `12.batch`.
fn asked_steps(given: &Given) -> Result<Vec<(Target, Option<String>)>> {
    let mut all = Vec::new();
    for item in given.list("jobs") {
        let (job, step) = item.split_once('.').map_or((&*item, None), |(job, step)| (job, Some(step)));
        all.extend(ids::parse_all([job])?.into_iter().map(|target| (target, step.map(String::from))));
    }
    Ok(all)
}
