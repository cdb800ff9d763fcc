//! `wait`, `cancel`, `hold` and `release`.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use fairing_messages::TaskId;
use fairing_messages::job::{Standing, State};
use fairing_messages::request::{JobRequest, Listing, Refusal, Reply, Request, Target};
use fairing_node::client::{Client, ClientError};
use indicatif::{ProgressBar, ProgressStyle};

use super::connect;
use crate::{rows, wording};

const SHOW_PROGRESS_EVERY: Duration = Duration::from_millis(250);

pub fn change(verb: &str, request: JobRequest) -> Result<u8> {
    let mut client = connect()?;
    let mut tasks: BTreeSet<Target> = match &request {
        JobRequest::Cancel(targets) => {
            targets.iter().copied().filter(|target| target.index.is_some()).collect()
        }
        _ => BTreeSet::new(),
    };
    let Reply::Done(mut refused) = client.ask(Request::Job(request))? else {
        return Err(ClientError::Unexpected.into());
    };
    refused.iter().for_each(|(target, _)| _ = tasks.remove(target));
    refused.extend(unknown_tasks(&mut client, &tasks)?);
    for (target, why) in &refused {
        wording::say(format!("cannot {verb} {}: {}", wording::target(*target), wording::refusal(why)));
    }
    Ok(u8::from(!refused.is_empty()))
}

/// The queue forgets which tasks a job had once it has ended, so only its record can tell.
fn unknown_tasks(client: &mut Client, tasks: &BTreeSet<Target>) -> Result<Vec<(Target, Refusal)>> {
    if tasks.is_empty() {
        return Ok(Vec::new());
    }
    let jobs = client.list_jobs(tasks.iter().map(|target| target.job), true)?.jobs;
    let refusal = |&target: &Target| {
        let task = TaskId { job: target.job, index: target.index? };
        let at = jobs.binary_search_by_key(&task.job, |listing| listing.record.id).ok()?;
        let exists =
            jobs[at].record.spec.array.as_ref().is_some_and(|array| array.indexes.contains(task.index));
        (!exists).then_some((target, Refusal::UnknownTask(task)))
    };
    Ok(tasks.iter().filter_map(refusal).collect())
}

/// Returns the status of the first target that did not succeed.
pub fn wait(client: &mut Client, targets: &[Target]) -> Result<u8> {
    let mut progress = std::io::stderr().is_terminal().then(Progress::default);
    let interval = if progress.is_some() { SHOW_PROGRESS_EVERY } else { 8 * SHOW_PROGRESS_EVERY };
    client.ask_patiently(JobRequest::Wait(targets.to_vec()), interval, || {
        progress.iter_mut().for_each(|bar| bar.update(targets))
    })?;
    drop(progress);

    let (tasks, jobs): (Vec<Target>, Vec<Target>) = targets.iter().partition(|target| target.index.is_some());
    let mut failures: Vec<(String, u8)> =
        rows::fetch(client, &jobs, true)?.jobs.iter().filter_map(failure).collect();
    let page = rows::fetch(client, &tasks, false)?;
    let unsuccessful = rows::each(&page, &tasks, true).filter(|row| row.state != State::Completed);
    failures.extend(
        unsuccessful.map(|row| (format!("job {} {}", row.label(), row.reason.unwrap_or_default()), 1)),
    );
    failures.iter().for_each(|(sentence, _)| wording::say(sentence));
    Ok(failures.first().map_or(0, |&(_, status)| status))
}

fn failure(Listing { record, standing, .. }: &Listing) -> Option<(String, u8)> {
    let (index, outcome) = standing.first_failure.as_deref()?;
    let (id, reason) = (record.id, wording::outcome(outcome, None)?);
    let sentence = match &record.spec.array {
        None => format!("job {id} {reason}"),
        Some(array) => format!(
            "{} of {} tasks of job {id} did not succeed; the first, {id}.{index}, {reason}",
            standing.unsuccessful,
            array.indexes.len()
        ),
    };
    Some((sentence, outcome.status()))
}

/// Appears only once there has been something to wait for, and asks on a connection of its own.
#[derive(Default)]
struct Progress(Option<(Client, ProgressBar)>);

impl Progress {
    fn update(&mut self, targets: &[Target]) {
        if self.0.is_none() {
            let style = ProgressStyle::with_template("{bar:30} {pos}/{len} ended, {elapsed}{msg}")
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            self.0 = connect().ok().map(|client| (client, ProgressBar::no_length().with_style(style)));
        }
        let Some((client, bar)) = &mut self.0 else { return };
        let Ok(page) = rows::fetch(client, targets, true) else { return };
        let sum = |of: fn(&Standing) -> u64| page.jobs.iter().map(|job| of(&job.standing)).sum::<u64>();
        let (succeeded, unsuccessful) = (sum(|job| job.succeeded), sum(|job| job.unsuccessful));
        bar.set_length(
            page.jobs
                .iter()
                .map(|job| job.record.spec.array.as_ref().map_or(1, |array| array.indexes.len()))
                .sum(),
        );
        bar.set_message(if unsuccessful > 0 {
            format!(", {unsuccessful} without success")
        } else {
            String::new()
        });
        bar.set_position(succeeded + unsuccessful);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.iter().for_each(|(_, bar)| bar.finish_and_clear());
    }
}
