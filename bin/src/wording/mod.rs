//! Every cause as one sentence. An error names the cause, and the fix where there is one.

pub mod doctor;
mod endings;
mod obstacles;
mod refusals;
pub mod shares;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use fairing_messages::host::{Fault, HostView, Sidelined, has_floor};
use fairing_messages::request::Target;
use fairing_messages::{HostName, IndexSet, Timestamp};
use fairing_node::client::Notice;

pub use self::endings::{fence_error, holdup, limit_notice, outcome};
pub use self::obstacles::obstacle;
pub use self::refusals::{error, refusal};

/// Writes one line to stderr, which may be gone.
pub fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("fairing: {}\n", printable(&message.to_string())).as_bytes());
}

pub fn notice(notice: Notice) {
    say(match notice {
        Notice::AgentAway => "waiting for this host's agent to come back".into(),
        Notice::ManagerAway => "waiting for the manager to come back".into(),
        Notice::Queued(job) => format!("job {job} is waiting to start; `fairing why {job}` says for what"),
        Notice::StepWaits(job) => {
            format!("waiting for the other steps of job {job} to leave room; --overlap would not")
        }
        Notice::Unanswered(silent) => format!("no answer from {}", hosts(&silent)),
    });
}

/// Names and paths come from users, and must not be able to drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    // Without a branch for each byte, the usual case is found many bytes at a time.
    let is_plain = text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'));
    if !is_plain && text.contains(char::is_control) {
        text.chars().map(escape).collect()
    } else {
        text.into()
    }
}

pub fn sidelined(why: &Sidelined) -> String {
    match why {
        Sidelined::Overloaded { name, limit } if has_floor(name) => format!("{name} is below {limit}"),
        Sidelined::Overloaded { name, limit } => format!("{name} is above {limit}"),
        Sidelined::Unmeasured(name) => {
            format!("{name} has a threshold but no value, since a load sensor is silent; see the agent's log")
        }
        Sidelined::Drained { by, note } if note.is_empty() => format!("drained by {by}"),
        Sidelined::Drained { by, note } => format!("drained by {by}: {note}"),
        Sidelined::Fault(Fault::Settings(error)) => {
            format!("cannot apply the settings: {}", endings::launch(error))
        }
        Sidelined::Fault(Fault::Keeper) => "its keeper does not answer".into(),
        Sidelined::Fault(Fault::Extension { name, reason }) => format!("{name}: {reason}"),
        Sidelined::Fault(Fault::Launches(error)) => format!("launches fail: {}", endings::launch(error)),
    }
}

/// What its state does not say of a host.
pub fn host_note(host: &HostView) -> Option<String> {
    let sidelined = host.sidelined.as_ref().map(sidelined);
    let simulated = host.simulates.as_ref().map(|model| format!("simulated, like {model}"));
    simulated.into_iter().chain(sidelined).reduce(|first, second| format!("{first}; {second}"))
}

pub fn target(Target { job, index }: Target) -> String {
    index.map_or_else(|| job.to_string(), |index| format!("{job}.{index}"))
}

pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn ranks(ranks: &IndexSet) -> String {
    format!("rank{} {ranks}", if ranks.len() == 1 { "" } else { "s" })
}

/// As in `n[1-3,7],login`.
pub fn hosts<'a>(hosts: impl IntoIterator<Item = &'a HostName>) -> String {
    let split = |host: &'a HostName| {
        let (stem, digits) = host.as_str().split_at(host.natural_order().0.len());
        // Leading zeros stay with the stem.
        let number = digits.trim_start_matches('0');
        number.parse::<u32>().map_or((host.as_str(), None), |value| {
            (&host.as_str()[..stem.len() + digits.len() - number.len()], Some(value))
        })
    };
    let mut names: Vec<(&str, Option<u32>)> = hosts.into_iter().map(split).collect();
    names.sort_unstable();
    let group = |group: &[(&str, Option<u32>)]| {
        let (stem, numbers) =
            (group[0].0, group.iter().filter_map(|&(_, number)| number).collect::<IndexSet>());
        if numbers.len() > 1 { format!("{stem}[{numbers}]") } else { format!("{stem}{numbers}") }
    };
    names.chunk_by(|a, b| a.0 == b.0 && a.1.is_some()).map(group).collect::<Vec<_>>().join(",")
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        ..=600 => format!("{} s", duration.as_millis() as f64 / 1000.0),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

/// In this host's local time.
pub fn moment(at: Timestamp) -> String {
    let at = jiff::Timestamp::from_millisecond(at.0 as i64).unwrap_or(jiff::Timestamp::MAX);
    at.to_zoned(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_written_as_ranges() {
        let names =
            |names: &str| hosts(&names.split(' ').map(|name| name.parse().unwrap()).collect::<Vec<_>>());
        assert_eq!(names("n4"), "n4");
        assert_eq!(names("n10 n2 n1 n3 login n"), "login,n,n[1-3,10]");
        assert_eq!(names("c08 c09 c10 c00"), "c10,c0[8-9],c00");
    }

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\nb"), "a\\u{1b}[2J\\nb");
    }
}
