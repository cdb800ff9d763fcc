//! `wait`, and `submit --wait`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use fairing_messages::job::{Outcome, Standing, State};
use fairing_messages::request::{JobRequest, Listing, Page, Target};
use fairing_node::client::Client;
use indicatif::{ProgressBar, ProgressStyle};

use super::connect;
use crate::{rows, wording};

const SHOW_PROGRESS_EVERY: Duration = Duration::from_millis(250);

/// Returns the status of the first job, or else task, that did not succeed.
pub fn wait(client: &mut Client, targets: &[Target]) -> Result<u8> {
    let mut progress = std::io::stderr().is_terminal().then(Progress::default);
    let interval = if progress.is_some() { SHOW_PROGRESS_EVERY } else { 8 * SHOW_PROGRESS_EVERY };
    client.ask_patiently(JobRequest::Wait(targets.to_vec()), interval, || {
        progress.iter_mut().for_each(|bar| bar.update(targets))
    })?;
    drop(progress);

    let (tasks, jobs): (Vec<Target>, Vec<Target>) = targets.iter().partition(|target| target.index.is_some());
    let summaries = rows::fetch(client, &jobs, true)?.jobs;
    // A summary does not say where a task ran.
    let details = client.list_targets(&Vec::from_iter(summaries.iter().filter_map(first_to_fail)), false)?;
    let mut failures = Vec::from_iter(summaries.iter().filter_map(|summary| failure(summary, &details)));
    let page = rows::fetch(client, &tasks, false)?;
    let unsuccessful = rows::each(&page, &tasks, true).filter(|row| row.state != State::Completed);
    failures.extend(unsuccessful.map(|row| {
        let status = row.record.and_then(|task| task.outcome.as_ref()).map_or(1, Outcome::status);
        (format!("job {} {}", row.label(), row.reason.unwrap_or_default()), status)
    }));
    failures.iter().for_each(|(sentence, _)| wording::say(sentence));
    Ok(failures.first().map_or(0, |&(_, status)| status))
}

fn first_to_fail(Listing { record, standing, .. }: &Listing) -> Option<Target> {
    let &(index, _) = standing.first_failure.as_deref()?;
    Some(Target { job: record.id, index: record.spec.array.as_ref().map(|_| index) })
}

fn failure(Listing { record, standing, .. }: &Listing, details: &Page) -> Option<(String, u8)> {
    let (index, outcome) = standing.first_failure.as_deref()?;
    let tasks = rows::find(details, record.id.into()).into_iter().flat_map(|listing| &listing.tasks);
    let seat = tasks.filter(|task| task.attempt.task.index == *index).find_map(|task| task.seats.first());
    let (id, reason) = (record.id, wording::outcome(outcome, seat.map(|seat| &seat.host))?);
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
