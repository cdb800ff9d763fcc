//! A page of a listing on its way. The store's reader packs it, the queue adds what only it knows, and
//! everyone else until the client only copies bytes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::codec::{DecodeError, Packed};
use crate::job::{JobRecord, Standing, TaskRecord, Usage};
use crate::request::{Listing, Obstacle, PAGE, Page};
use crate::{AttemptId, HostName, JobId, TaskId, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PackedPage {
    entries: Packed,
    pub next: Option<TaskId>,
    pub silent: Vec<HostName>,
    /// In order. Each holds from its job on, until the next.
    pub obstacles: Vec<(JobId, Option<Obstacle>)>,
    /// What running attempts have used so far, seat by seat.
    pub usage: BTreeMap<AttemptId, Vec<Usage>>,
}

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    job: Job<'a>,
    tasks: Cow<'a, [TaskRecord]>,
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "there is only ever one at a time")]
enum Job<'a> {
    Whole(Cow<'a, JobRecord>, Cow<'a, Standing>),
    /// In all else it is like the one before, as most of a long queue is.
    Alike(JobId, Timestamp, Cow<'a, str>),
}

impl PackedPage {
    /// A job `is_alike` if only its id, time of submission and name differ from those of the one before.
    pub fn push(&mut self, record: &JobRecord, standing: &Standing, is_alike: bool, tasks: &[TaskRecord]) {
        let job = match is_alike {
            true => Job::Alike(record.id, record.submitted, Cow::Borrowed(&record.spec.name)),
            false => Job::Whole(Cow::Borrowed(record), Cow::Borrowed(standing)),
        };
        self.entries.push(&Entry { job, tasks: tasks.into() });
    }

    pub fn size(&self) -> usize {
        self.entries.size()
    }

    pub fn unpack(self) -> Result<Page, DecodeError> {
        let mut jobs: Vec<Listing> = Vec::with_capacity(self.entries.size().min(PAGE));
        for entry in self.entries.items() {
            let Entry { job, tasks } = entry?;
            let (record, standing) = match job {
                Job::Whole(record, standing) => (record.into_owned(), standing.into_owned()),
                Job::Alike(id, submitted, name) => {
                    let before = jobs.last().ok_or(DecodeError::NothingBefore)?;
                    let mut record = JobRecord { id, submitted, ..before.record.clone() };
                    record.spec.name = name.into_owned();
                    (record, before.standing.clone())
                }
            };
            let mut tasks = tasks.into_owned();
            for task in &mut tasks {
                let measured = self.usage.get(&task.attempt).into_iter().flatten();
                task.seats.iter_mut().zip(measured).for_each(|(seat, &usage)| seat.usage = usage);
            }
            let passed = self.obstacles.partition_point(|&(job, _)| job <= record.id);
            let obstacle = self.obstacles[..passed].last().and_then(|(_, obstacle)| obstacle.clone());
            jobs.push(Listing { record, standing, tasks, obstacle });
        }
        Ok(Page { jobs, silent: self.silent, next: self.next })
    }
}
