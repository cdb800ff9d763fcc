//! `qacct`. It reads the store that `qstat` reads, so no job is ever missing from both.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use fairing_messages::Timestamp;
use fairing_messages::job::{Cause, Exit, JobRecord, LaunchStage, Outcome, TaskRecord, Usage};
use fairing_messages::request::{Filter, Listing, Period, Scope};
use nix::sys::signal::Signal;

use super::selection::{self, Mention};
use super::tables::QACCT;
use super::values::{GIGABYTE, LONG_TIME, local_time, matches, parse_moment, parse_tasks, scaled};
use super::{Complaint, group_name, jobs, notes, resources, site};
use crate::commands::connect;
use crate::wording::printable;

/// A task that has ended, whether or not it ever started.
struct Entry<'a> {
    record: &'a JobRecord,
    index: u32,
    task: Option<&'a TaskRecord>,
    outcome: Outcome,
}

type Column = (&'static str, &'static str, for<'a> fn(&Entry<'a>) -> Cow<'a, str>);

/// What totals can be split by, and entries chosen by.
const COLUMNS: [Column; 8] = [
    ("-h", "HOST", |entry| {
        entry.task.and_then(|task| task.seats.first()).map_or("UNKNOWN", |seat| seat.host.as_str()).into()
    }),
    ("-q", "CLUSTER QUEUE", |entry| site::queue_name(&entry.record.spec.queue).into()),
    ("-g", "GROUP", |entry| group_name(entry.record.owner.gid).into()),
    ("-o", "OWNER", |entry| entry.record.owner.name.as_str().into()),
    ("-P", "PROJECT", |entry| entry.record.spec.project.as_deref().unwrap_or("NONE").into()),
    ("-A", "ACCOUNT", |entry| notes::account(&entry.record.spec).into()),
    ("-pe", "PE", |entry| notes::parallel_environment(&entry.record.spec).unwrap_or("NONE").into()),
    ("-slots", "SLOTS", |entry| notes::slots(&entry.record.spec).to_string().into()),
];

pub fn main(arguments: Vec<OsString>) -> Result<u8> {
    let parsed = QACCT.parse(arguments)?;
    let value =
        |option| parsed.last(option).map(|given| given.text().into_owned()).filter(|text| !text.is_empty());
    let moment = |option| value(option).map(|text| parse_moment(&text)).transpose();
    let days =
        value("-d").map(|days| days.parse::<u32>().ok().context("-d takes a number of days")).transpose()?;
    let period = period(moment("-b")?, moment("-e")?, days);
    let job = value("-j").map(|job| Mention::parse(&job)).transpose()?;
    let tasks =
        value("-t").map(|range| parse_tasks(&range)).transpose()?.or_else(|| job.as_ref()?.tasks.clone());

    let id = job.as_ref().and_then(|job| job.id);
    let names = job.iter().filter(|_| id.is_none()).map(|job| job.job.clone()).collect();
    let filter = Filter { users: Vec::from_iter(value("-o")), names, period, ..Filter::default() };
    let page = selection::search(
        &mut connect()?,
        id.map_or(Scope::Ended, |id| Scope::Jobs(vec![id])),
        filter,
        false,
    )?;
    let wanted = COLUMNS.map(|(option, _, of)| (value(option), of));
    let mut entries = (page.jobs.iter().flat_map(entries_of))
        .filter(|entry| {
            let began = entry.started().unwrap_or(entry.record.submitted);
            wanted.iter().all(|(pattern, of)| pattern.iter().all(|pattern| matches(pattern, &of(entry))))
                && tasks.iter().all(|tasks| tasks.contains(entry.index))
                && period.since.is_none_or(|since| since <= began)
                && period.until.is_none_or(|until| began <= until)
        })
        .peekable();

    if let Some(job) = job.filter(|_| entries.peek().is_none()) {
        let text = format!("error: job {} {} not found", if id.is_some() { "id" } else { "name" }, job.job);
        return Err(Complaint { status: 1, lines: vec![text] }.into());
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match parsed.has("-j") {
        true => entries.try_for_each(|entry| entry.write(&mut out))?,
        false => write_totals(
            &mut out,
            &Vec::from_iter(COLUMNS.into_iter().filter(|column| parsed.has(column.0))),
            entries,
        )?,
    }
    Ok(out.flush().map(|()| 0)?)
}

/// The days count from the begin, or else back from the end, or from now.
fn period(since: Option<Timestamp>, until: Option<Timestamp>, days: Option<u32>) -> Period {
    let Some(span) = days.map(|days| u64::from(days) * 86_400_000) else { return Period { since, until } };
    let back_from = until.unwrap_or_else(fairing_actors::store::timestamp);
    Period {
        since: since.or(Some(Timestamp(back_from.0.saturating_sub(span)))),
        until: until.or(since.map(|since| Timestamp(since.0 + span))),
    }
}

fn entries_of(Listing { record, standing, tasks, .. }: &Listing) -> impl Iterator<Item = Entry<'_>> {
    let ended = tasks.iter().filter(|task| task.ended.is_some()).map(move |task| Entry {
        record,
        index: task.attempt.task.index,
        task: Some(task),
        outcome: task.outcome.clone().unwrap_or_default(),
    });
    ended.chain(standing.withdrawn.iter().flat_map(move |(indexes, cause)| {
        indexes.iter().map(move |index| Entry { record, index, task: None, outcome: cause.clone().into() })
    }))
}

