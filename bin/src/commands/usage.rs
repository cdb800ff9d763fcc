//! `usage`.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use fairing_messages::Timestamp;
use fairing_messages::accounts::{Grouping, Heading, MAX_PERIODS, Totals};
use fairing_messages::request::{Filter, Period};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, ToSpan, Zoned};
use serde::Serialize;

use super::connect;
use crate::cli::Format;
use crate::options::parse_duration;
use crate::table;

/// The periods that are shown unless `--since` is given.
const USUAL_PERIODS: i64 = 12;
const HOUR: f64 = 3600.0;
const GIB: f64 = (1u64 << 30) as f64;

#[derive(Args)]
pub struct Options {
    /// A row for each of these, or for each combination
    #[arg(long, value_delimiter = ',', default_value = "user")]
    by: Vec<By>,
    /// From this long ago, such as 30d, or from a time such as 2030-01-31 or 2030-01-31T08:00
    #[arg(long, value_name = "TIME", value_parser = parse_past)]
    since: Option<jiff::Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_past)]
    until: Option<jiff::Timestamp>,
    /// Only the jobs of these users
    #[arg(short, long = "user", value_name = "NAME", value_delimiter = ',')]
    users: Vec<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum By {
    User,
    Project,
    Day,
    Week,
    Month,
}

/// Its fields are those of `fairing usage --json`.
#[derive(Serialize)]
struct Row {
    period: Option<String>,
    user: Option<String>,
    project: Option<String>,
    #[serde(flatten)]
    totals: Totals,
}

fn parse_past(text: &str) -> Result<jiff::Timestamp, String> {
    let local = || Some(text.parse::<DateTime>().ok()?.to_zoned(TimeZone::system()).ok()?.timestamp());
    (parse_duration(text).ok().and_then(|span| jiff::Timestamp::now().checked_sub(span).ok()))
        .or_else(|| text.parse().ok())
        .or_else(local)
        .ok_or_else(|| "give a time such as 30d, 2030-01-31 or 2030-01-31T08:00".into())
}

fn stamp(time: jiff::Timestamp) -> Timestamp {
    Timestamp(time.as_millisecond().try_into().unwrap_or(0))
}

impl By {
    /// The start of the period in which the time lies, and the length of each.
    fn period(self, time: &Zoned) -> Option<(jiff::civil::Date, Span)> {
        let date = time.date();
        match self {
            Self::User | Self::Project => None,
            Self::Day => Some((date, 1.day())),
            Self::Week => {
                Some((date.saturating_sub(date.weekday().to_monday_zero_offset().days()), 1.week()))
            }
            Self::Month => Some((date.first_of_month(), 1.month())),
        }
    }
}

/// Where the periods begin, in this host's time zone.
fn periods(Options { by, since, until, .. }: &Options) -> Result<Vec<Zoned>> {
    let zone = TimeZone::system();
    let end = until.unwrap_or_else(jiff::Timestamp::now);
    let mut kinds = by.iter().filter_map(|by| by.period(&since.unwrap_or(end).to_zoned(zone.clone())));
    let Some((date, length)) = kinds.next() else { return Ok(Vec::new()) };
    ensure!(kinds.next().is_none(), "--by takes only one of day, week and month");
    let first = if since.is_some() { date } else { date.saturating_sub(length * (USUAL_PERIODS - 1)) };
    let all = first.series(length).map_while(|date| date.to_zoned(zone.clone()).ok());
    let all: Vec<Zoned> = all.take_while(|begin| begin.timestamp() <= end).take(MAX_PERIODS + 1).collect();
    ensure!(all.len() <= MAX_PERIODS, "that is more than {MAX_PERIODS} periods; give a later --since");
    Ok(all)
}

pub fn run(options: &Options) -> Result<u8> {
    let Options { by, since, until, users, format } = options;
    ensure!(until.is_none() || since <= until, "--since is after --until");
    let begins = periods(options)?;
    let periods: Vec<Timestamp> = begins.iter().map(|begin| stamp(begin.timestamp())).collect();
    let period = Period { since: since.map(stamp).or(periods.first().copied()), until: until.map(stamp) };
    let (by_user, by_project) = (by.contains(&By::User), by.contains(&By::Project));
    let totals = connect()?.usage(
        Filter { users: users.clone(), period, ..Filter::default() },
        Grouping { by_user, by_project, periods: periods.clone() },
    )?;
    let date = |begin| Some(begins[periods.binary_search(&begin).ok()?].date().to_string());
    let row = |(Heading { period, user, project }, totals): (Heading, Totals)| Row {
        period: period.and_then(date),
        user,
        project,
        totals,
    };
    let rows: Vec<Row> = totals.into_iter().map(row).collect();
    if format.json {
        table::print_json(&rows)?;
        return Ok(0);
    }
    let shown = [!begins.is_empty(), by_user, by_project];
    let labels = |labels: [Option<String>; 3]| {
        let labels = labels.into_iter().zip(shown).filter(|&(_, is_shown)| is_shown);
        labels.map(|(label, _)| label.unwrap_or_else(|| "-".into()))
    };
    let header = labels(["PERIOD", "USER", "PROJECT"].map(|name| Some(name.into())))
        .chain(["ATTEMPTS", "CPU-H", "USED", "USED%", "GIB-H", "USED", "USED%", "GPU-H"].map(String::from));
    let mut table = table::Table::new(header);
    for Row { period, user, project, totals } in rows {
        table.push(labels([period, user, project]).chain(figures(totals)));
    }
    table.print()?;
    Ok(0)
}

fn figures(totals: Totals) -> [String; 8] {
    let hours = |seconds: f64| format!("{:.2}", seconds / HOUR);
    let percent =
        |used: f64, asked: f64| if asked > 0.0 { format!("{:.0}", 100.0 * used / asked) } else { "-".into() };
    [
        totals.attempts.to_string(),
        hours(totals.cpu_requested),
        hours(totals.cpu_used),
        percent(totals.cpu_used, totals.cpu_requested),
        hours(totals.memory_requested / GIB),
        hours(totals.memory_used / GIB),
        percent(totals.memory_used_of_requested, totals.memory_requested),
        hours(totals.gpu_requested),
    ]
}
