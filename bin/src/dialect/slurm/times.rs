//! Lengths of time and moments, as Slurm reads and writes them.

use std::sync::LazyLock;
use std::time::Duration;

use fairing_messages::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::{ToSpan, Zoned};

pub static NOW: LazyLock<Zoned> = LazyLock::new(Zoned::now);

pub fn now() -> Timestamp {
    stamp(&NOW)
}

fn stamp(moment: &Zoned) -> Timestamp {
    Timestamp(moment.timestamp().as_millisecond().try_into().unwrap_or(0))
}

/// Nothing stands for no limit.
pub fn limit(text: &str) -> Result<Option<Duration>, &'static str> {
    if ["unlimited", "infinite", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(None);
    }
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let seconds = || {
        let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
        let parts: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
        let units: &[u64] = if days.is_none() && parts.len() < 3 { &[60, 1] } else { &[3600, 60, 1] };
        let within_day: u64 = parts.iter().zip(units).map(|(part, unit)| part * unit).sum();
        Some(days.map_or(Some(0), number)? * 86_400 + within_day).filter(|_| parts.len() <= 3)
    };
    let seconds = seconds().ok_or("give minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S")?;
    Ok((seconds > 0).then(|| Duration::from_secs(seconds)))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tense {
    /// A time of day is today's.
    Past,
    /// A time of day is its next.
    Future,
}

pub fn moment(text: &str, tense: Tense) -> Result<Timestamp, &'static str> {
    let text = text.to_ascii_lowercase();
    let moment = match text.strip_prefix("now") {
        Some(offset) => relative(offset),
        None => absolute(&text, tense).and_then(|civil| civil.to_zoned(NOW.time_zone().clone()).ok()),
    };
    moment.as_ref().map(stamp).ok_or("give a time such as now+2hours, 16:00 or 2030-01-31T08:00")
}

fn relative(offset: &str) -> Option<Zoned> {
    const UNITS: [(&str, i64); 5] =
        [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
    let (count, unit) = offset.split_at(offset.find(char::is_alphabetic).unwrap_or(offset.len()));
    let count = if offset.is_empty() { 0 } else { count.parse::<i32>().ok()? };
    let (_, seconds) = UNITS.iter().find(|(name, _)| name.starts_with(unit))?;
    NOW.checked_add(jiff::SignedDuration::from_secs(i64::from(count) * seconds)).ok()
}

fn absolute(text: &str, tense: Tense) -> Option<DateTime> {
    let today = NOW.date();
    if let Some(time) = time_of_day(text) {
        let is_over = tense == Tense::Future && time <= NOW.time();
        return Some(today.checked_add(i32::from(is_over).days()).ok()?.to_datetime(time));
    }
    let american = || {
        let (day, time) = text.split_once('-').unwrap_or((text, "midnight"));
        let day = day.replace(['/', '.'], "");
        let day = if day.len() == 4 { format!("{day}{:02}", today.year() % 100) } else { day };
        Some(Date::strptime("%m%d%y", day).ok()?.to_datetime(time_of_day(time)?))
    };
    match text {
        "today" => Some(today.into()),
        "tomorrow" => today.tomorrow().ok().map(Into::into),
        _ => text.parse().ok().or_else(american),
    }
}

fn time_of_day(text: &str) -> Option<Time> {
    match text {
        "midnight" => Some(Time::midnight()),
        "noon" => Time::new(12, 0, 0, 0).ok(),
        _ => ["%H:%M:%S", "%H:%M", "%I:%M%p", "%I%p"].iter().find_map(|form| Time::strptime(form, text).ok()),
    }
}

pub fn date(at: Option<Timestamp>, otherwise: &str) -> String {
    let known = at.and_then(|at| jiff::Timestamp::from_millisecond(at.0.try_into().ok()?).ok());
    known.map_or(otherwise.into(), |at| NOW.time_zone().to_datetime(at).strftime("%FT%T").to_string())
}

/// The line above a long listing.
pub fn headline() -> String {
    NOW.strftime("%a %b %d %T %Y").to_string()
}

/// `[D-]HH:MM:SS`
pub fn clock(seconds: u64) -> String {
    let (days, rest) = (seconds / 86_400, seconds % 86_400);
    let days = if days > 0 { format!("{days}-") } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", rest / 3600, rest / 60 % 60, rest % 60)
}

/// `M:SS`, and more only where it is needed.
pub fn short_clock(seconds: u64) -> String {
    match seconds {
        ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        _ => clock(seconds),
    }
}

pub fn or_unlimited(limit: Option<Duration>, write: fn(u64) -> String) -> String {
    limit.map_or("UNLIMITED".into(), |limit| write(limit.as_secs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_follow_slurm() {
        let seconds = |text| limit(text).map(|limit| limit.map_or(0, |limit| limit.as_secs())).ok();
        let known =
            [("90", 5400), ("1:30", 90), ("1-2", 93_600), ("0:10:0", 600), ("1-0:5", 86_700), ("0", 0)];
        for (text, expected) in known {
            assert_eq!(seconds(text), Some(expected), "{text}");
        }
        for bad in ["soon", "", "1:2:3:4", "1-", "-2", "1.5"] {
            assert_eq!(seconds(bad), None, "{bad}");
        }
    }

    #[test]
    fn moments_have_many_forms() {
        let read = |text| moment(text, Tense::Future).map(|at| date(Some(at), ""));
        for text in ["2030-01-31T08:00", "2030-01-31T08:00:00", "01/31/30-08:00", "013130-8:00"] {
            assert_eq!(read(text).as_deref(), Ok("2030-01-31T08:00:00"), "{text}");
        }
        assert_eq!(moment("now+2hours", Tense::Future).unwrap().0 - now().0, 7_200_000);
        assert_eq!(now().0 - moment("now-90", Tense::Past).unwrap().0, 90_000);
        assert!(moment("midnight", Tense::Past).unwrap() <= now());
        assert!(moment("midnight", Tense::Future).unwrap() > now());
        assert!(read("soon").is_err() && read("now+").is_err());
    }
}
