//! What `fairing doctor` has found, and the fix for it.

use std::io;
use std::path::Path;
use std::time::Duration;

use fairing_messages::HostName;
use fairing_messages::checkup::{ModeFault, Symptom};
use serde::Serialize;

use self::Verdict::{Problem, Warning};
use super::{count, duration};

const DELEGATE: &str = "run the agent as root, in a cgroup of its own with the memory and cpu controllers; \
    under systemd 254 or later, `Delegate=yes` and `DelegateSubgroup=fairing-agent` do that";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Reachability,
    Clocks,
    Users,
    Cgroups,
    Libpmix,
    Folders,
    Launches,
}

impl Check {
    pub const ALL: [Self; 7] = [
        Self::Reachability,
        Self::Clocks,
        Self::Users,
        Self::Cgroups,
        Self::Libpmix,
        Self::Folders,
        Self::Launches,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Reachability => "reachability",
            Self::Clocks => "clocks",
            Self::Users => "users",
            Self::Cgroups => "cgroups",
            Self::Libpmix => "libpmix",
            Self::Folders => "folders",
            Self::Launches => "launches",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// A site may live with it.
    Warning,
    Problem,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Problem => "problem",
        }
    }
}

/// Its fields are those of `fairing doctor --json`.
#[derive(Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub check: Check,
    pub hosts: Vec<HostName>,
    pub message: String,
    pub fix: Option<String>,
}

fn finding(verdict: Verdict, check: Check, message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { verdict, check, hosts: Vec::new(), message: message.into(), fix: Some(fix.into()) }
}

pub fn passed(check: Check, examined: u32) -> Finding {
    let message = match check {
        Check::Reachability if examined == 1 => "the manager answers, and is the only host".into(),
        Check::Reachability => format!("{} answer, and each reaches the next", count(examined, "host")),
        Check::Clocks => "none is a second or more from the manager's".into(),
        Check::Users => "names and uids agree".into(),
        Check::Cgroups => "they track jobs, and limit memory and CPUs".into(),
        Check::Libpmix => "it loads, so Open MPI can start".into(),
        Check::Folders => "keys are private, and users can reach the agent".into(),
        Check::Launches => "no host has drained itself".into(),
    };
    Finding { verdict: Verdict::Ok, check, hosts: Vec::new(), message, fix: None }
}

pub fn no_cluster() -> Finding {
    let fix = "start `fairing agent`, or set FAIRING_DIR to the folder of one that runs";
    finding(Problem, Check::Reachability, "no cluster is set up here", fix)
}

pub fn no_agent(folder: &Path, cause: &io::Error) -> Finding {
    let fix = match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "open the folders on the way to it, or use the agent as its own user"
        }
        _ => "start it, with `systemctl start fairing` or `fairing agent`, and read its log if it stops",
    };
    finding(Problem, Check::Reachability, format!("no agent answers in {}: {cause}", folder.display()), fix)
}

pub fn no_manager() -> Finding {
    let fix =
        "run `fairing doctor` on the manager's host; if that passes, this agent's log says why it is cut off";
    finding(Problem, Check::Reachability, "this host's agent has no link to the manager", fix)
}

pub fn symptom(symptom: &Symptom, hosts: &[HostName]) -> Finding {
    let found = match symptom {
        Symptom::Silent => finding(
            Problem,
            Check::Reachability,
            "no report has come from it",
            "run `fairing doctor` there; if the host is gone for good, `fairing hosts remove` it",
        ),
        Symptom::NoAnswer => finding(
            Problem,
            Check::Reachability,
            "it did not answer in time, and was not examined",
            "run `fairing doctor` there, and look for a file system or a directory server that hangs",
        ),
        Symptom::CannotReach { host, address, cause } => finding(
            Problem,
            Check::Reachability,
            format!("cannot reach {host} at {address}: {cause}"),
            format!(
                "see that the agent on {host} runs, open its TCP port {} to all hosts, or give it a `listen` address that they can reach",
                address.port()
            ),
        ),
        Symptom::Clock { seconds_ahead } => finding(
            Problem,
            Check::Clocks,
            format!(
                "the clock is {} {} the manager's, which misleads logs, usage and `make`",
                duration(Duration::from_secs(seconds_ahead.unsigned_abs())),
                if *seconds_ahead > 0 { "ahead of" } else { "behind" }
            ),
            "keep both in time with NTP, for example with `timedatectl set-ntp true`",
        ),
        Symptom::Account { name, expected, found: Some(found) } => finding(
            Problem,
            Check::Users,
            format!("{name} has uid {found}, but {expected} here, so their jobs will not start"),
            format!("run `usermod --uid {expected} {}` there", quoted(name)),
        ),
        Symptom::Account { name, expected, found: None } => finding(
            Warning,
            Check::Users,
            format!("there is no user {name}, so their jobs will not start"),
            format!("run `useradd --uid {expected} {}` there", quoted(name)),
        ),
        Symptom::NoTrackingCgroup => finding(
            Warning,
            Check::Cgroups,
            "jobs are tracked without cgroups, and a process can outlive a keeper that is killed",
            "mount version 2 cgroups on Linux 5.14 or later, and run the agent as root or with `Delegate=yes`",
        ),
        Symptom::NoMemoryCgroup => {
            finding(Warning, Check::Cgroups, "memory is only sampled, so a spike can pass --mem", DELEGATE)
        }
        Symptom::NoCpuCgroup => {
            finding(Warning, Check::Cgroups, "a job can use more CPUs than it has slots", DELEGATE)
        }
        Symptom::Libpmix(cause) => finding(
            Warning,
            Check::Libpmix,
            format!("Open MPI cannot start: {cause}"),
            "install the package libpmix2, or set `libpmix` to a library of version 4.2 or later",
        ),
        Symptom::Mode { path, fault } => {
            let (what, mode) = match fault {
                ModeFault::Closed => ("keeps users from the agent or its commands", "o+x"),
                ModeFault::Readable => ("holds the host's keys, and is open to others", "go="),
                ModeFault::Writable => ("can be changed by any user", "o-w"),
                ModeFault::NotShared => ("is not safe for every user's files", "1777"),
            };
            finding(
                Problem,
                Check::Folders,
                format!("{path} {what}"),
                format!("run `chmod {mode} {}`", quoted(path)),
            )
        }
        Symptom::Faulty => finding(
            Problem,
            Check::Launches,
            "it has drained itself",
            "`fairing hosts` gives the cause; once that is put right, the host returns by itself",
        ),
    };
    Finding { hosts: hosts.into(), ..found }
}

/// A fix gets pasted into root's shell.
fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}
