//! What a submission must look like, whatever state the cluster is in.

use std::collections::BTreeSet;

use fairing_messages::job::{Array, Dependency, JobSpec, Program, Resources};
use fairing_messages::request::{Invalid, Limit, Refusal, Submission, Target};
use fairing_messages::step::MAX_RANKS;
use fairing_messages::{JobId, TaskId};

use crate::store::Arrays;

pub const MAX_SCRIPT_BYTES: usize = 8 << 20;
pub const MAX_SLOTS: u32 = 1 << 20;
pub(super) const MAX_NAME_BYTES: usize = 1024;
const MAX_PATH_BYTES: usize = 4096;
/// Arguments and environment together. Linux itself takes no more.
const MAX_ARGUMENT_BYTES: usize = 6 << 20;
pub const MAX_ARRAY_TASKS: usize = 100_000_000;
const MAX_NOTE_BYTES: usize = 64 << 10;
const MAX_NEEDS: usize = 256;
const MAX_DEPENDENCIES: usize = 100_000;
/// Each of them may have to be looked at when the job is submitted.
const MAX_TASKS_ONE_BY_ONE: usize = 4_000_000;
const MAX_TASKS_FOLLOWED: usize = 16_000_000;

pub(super) fn at_most(what: Limit, size: usize, limit: usize) -> Result<(), Refusal> {
    if size <= limit { Ok(()) } else { Err(Refusal::OverLimit { what, limit: limit as u64 }) }
}

fn require(holds: bool, otherwise: Invalid) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Invalid(otherwise)) }
}

pub fn check_resources(wanted: &Resources) -> Result<(), Refusal> {
    let Resources { ranks, cpus, time, .. } = *wanted;
    let hosts = wanted.hosts.unwrap_or(1);
    require(ranks > 0 && hosts > 0 && cpus > 0 && time.is_none_or(|time| !time.is_zero()), Invalid::Zero)?;
    require(ranks >= hosts, Invalid::FewerRanksThanHosts { ranks, hosts })?;
    at_most(Limit::Ranks, ranks as usize, MAX_RANKS as usize)
}

/// The jobs whose tasks the job's dependencies name.
pub(super) fn arrays_followed(spec: &JobSpec) -> BTreeSet<JobId> {
    let followed = spec.after.iter().filter(|one| one.on.index.is_some() || one.after.is_task_by_task());
    followed.map(|one| one.on.job).collect()
}

/// Every task that an admitted job's dependencies name must exist. Whether the jobs do is for the queue to say.
pub(super) fn check_tasks_followed(spec: &JobSpec, arrays: &Arrays) -> Result<(), Refusal> {
    for &Dependency { on: Target { job, index }, after } in &spec.after {
        let Some(theirs) = arrays.get(&job) else { continue };
        if let Some(index) = index.filter(|&index| !theirs.contains(index)) {
            return Err(Refusal::UnknownTask(TaskId { job, index }));
        }
        if let Some(Array { indexes: own, .. }) = spec.array.as_ref().filter(|_| after.is_task_by_task()) {
            let has_all = theirs == own || own.iter().all(|index| theirs.contains(index));
            require(has_all, Invalid::TaskByTask(job))?;
        }
    }
    Ok(())
}

/// Of a job whose site's defaults have been filled in.
pub(super) fn check_spec(spec: &JobSpec) -> Result<(), Refusal> {
    let needs = spec.needs.iter().flat_map(|needs| needs.features.iter().chain(needs.consumables.keys()));
    at_most(Limit::Needs, needs.clone().count(), MAX_NEEDS)?;
    for name in [&spec.name, &spec.queue].into_iter().chain(&spec.project).chain(needs) {
        at_most(Limit::NameBytes, name.len(), MAX_NAME_BYTES)?;
        require(!name.is_empty() && !name.contains(char::is_control), Invalid::Name)?;
    }
    check_resources(&spec.resources)?;
    let Resources { time, is_simulated, .. } = spec.resources;
    require(!is_simulated || time.is_some() && spec.files.is_some(), Invalid::Simulation)?;
    require(spec.array.as_ref().is_none_or(|array| array.limit != Some(0)), Invalid::Zero)?;
    require(spec.warning.is_none_or(|warning| Some(warning.before) < time), Invalid::Warning)
}

/// Checks what cannot be changed later, and puts it in its normal form.
pub(super) fn admit(submission: &mut Submission) -> Result<(), Refusal> {
    let spec = &mut submission.spec;
    let notes = spec
        .dialect
        .iter()
        .flat_map(|dialect| dialect.notes.iter().flat_map(<[_; 2]>::from).chain([&dialect.name]));
    at_most(Limit::NoteBytes, notes.map(|text| text.len() + 1).sum(), MAX_NOTE_BYTES)?;
    spec.after.sort_unstable();
    spec.after.dedup();
    at_most(Limit::Dependencies, spec.after.len(), MAX_DEPENDENCIES)?;
    for (arrays, Dependency { on, .. }) in
        (1..).zip(spec.after.iter().filter(|one| one.after.is_task_by_task()))
    {
        let own = spec.array.as_ref().filter(|_| on.index.is_none());
        let own = own.ok_or(Refusal::Invalid(Invalid::TaskByTask(on.job)))?;
        let tasks = own.indexes.len() as usize;
        at_most(Limit::TasksOneByOne, tasks, MAX_TASKS_ONE_BY_ONE)?;
        at_most(Limit::TasksFollowed, tasks * arrays, MAX_TASKS_FOLLOWED)?;
    }
    if let Some(array) = &spec.array {
        require(!array.indexes.is_empty(), Invalid::Zero)?;
        at_most(Limit::ArrayTasks, array.indexes.len() as usize, MAX_ARRAY_TASKS)?;
    }
    let (Some(program), Some(files)) = (&submission.program, &spec.files) else {
        let is_foreground =
            submission.program.is_none() && spec.files.is_none() && spec.array.is_none() && !spec.rerun;
        return require(is_foreground, Invalid::Program);
    };
    for path in [&program.directory, &files.stdout].into_iter().chain(&files.stderr).chain(&files.stdin) {
        at_most(Limit::PathBytes, path.0.len(), MAX_PATH_BYTES)?;
        require(path.as_path().is_absolute() && !path.0.contains(&0), Invalid::Program)?;
    }
    require(
        !program.arguments.is_empty()
            && program.arguments.iter().chain(&program.interpreter).all(|word| !word.0.contains(&0)),
        Invalid::Program,
    )?;
    at_most(
        Limit::ScriptBytes,
        program.script.as_ref().map_or(0, |script| script.0.len()),
        MAX_SCRIPT_BYTES,
    )?;
    at_most(Limit::ArgumentBytes, arguments_size(program) + program.environment.size(), MAX_ARGUMENT_BYTES)
}

pub(super) fn arguments_size(program: &Program) -> usize {
    program.arguments.iter().map(|word| word.0.len() + 1).sum()
}
