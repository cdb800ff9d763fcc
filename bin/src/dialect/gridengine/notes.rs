//! What a job's record keeps for these commands alone. Every job has an answer, whoever submitted it.

use std::ffi::OsString;
use std::path::Path;

use fairing_messages::job::{Dialect, JobSpec};

use super::request::Request;
use super::values::TaskRange;
use super::{limits, resources};

pub const SCRIPT: &str = "script";
/// Where it was submitted from.
pub const ORIGIN: &str = "from";
/// Where it runs, if that was asked for.
pub const DIRECTORY: &str = "cwd";
/// The requests that went into the program, as they were written.
pub const LIMITS: &str = "limits";
pub const NOTIFY: &str = "notify";
pub const PARALLEL: &str = "pe";
const RANGE: &str = "slots";
const TASKS: &str = "tasks";
const ACCOUNT: &str = "account";

pub fn write(
    request: &Request,
    parallel: Option<(String, &str)>,
    program: &OsString,
    directory: &Path,
) -> Dialect {
    let text = |path: &Path| path.to_string_lossy().chars().take(1024).collect();
    let (parallel, range) = parallel.unzip();
    let limits = Vec::from_iter(request.resources.iter().filter(|(name, _)| limits::is_limit(name)).cloned());
    let notes = [
        (SCRIPT, Some(text(program.as_ref()))),
        (ORIGIN, std::env::current_dir().ok().map(|here| text(&here))),
        (DIRECTORY, request.directory.as_ref().map(|_| text(directory))),
        (LIMITS, (!limits.is_empty()).then(|| resources::as_list(&limits))),
        (NOTIFY, request.notify.then(String::new)),
        (PARALLEL, parallel),
        (RANGE, range.filter(|range| range.contains('-')).map(Into::into)),
        (TASKS, request.tasks.map(|range| range.to_string())),
        (ACCOUNT, request.account.clone()),
    ];
    let notes = notes.into_iter().filter_map(|(key, note)| Some((key.into(), note?))).collect();
    Dialect { name: super::NAME.into(), notes }
}

pub fn get<'a>(spec: &'a JobSpec, key: &str) -> Option<&'a str> {
    spec.dialect.as_ref().filter(|dialect| dialect.name == super::NAME)?.notes.get(key).map(String::as_str)
}

pub fn account(spec: &JobSpec) -> &str {
    get(spec, ACCOUNT).unwrap_or("sge")
}

pub fn task_range(spec: &JobSpec) -> Option<TaskRange> {
    let asked = get(spec, TASKS).and_then(|range| range.parse().ok());
    spec.array.as_ref().map(|array| asked.unwrap_or_else(|| TaskRange::around(&array.indexes)))
}

pub fn slots(spec: &JobSpec) -> u64 {
    u64::from(spec.resources.ranks) * u64::from(spec.resources.cpus)
}

pub fn parallel_environment(spec: &JobSpec) -> Option<&str> {
    let by_shape = if spec.resources.ranks > 1 { "mpi" } else { "smp" };
    get(spec, PARALLEL).or((slots(spec) > 1).then_some(by_shape))
}

pub fn slot_range(spec: &JobSpec) -> String {
    get(spec, RANGE).map_or_else(|| slots(spec).to_string(), Into::into)
}
