//! What passes from a submitter to a job, and what Fairing adds.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fairing_messages::job::Program;
use fairing_messages::keeper::{Gpus, Site};
use fairing_messages::{Environment, HostName, JobId, OsText, TaskId};

use crate::home;
use crate::sys::spawn::c_string;
use crate::sys::{open_files, process_limits};

pub(crate) const JOB_ID: &str = "FAIRING_JOB_ID";
const TASK_ID: &str = "FAIRING_TASK_ID";
pub(crate) const HOST: &str = "FAIRING_HOST";
pub(crate) const RANK: &str = "FAIRING_RANK";
pub(crate) const SIZE: &str = "FAIRING_SIZE";
pub(crate) const LOCAL_RANK: &str = "FAIRING_LOCAL_RANK";
pub(crate) const HOST_COUNT: &str = "FAIRING_HOST_COUNT";
pub(crate) const ADDRESSES: &str = "FAIRING_ADDRESSES";
pub(crate) const STEP: &str = "FAIRING_STEP";
pub(crate) const STEP_SOCKET: &str = "FAIRING_STEP_SOCKET";
pub(crate) const TEMPORARY: &str = "TMPDIR";
/// The names of the variables that Fairing added, so that they need not reach the next job.
const ADDED: &str = "FAIRING_ADDED";

/// Likewise for those of a job's dialect, which do reach its steps. Commas part the names.
pub const DIALECT_VARIABLES: &str = "FAIRING_DIALECT_ADDED";

/// This process's folder, umask, limit on open files and environment, less what a parent job added to it.
pub fn current_program(arguments: Vec<OsText>, script: Option<OsText>) -> Result<Program> {
    program_without(&[ADDED, DIALECT_VARIABLES], arguments, script)
}

/// For a step of the job that this process is part of. It gets this process's other limits too.
pub fn current_step_program(arguments: Vec<OsText>) -> Result<Program> {
    Ok(Program { limits: process_limits::own(), ..program_without(&[ADDED], arguments, None)? })
}

fn program_without(lists: &[&str], arguments: Vec<OsText>, script: Option<OsText>) -> Result<Program> {
    let listed: Vec<String> = lists.iter().filter_map(|list| std::env::var(list).ok()).collect();
    let names = listed.iter().flat_map(|list| list.split(',')).chain(lists.iter().copied());
    let names: Vec<&str> = names.chain([JOB_ID, TASK_ID, HOST, RANK, SIZE, LOCAL_RANK]).collect();
    let is_inherited = |name: &OsStr| names.iter().any(|&added| added == name);
    let mut environment = Environment::default();
    std::env::vars_os()
        .filter(|(name, _)| !is_inherited(name))
        .for_each(|(name, value)| environment.push(name, value));
    let umask = rustix::process::umask(rustix::fs::Mode::empty());
    rustix::process::umask(umask);
    let directory = std::env::current_dir().context("cannot tell the current folder")?.into();
    Ok(Program {
        script: script.map(Into::into),
        interpreter: Vec::new(),
        arguments,
        environment,
        directory,
        umask: umask.bits(),
        open_files: open_files::soft_limit(),
        limits: Default::default(),
    })
}

/// The task that this process is part of.
pub fn current_task() -> Option<TaskId> {
    let index = std::env::var(TASK_ID).ok().and_then(|index| index.parse().ok());
    Some(TaskId { job: JobId(std::env::var(JOB_ID).ok()?.parse().ok()?), index: index.unwrap_or(0) })
}

/// The environment of a program that is not part of a task, and starts steps in it.
pub(crate) fn beside_task(
    own: &Environment,
    task: TaskId,
    variables: Vec<(String, OsString)>,
) -> Vec<(OsString, OsString)> {
    let (inherited, mut added) = (Inherited::new(own), Added::default().with_dialect(variables));
    added.set(JOB_ID, task.job.to_string());
    let split = |entry: &CStr| {
        let (name, rest) = entry.to_bytes().split_at(name_of(entry).len());
        [name, rest.get(1..).unwrap_or_default()].map(|part| OsStr::from_bytes(part).to_owned()).into()
    };
    inherited.with(&added).into_iter().map(split).collect()
}

/// Where a dialect's list of hosts goes, in a job's temporary folder.
pub(crate) fn host_file(temporary: &Path) -> PathBuf {
    temporary.join("hosts")
}

