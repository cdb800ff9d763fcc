//! Which report lists are heard. One that is refused changes nothing.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use fairing_messages::HostName;
use fairing_messages::report::{PROTOCOL, ReportList};
use metrics::counter;
use tracing::warn;

const WARN_EVERY: Duration = Duration::from_secs(10);

/// In the order in which they are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Refused {
    Empty,
    NotAnExecHost,
    Version,
    UnknownHost,
    Old,
    Malformed,
}

/// The checks that need no state. Clients have no message that could carry a list.
pub(super) fn check(list: &ReportList, certified_as: &HostName) -> Result<(), Refused> {
    match list {
        _ if list.parts.is_empty() => Err(Refused::Empty),
        _ if list.host != *certified_as => Err(Refused::NotAnExecHost),
        _ if list.protocol != PROTOCOL => Err(Refused::Version),
        _ => Ok(()),
    }
}

pub(super) fn record(from: &HostName, verdict: Result<(), Refused>) {
    static WARNED: Mutex<[Option<Instant>; Refused::Malformed as usize + 1]> = Mutex::new([None; _]);
    counter!("fairing_reports_total", "outcome" => verdict.map_or_else(Into::into, |()| "accepted"))
        .increment(1);
    if let Err(why) = verdict
        && let Ok(mut warned) = WARNED.lock()
        && warned[why as usize].is_none_or(|at| at.elapsed() >= WARN_EVERY)
    {
        warned[why as usize] = Some(Instant::now());
        warn!(host = %from, reason = <&str>::from(why), "refused a report");
    }
}
