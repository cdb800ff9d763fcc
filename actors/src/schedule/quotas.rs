//! What each user and project has at the moment, against its limits.
//!
//! The first job that must wait for a limit claims its part of it, as one that waits for hosts reserves them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fairing_messages::job::{JobRecord, Resources, Seat, TaskRecord};
use fairing_messages::request::{Excess, Holder, Measure};
use fairing_messages::{AttemptId, JobId, Timestamp};
use foldhash::HashMap;

use super::stock::Term;
use super::{Limits, Quota};

const MEASURES: [Measure; 5] =
    [Measure::Jobs, Measure::Running, Measure::Slots, Measure::Memory, Measure::Gpus];

/// One number for each of [`MEASURES`].
type Counts = [u128; 5];

/// One for each of [`MEASURES`].
type Ceilings = [Option<u64>; 5];

#[derive(Default)]
pub struct Quotas {
    users: HashMap<String, Holdings>,
    projects: HashMap<String, Holdings>,
    claims: HashMap<Holder, Claim>,
    /// The number of each claimant's first claim. None yields to a later one, so no two wait for each other.
    seniority: HashMap<JobId, u64>,
    claims_made: u64,
}

#[derive(Default)]
struct Holdings {
    counts: Counts,
    /// What the tasks with a time limit will give back, and when.
    returns: BTreeMap<(Timestamp, AttemptId), Counts>,
}

struct Claim {
    job: JobId,
    owner: String,
    priority: i32,
    wanted: Counts,
    /// When hosts will have room for it, once it has been seen to wait for those too.
    hosts_due: Timestamp,
}

impl Holdings {
    /// When the claimant can start.
    fn due(&self, claim: &Claim, ceilings: Ceilings, now: Timestamp) -> Timestamp {
        let (mut counts, mut due, mut returns) = (self.counts, now.max(claim.hosts_due), self.returns.iter());
        while first_over(counts, claim.wanted, ceilings).is_some() {
            let Some((&(ends, _), &freed)) = returns.next() else {
                return due.max(Term { started: now, ends: None }.expected_end(now));
            };
            (counts, due) = (change(counts, freed, false), due.max(ends));
        }
        due
    }
}

fn change(counts: Counts, by: Counts, adds: bool) -> Counts {
    std::array::from_fn(|at| if adds { counts[at] + by[at] } else { counts[at] - by[at] })
}

/// The position of the first measure that `more` would take above its limit, and that limit.
fn first_over(held: Counts, more: Counts, ceilings: Ceilings) -> Option<(usize, u64)> {
    let wanted = (0..MEASURES.len()).filter(|&at| more[at] > 0);
    wanted.filter_map(|at| Some((at, ceilings[at]?))).find(|&(at, limit)| held[at] + more[at] > limit.into())
}

const ONE_JOB: Counts = [1, 0, 0, 0, 0];

fn of_task(seats: &[Seat]) -> Counts {
    let sum = |of: fn(&Seat) -> u64| seats.iter().map(|seat| u128::from(of(seat))).sum();
    [0, 1, sum(|seat| seat.slots.into()), sum(|seat| seat.memory), sum(|seat| seat.gpus.len() as u64)]
}

/// What a task takes in one placement.
pub struct Footprint {
    pub(super) hosts: u64,
    pub(super) slots: u64,
}

impl Footprint {
    /// The least, on hosts of any size.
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

fn ceilings(quotas: &BTreeMap<String, Quota>, name: &str) -> Option<Ceilings> {
    let &Quota { jobs, running, slots, memory, gpus } = quotas.get(name).or(quotas.get("default"))?;
    Some([jobs, running, slots, memory.map(|size| size.0), gpus])
}

fn of_start(job: &JobRecord, seats: Option<&[Seat]>) -> Counts {
    seats.map_or_else(|| Footprint::of(&job.spec.resources).counts(&job.spec.resources), of_task)
}

impl Quotas {
    pub fn count_job(&mut self, job: &JobRecord, is_live: bool) {
        self.count(job, ONE_JOB, None, is_live);
    }

    pub fn count_task(&mut self, job: &JobRecord, task: &TaskRecord, is_running: bool) {
        let ends = task.started.zip(job.spec.resources.time).map(|(started, limit)| started.after(limit));
        self.count(job, of_task(&task.seats), ends.map(|ends| (ends, task.attempt)), is_running);
    }

    fn count(&mut self, job: &JobRecord, counts: Counts, end: Option<(Timestamp, AttemptId)>, adds: bool) {
        for (all, name) in
            [(&mut self.users, Some(&job.owner.name)), (&mut self.projects, job.spec.project.as_ref())]
        {
            let Some(name) = name else { continue };
            let holdings = match all.get_mut(name) {
                Some(holdings) => holdings,
                None => all.entry(name.clone()).or_default(),
            };
            holdings.counts = change(holdings.counts, counts, adds);
            match end {
                Some(end) if adds => _ = holdings.returns.insert(end, counts),
                Some(end) => _ = holdings.returns.remove(&end),
                None => {}
            }
            if holdings.counts == Counts::default() {
                all.remove(name);
            }
        }
    }

