//! What keeps the promises when the store goes back to a backup, and anything may have happened since.

use fairing_messages::{KeeperId, Timestamp};

use crate::store::{Change, Recovered};

/// Several times what a manager can accept.
const IDS_PER_MILLISECOND: u64 = 100;

/// Above every id that a cluster can have given out by `now`, after any number of restores.
pub fn first_safe_id(founded: Timestamp, now: Timestamp) -> u64 {
    (now.0.saturating_sub(founded.0) + 1) * IDS_PER_MILLISECOND
}

/// Holds every job, since whatever waited may have run. What was running is launched by no keeper again.
pub fn precautions(backup: Recovered) -> impl Iterator<Item = Change> {
    backup.live.into_iter().flat_map(|(definition, mut standing, mut tasks)| {
        (standing.held, standing.restored) = (true, true);
        tasks.iter_mut().flat_map(|task| &mut task.seats).for_each(|seat| seat.keeper = KeeperId::RESTORED);
        tasks.into_iter().map(Change::Task).chain([Change::Standing(definition.record.id, standing)])
    })
}
