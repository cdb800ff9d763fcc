//! A host's resources, or the units of one of the cluster's consumables: who has them, and until when.

use std::time::Duration;

use fairing_messages::{AttemptId, JobId, Timestamp};
use foldhash::HashMap;

use super::amount::Amount;

/// A task without a time limit is expected to last as long again as it has so far, and at least this.
const LEAST_GUESS: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    pub started: Timestamp,
    pub ends: Option<Timestamp>,
}

impl Term {
    pub fn expected_end(self, now: Timestamp) -> Timestamp {
        let age = Duration::from_millis(now.0.saturating_sub(self.started.0));
        self.ends.unwrap_or(now.after(age.max(LEAST_GUESS)))
    }
}

pub(super) struct Tenant {
    pub amount: Amount,
    pub term: Term,
    /// The reservation on this stock counts on it to have ended by then.
    pub awaited_by: Option<Timestamp>,
}

/// One stock's part in a reservation.
pub(super) struct Hold {
    pub job: JobId,
    pub reserved: Amount,
    /// What the awaited tenants have.
    pub leaving: Amount,
}

#[derive(Default)]
pub(super) struct Stock {
    pub total: Amount,
    pub used: Amount,
    pub tenants: HashMap<AttemptId, Tenant>,
    pub hold: Option<Hold>,
}

impl Stock {
    pub fn free(&self) -> Amount {
        self.total.clone().less(&self.used)
    }

    /// What a task can take and keep, without delaying the reservation.
    pub fn spare(&self) -> Amount {
        let withheld = self.hold.as_ref().map(|hold| hold.reserved.clone().less(&hold.leaving));
        self.free().less(&withheld.unwrap_or_default())
    }

    pub fn admit(&mut self, attempt: AttemptId, amount: Amount, term: Term) {
        self.used += &amount;
        self.tenants.insert(attempt, Tenant { amount, term, awaited_by: None });
    }

    pub fn evict(&mut self, attempt: AttemptId) -> Option<Tenant> {
        let tenant = self.tenants.remove(&attempt)?;
        self.used -= &tenant.amount;
        if let Some(hold) = self.hold.as_mut().filter(|_| tenant.awaited_by.is_some()) {
            hold.leaving -= &tenant.amount;
        }
        Some(tenant)
    }

    pub fn count_on(&mut self, attempt: AttemptId, by: Timestamp) {
        if let (Some(hold), Some(tenant)) = (&mut self.hold, self.tenants.get_mut(&attempt)) {
            hold.leaving += &tenant.amount;
            tenant.awaited_by = Some(by);
        }
    }

    pub fn lift_hold(&mut self) {
        self.hold = None;
        self.tenants.values_mut().for_each(|tenant| tenant.awaited_by = None);
    }
}
