//! What the store cannot know of a job: what it is waiting for, and what it has used so far.

use fairing_messages::accounts::Statement;
use fairing_messages::job::Seat;
use fairing_messages::packed_page::PackedPage;
use fairing_messages::request::Obstacle;
use fairing_messages::{AttemptId, JobId, Timestamp};
use foldhash::HashMap;

use super::{Job, Queue};
use crate::job::Tally;
use crate::schedule::Want;
use crate::store::Draft;

/// A page explains this many groups in full. For the rest it names the job that is first in line.
const GROUPS_EXPLAINED: usize = 32;

impl Queue {
    pub fn explain(&self, Draft { mut page, jobs, running }: Draft, now: Timestamp) -> PackedPage {
        page.silent = self.silent_hosts.iter().cloned().collect();
        let usage = |attempt| Some((attempt, self.seats(attempt)?.iter().map(|seat| seat.usage).collect()));
        page.usage = running.into_iter().filter_map(usage).collect();
        let (first, mut explained) = (self.shares.first(), HashMap::default());
        let mut obstacle = |id| {
            let job = self.jobs.get(&id)?;
            let Some(head) = job.group.and_then(|group| self.line.first_of(group)) else {
                return job.has_waiting_tasks().then(|| job.own_obstacle(now))?;
            };
            if explained.len() < GROUPS_EXPLAINED {
                explained.entry(head).or_insert_with(|| self.obstacle(&self.jobs[&head], first, now));
            }
            match explained.get(&head) {
                Some(None | Some(Obstacle::Resources { .. })) if head != id => Some(Obstacle::Behind(head)),
                Some(obstacle) => obstacle.clone(),
                None => first.filter(|&first| first != id).map(Obstacle::Behind),
            }
        };
        for id in jobs {
            let obstacle = obstacle(id);
            if page.obstacles.last().is_none_or(|(_, before)| *before != obstacle) {
                page.obstacles.push((id, obstacle));
            }
        }
        page
    }

    pub fn complete(&self, tally: Tally, now: Timestamp) -> Statement {
        tally.finish(now, |task| {
            self.seats(task.attempt).into_iter().for_each(|seats| task.seats = seats.into())
        })
    }

    /// Of a running attempt.
    fn seats(&self, attempt: AttemptId) -> Option<&[Seat]> {
        let record = &self.jobs.get(&attempt.task.job)?.running.get(&attempt.task.index)?.record;
        (record.attempt == attempt).then_some(&record.seats)
    }

    /// Of the first job of a group.
    fn obstacle(&self, job: &Job, first: Option<JobId>, now: Timestamp) -> Option<Obstacle> {
        let (record, rules) = (&job.definition.record, self.cluster.rules());
        let want = Want::of(record, rules);
        if let Some(excess) =
            self.quotas.check_start(record, self.cluster.place(&want, now).as_deref(), &rules.limits, now)
        {
            return Some(Obstacle::Quota(excess));
        }
        if !self.cluster.working_hosts_could_meet(&want) {
            return Some(self.cluster.shortfall(&want).map_or(Obstacle::HostsDown, Obstacle::Impossible));
        }
        let behind = first.filter(|&first| first != record.id && !self.cluster.has_reserved(record.id));
        let Some(lack) = self.cluster.lack(&want, now) else { return behind.map(Obstacle::Behind) };
        let start = behind.is_none().then(|| self.cluster.estimate(&want, now)).flatten();
        Some(Obstacle::Resources { lack, behind, start })
    }
}
