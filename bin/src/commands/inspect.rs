//! `jobs`, `logs` and `why`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use fairing_actors::collective::WaitingFence;
use fairing_messages::job::State;
use fairing_messages::request::{Filter, Page, Scope, Target};
use fairing_node::client::Client;

use super::connect;
use crate::cli::Jobs;
use crate::rows::{self, Row};
use crate::{table, wording};

/// Of a whole array, `why` explains this many tasks that did not succeed, and this many that run.
const TASKS_EXPLAINED: usize = 10;

pub fn jobs(Jobs { targets, all, users, names, format }: &Jobs) -> Result<u8> {
    let mut client = connect()?;
    let filter = Filter { users: users.clone(), names: names.clone(), ..Filter::default() };
    let (scope, with_ended) = (if *all { Scope::All } else { Scope::Queue }, *all || !targets.is_empty());
    if format.json {
        let page = match targets[..] {
            [] => client.search(scope, filter, false)?,
            _ => rows::fetch(&mut client, targets, false)?,
        };
        table::print_json(&rows::of(&page, targets, with_ended))?;
        return Ok(0);
    }
    let now = fairing_actors::store::timestamp();
    let mut table = table::Table::new(["ID", "NAME", "USER", "STATE", "TIME", "HOSTS", "REASON"]);
    let mut add = |page: Page| {
        for row in rows::each(&page, targets, with_ended) {
            let time = row.elapsed(now);
            let (label, reason) = (row.label(), row.reason.unwrap_or_default());
            table.push([
                &label,
                row.name,
                row.user,
                row.state.name(),
                &time,
                &wording::hosts(row.hosts),
                &reason,
            ]);
        }
    };
    match targets[..] {
        [] => client.each_page(scope, filter, false, add)?,
        _ => add(rows::fetch(&mut client, targets, false)?),
    }
    table.print()?;
    Ok(0)
}

/// The files are read here and as this user, so their permissions decide who sees them.
pub fn logs(targets: &[Target]) -> Result<u8> {
    let page = rows::fetch(&mut connect()?, targets, false)?;
    let (mut printed, mut status) = (HashSet::new(), 0);
    let mut complain = |row: &Row<'_>, problem: String| {
        wording::say(format!("job {} {problem}", row.label()));
        status = 1;
    };
    for row in rows::of(&page, targets, true) {
        let Some(files) = &row.listing.record.spec.files else {
            complain(&row, "is a `fairing run`, and its output went there".into());
            continue;
        };
        let Some(task) = row.record.filter(|task| task.started.is_some()) else {
            if row.tasks.is_none() || row.listing.tasks.is_empty() {
                let is_waiting = matches!(row.state, State::Pending | State::Held);
                let what = if is_waiting { "has not started" } else { "never started" };
                complain(&row, format!("{what}: {}", row.reason.as_deref().unwrap_or_default()));
            }
            continue;
        };
        let paths = [&files.stdout]
            .into_iter()
            .chain(&files.stderr)
            .map(|pattern| fairing_node::output_path(pattern, task.attempt.task, row.hosts[0]).0);
        // Opening a FIFO or a terminal would wait for ever.
        for path in paths.filter(|path| (path.is_file() || !path.exists()) && printed.insert(path.clone())) {
            match File::open(&path) {
                Ok(mut file) => _ = io::copy(&mut file, &mut io::stdout())?,
                Err(_)
                    if row.state == State::Running
                        && row.listing.record.origin == *row.hosts[0]
                        && !path.exists() => {}
                Err(error) => {
                    let reason =
                        row.reason.as_ref().map(|reason| format!("; it {reason}")).unwrap_or_default();
                    complain(
                        &row,
                        format!(
                            "has its output in {} on {}, which cannot be read here: {error}{reason}",
                            path.display(),
                            row.hosts[0]
                        ),
                    );
                }
            }
        }
    }
    Ok(status)
}

pub fn why(targets: &[Target]) -> Result<u8> {
    let mut client = connect()?;
    let page = rows::fetch(&mut client, targets, false)?;
    let rows = rows::of(&page, targets, true);
    for job in rows.chunk_by(|a, b| a.id == b.id) {
        let is_whole_array =
            job[0].listing.record.spec.array.is_some() && targets.contains(&job[0].id.into());
        let (mut ended, mut running, standing) = (0, 0, &job[0].listing.standing);
        let worth_a_line = |row: &&Row<'_>| {
            let shown = if row.ended.is_some() { &mut ended } else { &mut running };
            *shown += usize::from(row.state != State::Completed);
            !is_whole_array
                || row.tasks.is_some()
                || row.state != State::Completed && *shown <= TASKS_EXPLAINED
        };
        if is_whole_array {
            writeln!(
                io::stdout(),
                "job {}: {} succeeded, and {} did not",
                job[0].id,
                wording::count(standing.succeeded, "task"),
                standing.unsuccessful
            )?;
        }
        for row in job.iter().filter(worth_a_line) {
            for sentence in explain(&mut client, row) {
                writeln!(io::stdout(), "job {}: {}", row.label(), wording::printable(&sentence))?;
            }
        }
    }
    Ok(0)
}

fn explain(client: &mut Client, row: &Row<'_>) -> Vec<String> {
    let running = row.record.filter(|task| task.ended.is_none());
    let fences = running.map(|task| client.waiting_fences(task)).unwrap_or_default();
    let waiting = |WaitingFence { sequence, waited, holdup }| {
        format!(
            "fence {sequence} has been open for {}: {}",
            wording::duration(Duration::from_secs(waited.as_secs())),
            wording::holdup(&holdup)
        )
    };
    match &row.reason {
        _ if !fences.is_empty() => fences.into_iter().map(waiting).collect(),
        Some(reason) => vec![reason.clone()],
        None => vec![format!("{} on {}", row.state.name(), wording::hosts(row.hosts.iter().copied()))],
    }
}