/// Fills in an output file's pattern. Also says whether the result depends on the array index.
pub fn output_path(pattern: &OsText, task: TaskId, host: &HostName) -> (PathBuf, bool) {
    let (mut path, mut per_task, mut rest) = (Vec::new(), false, &pattern.0[..]);
    while let [byte, after @ ..] = rest {
        let (width, field) = match after {
            [digit @ b'1'..=b'9', field @ ..] => (usize::from(digit - b'0'), field),
            _ => (0, after),
        };
        let text = match (byte, field.first(), width) {
            (b'%', Some(b'j'), _) => format!("{:0width$}", task.job.0),
            (b'%', Some(b'a'), _) => format!("{:0width$}", task.index),
            (b'%', Some(b'h'), 0) => host.to_string(),
            (b'%', Some(b'%'), 0) => "%".into(),
            _ => {
                path.push(*byte);
                rest = after;
                continue;
            }
        };
        path.extend(text.bytes());
        (per_task, rest) = (per_task || field[0] == b'a', &field[1..]);
    }
    (OsString::from_vec(path).into(), per_task)
}

/// A submitter's environment, ready for `execve`.
pub(crate) struct Inherited(Vec<CString>);

/// What Fairing sets over it.
#[derive(Clone, Default)]
pub(crate) struct Added(Vec<CString>);

fn name_of(entry: &CStr) -> &[u8] {
    entry.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

impl Inherited {
    pub fn new(environment: &Environment) -> Self {
        Self(environment.entries().map(c_string).collect())
    }

    pub fn with<'a>(&'a self, added: &'a Added) -> Vec<&'a CStr> {
        let names: Vec<&[u8]> = added.0.iter().map(|entry| name_of(entry)).collect();
        let kept = self.0.iter().filter(|entry| !names.contains(&name_of(entry)));
        kept.chain(&added.0).map(CString::as_c_str).collect()
    }
}

impl Added {
    pub fn for_task(task: TaskId, is_array_task: bool, site: &Site, home: &Path) -> Self {
        let mut added = Self::default();
        added.set(home::VARIABLE, home);
        added.set(JOB_ID, task.job.to_string());
        added.set(HOST, site.name.as_str());
        if is_array_task {
            added.set(TASK_ID, task.index.to_string());
        }
        added
    }

    pub fn with_gpus(mut self, site: &Site, gpus: &[u32]) -> Self {
        if let Some(Gpus { devices, order }) = &site.gpus {
            let names: Vec<&str> =
                gpus.iter().filter_map(|&gpu| Some(&**devices.get(gpu as usize)?)).collect();
            self.set(crate::gpus::VISIBLE, names.join(","));
            order.iter().for_each(|order| self.set(crate::gpus::ORDER, order));
        }
        self
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.0.push(c_string(&[name.as_bytes(), b"=", value.as_ref().as_bytes()].concat()));
    }

    pub fn extend(&mut self, entries: impl IntoIterator<Item = CString>) {
        self.0.extend(entries);
    }

    /// As a whole environment.
    pub fn entries(&self) -> Vec<&CStr> {
        self.0.iter().map(CString::as_c_str).collect()
    }

    pub fn with_dialect(mut self, variables: Vec<(String, OsString)>) -> Self {
        if !variables.is_empty() {
            self.set(
                DIALECT_VARIABLES,
                variables.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(","),
            );
            variables.into_iter().for_each(|(name, value)| self.set(&name, value));
        }
        self
    }

    /// Records the names so far, so that [`current_program`] can take them out again.
    pub fn listed(mut self) -> Self {
        let names: Vec<&[u8]> = self.0.iter().map(|entry| name_of(entry)).collect();
        let names = OsString::from_vec(names.join(&b','));
        self.set(ADDED, names);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_filled_in() {
        let path = |pattern: &str| {
            output_path(&pattern.into(), TaskId { job: JobId(7), index: 3 }, &"n1".parse().unwrap())
        };
        assert_eq!(path("/%h/%3j.%2a%2%4x"), ("/n1/007.03%2%4x".into(), true));
        assert_eq!(path("/o/%j.%a"), ("/o/7.3".into(), true));
        assert_eq!(path("/100%/%%a-%j%"), ("/100%/%a-7%".into(), false));
    }
}