impl Entry<'_> {
    fn started(&self) -> Option<Timestamp> {
        self.task?.started
    }

    fn ended(&self) -> Option<Timestamp> {
        self.started().and(self.task?.ended)
    }

    fn seconds(&self) -> u64 {
        self.started().zip(self.ended()).map_or(0, |(from, to)| (to.0 / 1000).saturating_sub(from.0 / 1000))
    }

    fn usage(&self) -> Usage {
        self.task.map(TaskRecord::usage).unwrap_or_default()
    }

    fn failure(&self) -> String {
        let (code, text) = match &self.outcome.cause {
            None | Some(Cause::Step(_)) if matches!(self.outcome.exit, Some(Exit::Code(_))) => {
                return "0    ".into();
            }
            Some(Cause::Timeout { .. } | Cause::OutOfMemory { .. }) => {
                (37, "qmaster enforced h_rt, h_cpu, or h_vmem limit")
            }
            Some(Cause::NotStarted(error)) => match error.stage {
                LaunchStage::Hook(_) => (8, "in prolog"),
                LaunchStage::Input | LaunchStage::Output => (26, "opening input/output file"),
                LaunchStage::Execute | LaunchStage::Interpreter => (27, "searching requested shell"),
                LaunchStage::Directory => (28, "changing into working directory"),
                _ => (1, "assumedly before job"),
            },
            _ if self.started().is_none() => (1, "assumedly before job"),
            _ => (100, "assumedly after job"),
        };
        format!("{code:<3} : {text}")
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (JobRecord { id, spec, submitted, .. }, used) = (self.record, self.usage());
        let padded = |value: &dyn std::fmt::Display| format!("{:20}", printable(&value.to_string()));
        let time =
            |at: Option<Timestamp>| at.map_or("-/-".into(), |at| local_time(at, LONG_TIME).to_string());
        let (bytes, zero) = (|bytes: u64| scaled(bytes as f64, 3) + "B", || padded(&0));
        let cpu = format!("{:.3}s", used.cpu_micros as f64 / 1e6);
        let signal = match self.outcome.exit {
            Some(Exit::Signal(number)) => format!(" ({})", signal_name(number)),
            _ => String::new(),
        };
        let [host, queue, group, user, project, account, parallel, slots] =
            COLUMNS.map(|(.., of)| padded(&of(self)));
        let fields = [
            ("qname", queue),
            ("hostname", host),
            ("group", group),
            ("owner", user),
            ("project", project),
            ("department", padded(&"defaultdepartment")),
            ("jobname", padded(&spec.name)),
            ("jobnumber", padded(id)),
            ("taskid", spec.array.as_ref().map_or("undefined".into(), |_| padded(&self.index))),
            ("account", account),
            ("priority", padded(&spec.priority)),
            ("qsub_time", time(Some(*submitted))),
            ("start_time", time(self.started())),
            ("end_time", time(self.ended())),
            ("granted_pe", parallel),
            ("slots", slots),
            ("failed", self.failure()),
            ("exit_status", padded(&self.outcome.status()) + &signal),
            ("ru_wallclock", format!("{}s", self.seconds())),
            ("ru_utime", cpu.clone()),
            ("ru_stime", "0.000s".into()),
            ("ru_maxrss", bytes(used.peak_memory)),
            ("ru_ixrss", bytes(0)),
            ("ru_ismrss", bytes(0)),
            ("ru_idrss", bytes(0)),
            ("ru_isrss", bytes(0)),
            ("ru_minflt", zero()),
            ("ru_majflt", zero()),
            ("ru_nswap", zero()),
            ("ru_inblock", padded(&(used.read / 512))),
            ("ru_oublock", padded(&(used.written / 512))),
            ("ru_msgsnd", zero()),
            ("ru_msgrcv", zero()),
            ("ru_nsignals", zero()),
            ("ru_nvcsw", zero()),
            ("ru_nivcsw", zero()),
            ("cpu", cpu),
            ("mem", "0.000Bs".into()),
            ("io", bytes(used.read + used.written)),
            ("iow", "0.000s".into()),
            ("maxvmem", bytes(used.peak_memory)),
            ("arid", "undefined".into()),
            ("ar_sub_time", "undefined".into()),
            ("category", printable(&category(self.record)).into()),
        ];
        writeln!(out, "{}", "=".repeat(62))?;
        fields.iter().try_for_each(|(name, value)| writeln!(out, "{name:13}{value}"))
    }
}

