//! What a job may ask for on the command line, and how such values are read.

use std::time::Duration;

use clap::{Args, value_parser};
use fairing_messages::job::{After, Array, Dependency, Needs, Warning, Wish};
use fairing_messages::request::{Alteration, Target};
use fairing_messages::{HostList, JobId, Size, Timestamp};
use jiff::civil::{DateTime, Time};
use jiff::{ToSpan, Zoned};
use nix::sys::signal::Signal;

#[derive(Args)]
pub struct JobOptions {
    /// The number of ranks [default: one per host; in a step without -N, all that fit the job]
    #[arg(short = 'n', long, value_name = "RANKS", value_parser = value_parser!(u32).range(1..))]
    ranks: Option<u32>,
    /// Spread the ranks evenly over this many hosts [default: pack them]
    #[arg(short = 'N', long, value_name = "HOSTS", value_parser = value_parser!(u32).range(1..))]
    hosts: Option<u32>,
    /// Slots for each rank [default: 1]
    #[arg(short, long, value_name = "CPUS", value_parser = value_parser!(u32).range(1..))]
    cpus: Option<u32>,
    /// Memory on each host, such as 4G
    #[arg(long, value_name = "SIZE")]
    mem: Option<Size>,
    /// Memory for each slot
    #[arg(long, value_name = "SIZE", conflicts_with = "mem")]
    mem_per_cpu: Option<Size>,
    /// GPUs on each host
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// The time limit, such as 90s or 2h30m
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    time: Option<Duration>,
    /// Send a signal this long before the time limit, such as USR1@60s
    #[arg(long, value_name = "SIGNAL@D", value_parser = parse_warning)]
    signal: Option<Warning>,
    /// Use only these hosts, such as 'n[1-4],n9'
    #[arg(long, value_name = "LIST")]
    host: Option<HostList>,
    /// Use none of these hosts
    #[arg(long, value_name = "LIST")]
    exclude: Option<HostList>,
    /// Use only hosts that have all these features
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    feature: Vec<String>,
    /// Take so much of a consumable, such as a licence [default: 1]
    #[arg(long, value_name = "NAME[=N]", value_delimiter = ',', value_parser = parse_consumable)]
    resource: Vec<(String, u64)>,
    /// Share the hosts with no other job
    #[arg(long)]
    exclusive: bool,
    /// Start no sooner: after a time such as 2h, at 22:00, or at 2030-01-31T08:00
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    begin: Option<Timestamp>,
    /// Among your own jobs, the higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// The job's name [default: the program's]
    #[arg(long)]
    name: Option<String>,
    /// The queue [default: the site's]
    #[arg(long)]
    queue: Option<String>,
    /// The project that it is charged to
    #[arg(long)]
    project: Option<String>,
}

impl JobOptions {
    /// A new job is the default one, altered.
    pub fn into_alteration(self) -> Alteration {
        let Self { ranks, hosts, cpus, gpus, time, begin, priority, name, queue, project, .. } = self;
        let [memory, memory_per_slot] = [self.mem, self.mem_per_cpu].map(|size| size.map(|size| size.0));
        Alteration {
            wish: Wish { ranks, hosts, cpus, memory, memory_per_slot, gpus, time },
            needs: Needs {
                features: self.feature.into_iter().collect(),
                hosts: self.host,
                not_hosts: self.exclude,
                consumables: self.resource.into_iter().collect(),
            },
            may_exceed_memory: false,
            is_exclusive: self.exclusive.then_some(true),
            name,
            queue,
            project,
            priority,
            begin,
            warning: self.signal,
            array_limit: None,
        }
    }
}

#[derive(Args)]
pub struct Dependencies {
    /// Start only after these jobs or tasks have succeeded
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = parse_target)]
    after: Vec<Target>,
    /// Start only after these have ended without success
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = parse_target)]
    after_failure: Vec<Target>,
    /// Start only after these have ended, in whatever way
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = parse_target)]
    after_any: Vec<Target>,
    /// Start each task after the task with its index in these arrays has succeeded
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = parse_target)]
    after_each: Vec<Target>,
}

