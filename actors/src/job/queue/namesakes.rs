//! Jobs that wait until their owner has no earlier job of the same name.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use fairing_messages::job::JobRecord;
use fairing_messages::{JobId, Timestamp};

use super::Queue;

/// Stands for an owner and a name, so that a packed job need not be unpacked for them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Family(u64);

#[derive(Default)]
pub(super) struct Namesakes {
    hasher: RandomState,
    /// Of every job, but only once there has been one that asks.
    index: Option<BTreeSet<(Family, JobId)>>,
}

impl Namesakes {
    pub fn family(&self, job: &JobRecord) -> Family {
        Family(self.hasher.hash_one((job.owner.uid, &job.spec.name)))
    }

    fn eldest(&self, family: Family) -> Option<JobId> {
        let mut members = self.index.as_ref()?.range((family, JobId(0))..=(family, JobId(u64::MAX)));
        members.next().map(|&(_, id)| id)
    }
}

impl Queue {
    /// The job itself is yet to be lined up.
    pub(super) fn join_family(&mut self, id: JobId, now: Timestamp) {
        let (family, is_singleton) = (self.jobs[&id].family, self.jobs[&id].spec().is_singleton);
        if is_singleton && self.namesakes.index.is_none() {
            self.namesakes.index = Some(self.jobs.iter().map(|(&id, job)| (job.family, id)).collect());
        }
        let eldest = self.namesakes.eldest(family);
        let Some(index) = &mut self.namesakes.index else { return };
        index.insert((family, id));
        let follows = is_singleton && eldest.is_some_and(|eldest| eldest < id);
        self.jobs.entry(id).and_modify(|job| job.follows_namesake = follows);
        if let Some(younger) = eldest.filter(|&eldest| eldest > id) {
            self.jobs.entry(younger).and_modify(|job| job.follows_namesake = job.spec().is_singleton);
            self.line_up(younger, now);
        }
    }

    pub(super) fn leave_family(&mut self, family: Family, id: JobId, now: Timestamp) {
        self.namesakes.index.iter_mut().for_each(|index| _ = index.remove(&(family, id)));
        if let Some(eldest) = self.namesakes.eldest(family)
            && self.jobs.get_mut(&eldest).is_some_and(|job| std::mem::take(&mut job.follows_namesake))
        {
            self.line_up(eldest, now);
        }
    }
}