/// As `strsignal` has it, for those that end jobs.
fn signal_name(number: u8) -> String {
    match Signal::try_from(i32::from(number)) {
        Ok(Signal::SIGKILL) => "Killed".into(),
        Ok(Signal::SIGTERM) => "Terminated".into(),
        Ok(Signal::SIGSEGV) => "Segmentation fault".into(),
        Ok(Signal::SIGABRT) => "Aborted".into(),
        Ok(other) => other.to_string(),
        Err(_) => format!("signal {number}"),
    }
}

fn category(JobRecord { spec, .. }: &JobRecord) -> String {
    let requests = resources::as_list(&resources::describe(spec));
    let parts = [
        (!requests.is_empty()).then(|| format!("-l {requests}")),
        notes::parallel_environment(spec).map(|name| format!("-pe {name} {}", notes::slot_range(spec))),
        spec.project.as_ref().map(|project| format!("-P {project}")),
    ];
    parts.into_iter().flatten().reduce(|all, part| format!("{all} {part}")).unwrap_or("NONE".into())
}

fn write_totals<'a>(
    out: &mut impl Write,
    columns: &[Column],
    entries: impl Iterator<Item = Entry<'a>>,
) -> io::Result<()> {
    let mut totals = BTreeMap::<Vec<Cow<'_, str>>, (u64, f64, f64)>::new();
    for entry in entries.filter(|entry| entry.started().is_some()) {
        let (seconds, cpu, io) =
            totals.entry(columns.iter().map(|(.., of)| of(&entry)).collect()).or_default();
        let used = entry.usage();
        *seconds += entry.seconds();
        *cpu += used.cpu_micros as f64 / 1e6;
        *io += (used.read + used.written) as f64 / GIGABYTE;
    }
    if columns.is_empty() {
        totals.entry(Vec::new()).or_default();
        writeln!(out, "Total System Usage")?;
    }
    let titles: Vec<Cow<'_, str>> = columns.iter().map(|column| column.1.into()).collect();
    let width =
        |at: usize| totals.keys().chain([&titles]).map(|names| names[at].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns.len()).map(width).collect();
    let head = |names: &[Cow<'_, str>]| {
        names
            .iter()
            .zip(&widths)
            .map(|(name, width)| format!("{:width$} ", jobs::one_word(name)))
            .collect::<String>()
    };
    let header = titles
        .iter()
        .zip(&widths)
        .map(|(title, width)| format!("{title:width$} "))
        .collect::<String>()
        + "    WALLCLOCK         UTIME         STIME           CPU             MEMORY                 IO                IOW";
    writeln!(out, "{header}\n{}", "=".repeat(header.len()))?;
    totals.iter().try_for_each(|(names, (seconds, cpu, io))| {
        writeln!(
            out,
            "{}{seconds:13} {cpu:13.3} {1:13.3} {cpu:13.3} {1:18.3} {io:18.3} {1:18.3}",
            head(names),
            0.0
        )
    })
}