impl Dependencies {
    pub fn into_list(self) -> Vec<Dependency> {
        let kinds = [
            (self.after, After::Success),
            (self.after_failure, After::Failure),
            (self.after_any, After::Any),
            (self.after_each, After::EachTask),
        ];
        kinds
            .into_iter()
            .flat_map(|(all, after)| all.into_iter().map(move |on| Dependency { on, after }))
            .collect()
    }
}

fn parse_consumable(text: &str) -> Result<(String, u64), String> {
    let (name, units) = text.split_once('=').unwrap_or((text, "1"));
    let units = units.trim().parse().ok().filter(|&units| units > 0);
    Ok((name.trim().into(), units.ok_or("give a name and a number above zero, such as matlab=2")?))
}

/// Without an offset, a time is this host's local one. A time of day is its next.
fn parse_moment(text: &str) -> Result<Timestamp, String> {
    let now = Zoned::now();
    let next = |time: Time| {
        let today = now.with().time(time).build().ok()?;
        if today > now { Some(today) } else { today.checked_add(1.day()).ok() }
    };
    let local = || match text.parse::<DateTime>() {
        Ok(civil) => civil.to_zoned(now.time_zone().clone()).ok(),
        Err(_) => next(text.parse().ok().filter(|_| text.contains(':'))?),
    };
    let moment = (parse_duration(text).ok().and_then(|span| now.timestamp().checked_add(span).ok()))
        .or_else(|| text.parse().ok())
        .or_else(|| Some(local()?.timestamp()));
    let moment = moment.ok_or("give a time such as 2h, 22:00 or 2030-01-31T08:00")?;
    Ok(Timestamp(moment.as_millisecond().try_into().unwrap_or(0)))
}

/// A bare number is refused: it means minutes in Slurm and seconds in Grid Engine.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let usable = Duration::from_millis(1)..=Duration::from_secs(100 * 366 * 86_400);
    let duration = humantime::parse_duration(text).ok().filter(|duration| usable.contains(duration));
    // To humantime a capital M is months, which nobody means here.
    duration
        .filter(|_| !text.contains('M'))
        .ok_or_else(|| "give a time above zero with its unit, such as 90s, 15m or 2h30m".into())
}

pub fn parse_signal(text: &str) -> Result<u8, String> {
    let upper = text.to_ascii_uppercase();
    let named = format!("SIG{}", upper.strip_prefix("SIG").unwrap_or(&upper)).parse::<Signal>();
    let number = named.map(|signal| signal as u8).ok().or(text.parse().ok());
    number.filter(|number| (1..=64).contains(number)).ok_or_else(|| "give a signal such as USR1 or 10".into())
}

fn parse_warning(text: &str) -> Result<Warning, String> {
    let (signal, before) = text.split_once('@').ok_or("give a signal and a time, such as USR1@60s")?;
    Ok(Warning { signal: parse_signal(signal)?.into(), before: parse_duration(before)? })
}

pub fn parse_array(text: &str) -> Result<Array, String> {
    let (indexes, limit) =
        text.split_once('%').map_or((text, None), |(indexes, limit)| (indexes, Some(limit)));
    let limit = limit.map(|limit| {
        limit.trim().parse().ok().filter(|&limit| limit > 0).ok_or("after % comes a number above zero")
    });
    Ok(Array { indexes: indexes.parse().map_err(|error| format!("{error}"))?, limit: limit.transpose()? })
}

pub fn parse_target(text: &str) -> Result<Target, String> {
    let (job, index) = text.split_once(['.', '_']).map_or((text, None), |(job, index)| (job, Some(index)));
    let parsed = job.parse().ok().zip(index.map(str::parse).transpose().ok());
    parsed
        .map(|(job, index)| Target { job: JobId(job), index })
        .ok_or_else(|| "give a job such as 12, or a task such as 12.3".into())
}
