//! What each user and project has at the moment, against its limits.

use std::collections::BTreeMap;

use fairing_messages::job::{JobRecord, Resources, Seat};
use fairing_messages::request::{Excess, Holder, Measure};
use foldhash::HashMap;

use super::{Limits, Quota};

const MEASURES: [Measure; 5] =
    [Measure::Jobs, Measure::Running, Measure::Slots, Measure::Memory, Measure::Gpus];

/// One number for each of [`MEASURES`].
type Counts = [u128; 5];

#[derive(Default)]
pub struct Quotas {
    users: HashMap<String, Counts>,
    projects: HashMap<String, Counts>,
}

const ONE_JOB: Counts = [1, 0, 0, 0, 0];

fn of_task(seats: &[Seat]) -> Counts {
    let sum = |of: fn(&Seat) -> u64| seats.iter().map(|seat| u128::from(of(seat))).sum();
    [0, 1, sum(|seat| seat.slots.into()), sum(|seat| seat.memory), sum(|seat| seat.gpus.len() as u64)]
}

/// However it is placed, a task takes this much.
pub struct Footprint {
    pub(super) hosts: u64,
    pub(super) slots: u64,
}

impl Footprint {
    /// On hosts of any size.
    pub(super) fn of(wanted: &Resources) -> Self {
        Self {
            hosts: wanted.hosts.unwrap_or(1).into(),
            slots: u64::from(wanted.ranks) * u64::from(wanted.cpus),
        }
    }

    fn counts(&self, wanted: &Resources) -> Counts {
        let (hosts, cpus) = (u128::from(self.hosts), u128::from(Self::of(wanted).slots));
        let memory = hosts * u128::from(wanted.memory) + cpus * u128::from(wanted.memory_per_slot);
        [0, 1, self.slots.into(), memory, hosts * u128::from(wanted.gpus)]
    }
}

fn ceilings(quotas: &BTreeMap<String, Quota>, name: &str) -> Option<[Option<u64>; 5]> {
    let &Quota { jobs, running, slots, memory, gpus } = quotas.get(name).or(quotas.get("default"))?;
    Some([jobs, running, slots, memory.map(|size| size.0), gpus])
}

impl Quotas {
    pub fn count_job(&mut self, job: &JobRecord, is_live: bool) {
        self.count(job, ONE_JOB, is_live);
    }

    pub fn count_task(&mut self, job: &JobRecord, seats: &[Seat], is_running: bool) {
        self.count(job, of_task(seats), is_running);
    }

    fn count(&mut self, job: &JobRecord, change: Counts, adds: bool) {
        for (all, name) in
            [(&mut self.users, Some(&job.owner.name)), (&mut self.projects, job.spec.project.as_ref())]
        {
            let Some(name) = name else { continue };
            let before = all.get(name).copied().unwrap_or_default();
            let after =
                std::array::from_fn(
                    |at| if adds { before[at] + change[at] } else { before[at] - change[at] },
                );
            match all.get_mut(name) {
                _ if after == Counts::default() => _ = all.remove(name),
                Some(counts) => *counts = after,
                None => _ = all.insert(name.clone(), after),
            }
        }
    }

    /// Why one more job cannot be taken.
    pub fn check_submission(&self, job: &JobRecord, limits: &Limits) -> Option<Excess> {
        self.excess(job, limits, ONE_JOB)
    }

    /// Why the job could not start even if it were alone.
    pub fn check_alone(
        job: &JobRecord,
        limits: &Limits,
        least: impl FnOnce() -> Footprint,
    ) -> Option<Excess> {
        if *limits == Limits::default() {
            return None;
        }
        Self::default().excess(job, limits, least().counts(&job.spec.resources))
    }

    /// Why a task cannot start now, on these seats or else on any.
    pub fn check_start(&self, job: &JobRecord, seats: Option<&[Seat]>, limits: &Limits) -> Option<Excess> {
        let wanted = &job.spec.resources;
        self.excess(job, limits, seats.map_or_else(|| Footprint::of(wanted).counts(wanted), of_task))
    }

    fn excess(&self, job: &JobRecord, limits: &Limits, more: Counts) -> Option<Excess> {
        let check = |holder: fn(String) -> Holder, name: &String, all: &HashMap<String, Counts>, quotas| {
            let (ceilings, held) = (ceilings(quotas, name)?, all.get(name).copied().unwrap_or_default());
            (0..MEASURES.len()).filter(|&at| more[at] > 0).find_map(|at| {
                let limit = ceilings[at].filter(|&limit| held[at] + more[at] > limit.into())?;
                let [held, wanted] = [held[at], more[at]].map(|count| count.try_into().unwrap_or(u64::MAX));
                Some(Excess { holder: holder(name.clone()), measure: MEASURES[at], limit, held, wanted })
            })
        };
        check(Holder::User, &job.owner.name, &self.users, &limits.users)
            .or_else(|| check(Holder::Project, job.spec.project.as_ref()?, &self.projects, &limits.projects))
    }
}
