//! What the store cannot know of a job: what it is waiting for, and what it has used so far.

use std::collections::HashMap;

use fairing_messages::request::{Obstacle, Page};
use fairing_messages::{JobId, Timestamp};

use super::{Job, Queue};
use crate::schedule::Want;

/// A page explains this many groups in full. For the rest it names the job that is first in line.
const GROUPS_EXPLAINED: usize = 32;

impl Queue {
    pub fn explain(&self, page: &mut Page, now: Timestamp) {
        page.silent = self.silent_hosts.iter().cloned().collect();
        let (first, mut explained) = (self.shares.first(), HashMap::new());
        for listing in &mut page.jobs {
            let id = listing.record.id;
            let Some(job) = self.jobs.get(&id) else { continue };
            for task in listing.tasks.iter_mut().filter(|task| task.ended.is_none()) {
                let running = job.running.get(&task.attempt.task.index).map(|running| &running.record);
                running
                    .filter(|now| now.attempt == task.attempt)
                    .inspect(|now| task.seats.clone_from(&now.seats));
            }
            let Some(head) = job.group.and_then(|group| self.line.first_of(group)) else {
                listing.obstacle = job.own_obstacle(now).filter(|_| job.has_waiting_tasks());
                continue;
            };
            if explained.len() < GROUPS_EXPLAINED {
                explained.entry(head).or_insert_with(|| self.obstacle(&self.jobs[&head], first, now));
            }
            listing.obstacle = match explained.get(&head) {
                Some(None | Some(Obstacle::Resources { .. })) if head != id => Some(Obstacle::Behind(head)),
                Some(obstacle) => obstacle.clone(),
                None => first.filter(|&first| first != id).map(Obstacle::Behind),
            };
        }
    }

    /// Of the first job of a group.
    fn obstacle(&self, job: &Job, first: Option<JobId>, now: Timestamp) -> Option<Obstacle> {
        let (record, rules) = (&job.definition.record, self.cluster.rules());
        let want = Want::of(record, rules);
        if let Some(excess) =
            self.quotas.check_start(record, self.cluster.place(&want, now).as_deref(), &rules.limits)
        {
            return Some(Obstacle::Quota(excess));
        }
        if !self.cluster.could_meet(&want) {
            return Some(self.cluster.shortfall(&want).map_or(Obstacle::HostsDown, Obstacle::Impossible));
        }
        let behind = first.filter(|&first| first != record.id && !self.cluster.has_reserved(record.id));
        let Some(lack) = self.cluster.lack(&want, now) else { return behind.map(Obstacle::Behind) };
        let start = behind.is_none().then(|| self.cluster.estimate(&want, now)).flatten();
        Some(Obstacle::Resources { lack, behind, start })
    }
}