    /// Why one more job cannot be taken.
    pub fn check_submission(&self, job: &JobRecord, limits: &Limits) -> Option<Excess> {
        self.excess(job, limits, ONE_JOB, None)
    }

    /// Why the job could not start even if it were alone.
    pub fn check_alone(
        job: &JobRecord,
        limits: &Limits,
        footprints: impl FnOnce() -> Vec<Footprint>,
    ) -> Option<Excess> {
        if *limits == Limits::default() {
            return None;
        }
        let excess =
            |taken: Footprint| Self::default().excess(job, limits, taken.counts(&job.spec.resources), None);
        let all: Vec<Excess> = footprints().into_iter().map(excess).collect::<Option<_>>()?;
        all.into_iter().min_by_key(|excess| excess.wanted)
    }

    /// Why a task cannot start now, on these seats or else on any.
    pub fn check_start(
        &self,
        job: &JobRecord,
        seats: Option<&[Seat]>,
        limits: &Limits,
        now: Timestamp,
    ) -> Option<Excess> {
        self.excess(job, limits, of_start(job, seats), Some(now))
    }

    /// Keeps what is given back for this job, unless that is being done for one ahead of it.
    /// Returns the job of its owner's that it has passed, which must give up its other claims and its seniority.
    pub fn claim(
        &mut self,
        job: &JobRecord,
        seats: Option<&[Seat]>,
        holder: &Holder,
        limits: &Limits,
    ) -> Option<JobId> {
        let wanted = of_start(job, seats);
        if self.claim_ahead_of(job, holder).is_some()
            || Self::default().excess(job, limits, wanted, None).is_some()
        {
            return None;
        }
        self.claims_made += 1;
        self.seniority.entry(job.id).or_insert(self.claims_made);
        let (owner, priority) = (job.owner.name.clone(), job.spec.priority);
        let claim = Claim { job: job.id, owner, priority, wanted, hosts_due: Timestamp(0) };
        let old = self.claims.insert(holder.clone(), claim)?;
        (old.owner == job.owner.name && old.priority < priority).then_some(old.job)
    }

    /// The job waits for hosts now. Says whether that leaves others more time under its limits.
    pub fn put_off_claims(&mut self, job: &JobRecord, hosts_due: impl FnOnce() -> Option<Timestamp>) -> bool {
        if !self.seniority.contains_key(&job.id) {
            return false;
        }
        let (due, mut is_later) = (hosts_due().unwrap_or_default(), false);
        for holder in Holder::of(job) {
            if let Some(claim) = self.claims.get_mut(&holder).filter(|claim| claim.job == job.id) {
                is_later |= std::mem::replace(&mut claim.hosts_due, due) < due;
            }
        }
        is_later
    }

    /// Says whether the job had claimed anything.
    pub fn give_up_claims(&mut self, job: &JobRecord) -> bool {
        let had_claimed = self.seniority.remove(&job.id).is_some();
        if had_claimed {
            for holder in Holder::of(job) {
                if self.claims.get(&holder).is_some_and(|claim| claim.job == job.id) {
                    self.claims.remove(&holder);
                }
            }
        }
        had_claimed
    }

    pub fn forget_claims(&mut self) {
        (self.claims, self.seniority) = Default::default();
    }

    fn claim_ahead_of(&self, job: &JobRecord, holder: &Holder) -> Option<&Claim> {
        let claim = self.claims.get(holder)?;
        let outranks = claim.owner == job.owner.name
            && (Reverse(job.spec.priority), job.id) <= (Reverse(claim.priority), claim.job);
        let is_senior = self.seniority.get(&job.id).is_some_and(|own| *own < self.seniority[&claim.job]);
        (!outranks && !is_senior).then_some(claim)
    }

    /// Claims count only against a task that `starts`.
    fn excess(
        &self,
        job: &JobRecord,
        limits: &Limits,
        more: Counts,
        starts: Option<Timestamp>,
    ) -> Option<Excess> {
        let check = |holder: fn(String) -> Holder, name: &String, all: &HashMap<String, Holdings>, quotas| {
            let (ceilings, holder, nothing) =
                (ceilings(quotas, name)?, holder(name.clone()), Holdings::default());
            let holdings = all.get(name).unwrap_or(&nothing);
            let over_claim = || {
                let (now, claim) = (starts?, self.claim_ahead_of(job, &holder)?);
                let over = first_over(change(holdings.counts, claim.wanted, true), more, ceilings)?;
                let ends = job.spec.resources.time.map(|limit| now.after(limit));
                let ends_in_time = ends.is_some_and(|ends| ends <= holdings.due(claim, ceilings, now));
                (!ends_in_time).then_some((over, Some(claim.job)))
            };
            let ((at, limit), kept_for) =
                first_over(holdings.counts, more, ceilings).map(|over| (over, None)).or_else(over_claim)?;
            let [held, wanted] =
                [holdings.counts[at], more[at]].map(|count| count.try_into().unwrap_or(u64::MAX));
            Some(Excess { holder, measure: MEASURES[at], limit, held, wanted, kept_for })
        };
        check(Holder::User, &job.owner.name, &self.users, &limits.users)
            .or_else(|| check(Holder::Project, job.spec.project.as_ref()?, &self.projects, &limits.projects))
    }
}
