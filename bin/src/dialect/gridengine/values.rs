//! Times, sizes, ranges and patterns as Grid Engine writes them.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fairing_messages::{IndexSet, Size, Timestamp};
use jiff::Zoned;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

pub const TABLE_TIME: &str = "%m/%d/%Y %H:%M:%S";
pub const XML_TIME: &str = "%Y-%m-%dT%H:%M:%S";
pub const LONG_TIME: &str = "%a %b %e %H:%M:%S %Y";

pub const GIGABYTE: f64 = (1u64 << 30) as f64;

static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

pub fn local_time(at: Timestamp, format: &'static str) -> impl Display {
    let at = jiff::Timestamp::from_millisecond(at.0 as i64).unwrap_or(jiff::Timestamp::MAX);
    ZONE.to_datetime(at).strftime(format)
}

/// `[[CC]YY]MMDDhhmm[.SS]`.
pub fn parse_moment(text: &str) -> Result<Timestamp> {
    let (minute, second) = text.split_once('.').unwrap_or((text, "00"));
    let now = Zoned::now();
    let year = match minute.len() {
        8 => now.year().to_string(),
        10 => (now.year() / 100).to_string(),
        _ => String::new(),
    };
    let whole = format!("{year}{minute}{second}");
    let moment = DateTime::strptime("%Y%m%d%H%M%S", &whole).and_then(|civil| civil.to_zoned(ZONE.clone()));
    let moment = moment.ok().filter(|_| whole.len() == 14);
    let moment = moment.with_context(|| format!("\"{text}\" is not a time as in [[CC]YY]MMDDhhmm[.SS]"))?;
    Ok(Timestamp(moment.timestamp().as_millisecond().try_into().unwrap_or(0)))
}

/// Seconds, or hours, minutes and seconds, of which any may be empty. Two parts could mean either pair.
pub fn parse_span(text: &str) -> Option<Duration> {
    let number = |part: &str| if part.is_empty() { Some(0) } else { part.parse::<u32>().ok().map(u64::from) };
    // Programs that work out a time leave a fraction of a second on it.
    let (text, fraction) = text.split_once('.').unwrap_or((text, ""));
    if text.is_empty() || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let seconds = match text.split(':').collect::<Vec<_>>()[..] {
        [seconds] => number(seconds)?,
        [hours, minutes, seconds] => number(hours)? * 3600 + number(minutes)? * 60 + number(seconds)?,
        _ => return None,
    };
    Some(Duration::from_secs(seconds))
}

pub fn is_infinity(text: &str) -> bool {
    text.eq_ignore_ascii_case("infinity")
}

pub fn clock(seconds: u64) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// A bare number is bytes.
pub fn parse_amount(text: &str) -> Option<u64> {
    text.parse().or_else(|_| format!("{text}B").parse()).ok().map(|Size(bytes)| bytes)
}

/// In the largest unit that keeps it above 1. Bytes have no letter.
pub fn scaled(bytes: f64, decimals: usize) -> String {
    let mut units = [("T", 40), ("G", 30), ("M", 20), ("K", 10)].into_iter();
    let (unit, shift) = units.find(|&(_, shift)| bytes >= (1u64 << shift) as f64).unwrap_or(("", 0));
    format!("{:.decimals$}{unit}", bytes / (1u64 << shift) as f64)
}

pub fn parse_tasks(text: &str) -> Result<IndexSet> {
    ensure!(!text.is_empty() && !text.contains(','), "\"{text}\" is not one range, as in 1-10:2");
    let tasks: IndexSet = text.parse()?;
    ensure!(tasks.first() != Some(0), "job rejected: 0 is an invalid task id");
    Ok(tasks)
}

/// An array as it was asked for. Scripts that work in chunks need `last` even where no task has that number.
#[derive(Clone, Copy)]
pub struct TaskRange {
    pub first: u32,
    pub last: u32,
    pub step: u32,
}

