//! Jobs as `qstat` and `qhost` list them: a line for each running task, and one for those that wait.

use std::borrow::Cow;
use std::fmt::Write;

use fairing_messages::job::{Cause, JobRecord, Seat, TaskRecord};
use fairing_messages::request::{Listing, Obstacle, Page};
use fairing_messages::{IndexSet, Timestamp};

use super::values::{TABLE_TIME, local_time, task_list};
use super::{notes, site};

pub struct Line<'a> {
    pub listing: &'a Listing,
    /// Nothing while it waits.
    pub task: Option<&'a TaskRecord>,
    /// Empty unless the job is an array.
    pub tasks: String,
    is_in_error: bool,
}

pub fn running(listing: &Listing) -> impl Iterator<Item = &TaskRecord> {
    listing.tasks.iter().filter(|task| task.ended.is_none() && !task.seats.is_empty())
}

/// A task that is set aside is in the error state.
pub fn requeued(listing: &Listing, is_in_error: bool) -> IndexSet {
    let tasks = listing.standing.requeued.iter();
    tasks.filter(|(_, tries)| tries.set_aside_by.is_some() == is_in_error).map(|(&index, _)| index).collect()
}

/// Those that run come first. With `task_by_task`, each waiting task has a line too.
pub fn lines(page: &Page, task_by_task: bool) -> Vec<Line<'_>> {
    let (mut lines, mut waiting) = (Vec::new(), Vec::new());
    for listing in &page.jobs {
        let (standing, is_array) = (&listing.standing, listing.record.spec.array.is_some());
        let number = |index: u32| if is_array { index.to_string() } else { String::new() };
        lines.extend(running(listing).map(|task| Line {
            listing,
            task: Some(task),
            tasks: number(task.attempt.task.index),
            is_in_error: false,
        }));
        let [in_error, requeued] = [true, false].map(|is_in_error| requeued(listing, is_in_error));
        let sets = [(&in_error, true), (&requeued, false), (&standing.pending, false)];
        for (set, is_in_error) in sets.into_iter().filter(|(set, _)| !set.is_empty()) {
            let line = |tasks| Line { listing, task: None, tasks, is_in_error };
            match is_array && !task_by_task {
                true => waiting.push(line(task_list(set))),
                false => waiting.extend(set.iter().map(number).map(line)),
            }
        }
    }
    lines.append(&mut waiting);
    lines
}

/// Programs split these tables at spaces.
pub fn one_word(text: &str) -> Cow<'_, str> {
    let is_break = |c: char| c.is_whitespace() || c.is_control();
    if text.contains(is_break) { text.replace(is_break, "_").into() } else { text.into() }
}

impl<'a> Line<'a> {
    pub fn record(&self) -> &'a JobRecord {
        &self.listing.record
    }

    pub fn awaits_job(&self) -> bool {
        let has_unmet = matches!(self.listing.obstacle, Some(Obstacle::Dependency(_)));
        self.task.is_none() && has_unmet
    }

    pub fn is_held(&self) -> bool {
        self.task.is_none() && self.listing.standing.held
    }

    /// Only codes that every client knows.
    pub fn state(&self) -> &'static str {
        if self.is_in_error {
            return "Eqw";
        }
        let Some(task) = self.task else {
            return if self.is_held() || self.awaits_job() { "hqw" } else { "qw" };
        };
        match task.outcome.as_ref().map(|outcome| &outcome.cause) {
            Some(Some(Cause::Cancelled { .. })) => "dr",
            None if task.is_suspended => "s",
            _ => "r",
        }
    }

    /// What `-p` gave it, on a scale from 0 to 1.
    pub fn priority(&self) -> f64 {
        ((f64::from(self.record().spec.priority) + 1024.0) / 2048.0).clamp(0.0, 1.0)
    }

    pub fn time(&self) -> Timestamp {
        self.task.and_then(|task| task.started).unwrap_or(self.record().submitted)
    }

    pub fn seats(&self) -> &'a [Seat] {
        self.task.map_or(&[], |task| &task.seats)
    }

    /// Empty while it waits.
    pub fn queue_on(&self, seat: Option<&Seat>) -> String {
        seat.map(|seat| site::instance_name(&self.record().spec.queue, &seat.host)).unwrap_or_default()
    }

    /// On one host, or in all.
    pub fn slots_on(&self, seat: Option<&Seat>) -> u64 {
        let spec = &self.record().spec;
        seat.map_or_else(|| notes::slots(spec), |seat| u64::from(seat.ranks) * u64::from(spec.resources.cpus))
    }

    /// The script is the master. With ranks to start, it takes no slot of its own.
    pub fn roles(&self, seat: &Seat) -> impl Iterator<Item = &'static str> + use<> {
        let is_first = self.seats().first().is_some_and(|first| first.host == seat.host);
        let own = u64::from(is_first && self.record().spec.resources.ranks == 1);
        let slaves = std::iter::repeat_n("SLAVE", self.slots_on(Some(seat)).saturating_sub(own) as usize);
        is_first.then_some("MASTER").into_iter().chain(slaves)
    }

    /// The columns that every table begins with.
    pub fn head(&self) -> String {
        let (JobRecord { id, owner, spec, .. }, mut text) = (self.record(), String::with_capacity(128));
        let (name, owner, time) =
            (one_word(&spec.name), one_word(&owner.name), local_time(self.time(), TABLE_TIME));
        let _ = write!(
            text,
            "{:7} {:7.5} {name:10.10} {owner:12.12} {:5} {time}",
            id.0,
            self.priority(),
            self.state()
        );
        text
    }

    /// The column that every table ends with.
    pub fn tail(&self) -> &str {
        if self.tasks.is_empty() { "       " } else { &self.tasks }
    }
}
