//! The queue in numbers, for the metrics.

use std::time::Duration;

use fairing_messages::Timestamp;
use fairing_messages::share::Row;

use super::Queue;
use crate::schedule::Occupancy;

/// Of a larger tree, only the nodes with the greatest target or actual share are surveyed.
const MAX_SHARE_NODES: usize = 1000;

#[derive(Debug, Default)]
pub struct Survey {
    /// Tasks that wait for nothing but their turn and the resources.
    pub pending: u64,
    /// Tasks that wait for another job, a start time or their array's limit.
    pub blocked: u64,
    pub held: u64,
    pub running: u64,
    pub suspended: u64,
    /// When the oldest job with pending tasks was submitted.
    pub oldest: Option<Timestamp>,
    pub occupancy: Occupancy,
    pub shares: Vec<Row>,
}

impl Survey {
    /// Surveying gets no more than a two-hundredth of the scheduler's time.
    pub fn pause_after(took: Duration) -> Duration {
        (took * 200).clamp(Duration::from_secs(1), Duration::from_secs(60))
    }
}

impl Queue {
    pub fn survey(&self, now: Timestamp) -> Survey {
        let mut shares = self.shares.report(now).map(|report| report.rows).unwrap_or_default();
        let weight = |row: &Row| row.long_target.max(row.actual_share);
        shares.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        shares.truncate(MAX_SHARE_NODES);
        let mut survey = Survey { occupancy: self.cluster.occupancy(), shares, ..Survey::default() };
        for job in self.jobs.values() {
            *match job.group {
                _ if job.standing.held => &mut survey.held,
                Some(_) => &mut survey.pending,
                None => &mut survey.blocked,
            } += job.standing.pending.len() + job.standing.requeued.len() as u64;
            let suspended = job.running.values().filter(|task| task.record.is_suspended).count() as u64;
            survey.suspended += suspended;
            survey.running += job.running.len() as u64 - suspended;
        }
        let oldest = self.jobs.iter().filter(|(_, job)| job.group.is_some()).min_by_key(|&(id, _)| id);
        Survey { oldest: oldest.map(|(_, job)| job.definition.record.submitted), ..survey }
    }
}