impl TaskRange {
    /// Its step is that between the first two tasks.
    pub fn around(tasks: &IndexSet) -> Self {
        let (first, last) = (tasks.first().unwrap_or(1), tasks.last().unwrap_or(1));
        Self { first, last, step: tasks.iter().nth(1).map_or(1, |second| second - first) }
    }

    pub fn indexes(self) -> Result<IndexSet> {
        parse_tasks(&self.to_string())
    }
}

impl FromStr for TaskRange {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let Self { first, last, .. } = Self::around(&parse_tasks(text)?);
        let number = |at| text.split(['-', ':']).nth(at).and_then(|part| part.trim().parse().ok());
        Ok(Self { first, last: number(1).unwrap_or(last), step: number(2).unwrap_or(1) })
    }
}

impl Display for TaskRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}:{}", self.first, self.last, self.step)
    }
}

/// As in `3,4,7-10:1`: a range always has its step, and two tasks are no range.
pub fn task_list(tasks: &IndexSet) -> String {
    let span = |span: &str| match span.parse::<IndexSet>() {
        Ok(span) if span.len() > 2 => TaskRange::around(&span).to_string(),
        Ok(span) => span.iter().map(|index| index.to_string()).collect::<Vec<_>>().join(","),
        Err(_) => span.into(),
    };
    tasks.to_string().split(',').map(span).collect::<Vec<_>>().join(",")
}

pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?'])
}

/// `*` stands for any text, and `?` for one character.
pub fn matches(pattern: &str, text: &str) -> bool {
    if !is_pattern(pattern) || pattern == "*" {
        return pattern == text || pattern == "*";
    }
    let text: Vec<char> = text.chars().collect();
    // Whether the pattern so far fits the text up to each place.
    let mut fits: Vec<bool> = (0..=text.len()).map(|place| place == 0).collect();
    for wanted in pattern.chars() {
        if wanted == '*' {
            (1..fits.len()).for_each(|place| fits[place] |= fits[place - 1]);
        } else {
            let next = fits.iter().zip(&text).map(|(&fits, &found)| fits && [found, '?'].contains(&wanted));
            fits = [false].into_iter().chain(next).collect();
        }
    }
    fits[text.len()]
}

pub fn any_matches(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_time_is_seconds_and_two_parts_are_refused() {
        let seconds = |text| parse_span(text).map(|span| span.as_secs());
        assert_eq!(["90", "1:30:00", "::5", "48::"].map(seconds), [90, 5400, 5, 172_800].map(Some));
        assert_eq!(["90.5", "0:1:30.0"].map(seconds), [Some(90); 2]);
        assert_eq!(["1:30", "5m", "-1", "1:2:3:4", "1.5:0:0", "1.5h", ""].map(seconds), [None; 7]);
    }

    #[test]
    fn sizes_are_read_as_clients_write_them() {
        for text in ["2048MB", "2g", "2.0gb", "2097152K", "2147483648"] {
            assert_eq!(parse_amount(text), Some(2 << 30), "{text}");
        }
        assert_eq!([0.0, 633_759_334.0].map(|bytes| scaled(bytes, 1)), ["0.0", "604.4M"]);
    }

    #[test]
    fn moments_may_leave_out_the_year() {
        let again = |text| local_time(parse_moment(text).unwrap(), "%m%d%H%M.%S").to_string();
        assert_eq!(["06151230", "3006151230", "203006151230.00"].map(again), ["06151230.00"; 3]);
        assert!(["1230", "13151230", "06151230.5"].iter().all(|text| parse_moment(text).is_err()));
    }

    #[test]
    fn task_lists_are_written_as_qstat_does() {
        let again = |text: &str| task_list(&text.parse().unwrap());
        assert_eq!(["3-4,7-10", "2-20:3", "5", "2-5:3"].map(again), ["3,4,7-10:1", "2-20:3", "5", "2,5"]);
    }

    #[test]
    fn patterns_cover_the_whole_text() {
        assert!(matches("a*b?", "axxbc") && matches("*", "") && matches("*é?", "aéé") && matches("a*", "a"));
        assert!(!matches("a*b", "axbc") && !matches("a?", "a") && !matches("a", "ab"));
    }
}
