//! The jobs that wait for nothing but resources, and one scheduling pass over them.
//!
//! Jobs of one account that ask for the same form a group, and only its first stands in the fair-share
//! line. What keeps that one from starting keeps them all, so a pass costs the same however long the queue.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fairing_messages::job::{JobRecord, Needs, Resources, Seat};
use fairing_messages::request::{Excess, Holder};
use fairing_messages::{JobId, Timestamp};
use foldhash::{HashMap, HashSet};
use slab::Slab;

use super::Queue;
use crate::schedule::Want;
use crate::share::{Account, FairShare};

/// What a pass may spend on jobs that do not fit, in hosts examined. If that is not enough to look at
/// them all, a deep pass follows.
const BUDGET: u64 = 1_000;
const DEEP_BUDGET: u64 = 400_000;
const DEEP_PASS_AFTER: Duration = Duration::from_millis(200);
const COST_OF_A_JOB: u64 = 20;

/// All that decides where a task fits, apart from its time limit.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Shape {
    resources: Resources,
    needs: Option<Box<Needs>>,
    queue: String,
}

/// With the time limit, of which none is the longest.
type Key = (Account, Arc<Shape>, Duration);
type Rank = (Reverse<i32>, JobId);

/// What a group has stepped out of the line for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Await {
    Hosts,
    Quota(Holder),
    /// Fewer or smaller hosts than are free now, or more of its limit. Any task's end may bring them.
    BetterFit,
}

struct Group {
    key: Key,
    jobs: BTreeSet<Rank>,
    awaits: Option<Await>,
}

#[derive(Default)]
pub(super) struct Line {
    groups: Slab<Group>,
    numbers: HashMap<Key, usize>,
    aside: HashMap<Await, HashSet<usize>>,
    pub hosts_have_changed: bool,
    pub deep_pass_at: Option<Timestamp>,
}

impl Group {
    fn standing(&self) -> Option<Rank> {
        self.jobs.first().copied().filter(|_| self.awaits.is_none())
    }

    /// Keeps the fair-share line in step with the change.
    fn change(&mut self, shares: &mut FairShare, change: impl FnOnce(&mut Self)) {
        let before = self.standing();
        change(self);
        if before != self.standing() {
            for (rank, is_ready) in [(before, false), (self.standing(), true)] {
                rank.inspect(|&(Reverse(priority), job)| {
                    shares.set_ready(job, self.key.0, priority, is_ready)
                });
            }
        }
    }
}

impl Line {
    /// Returns the job's group.
    pub fn enter(&mut self, job: &JobRecord, account: Account, shares: &mut FairShare) -> usize {
        let spec = &job.spec;
        let (resources, time) = (Resources { time: None, ..spec.resources }, spec.resources.time);
        let shape = Shape { resources, needs: spec.needs.clone(), queue: spec.queue.clone() };
        let key = (account, shape.into(), time.unwrap_or(Duration::MAX));
        let number = *self.numbers.entry(key).or_insert_with_key(|key| {
            self.groups.insert(Group { key: key.clone(), jobs: BTreeSet::new(), awaits: None })
        });
        self.groups[number].change(shares, |group| _ = group.jobs.insert((Reverse(spec.priority), job.id)));
        number
    }

    pub fn leave(&mut self, job: &JobRecord, number: usize, shares: &mut FairShare) {
        self.groups[number]
            .change(shares, |group| _ = group.jobs.remove(&(Reverse(job.spec.priority), job.id)));
        if self.groups[number].jobs.is_empty() {
            let Group { key, awaits, .. } = self.groups.remove(number);
            self.numbers.remove(&key);
            awaits.and_then(|what| self.aside.get_mut(&what)).map(|groups| groups.remove(&number));
        }
    }

    pub fn first_of(&self, number: usize) -> Option<JobId> {
        self.groups[number].jobs.first().map(|&(_, job)| job)
    }

    fn step_aside(&mut self, number: usize, what: Await, shares: &mut FairShare) {
        self.aside.entry(what.clone()).or_default().insert(number);
        self.groups[number].change(shares, |group| group.awaits = Some(what));
    }

    pub fn call_back(&mut self, what: &Await, shares: &mut FairShare) {
        for number in self.aside.remove(what).unwrap_or_default() {
            self.groups[number].change(shares, |group| group.awaits = None);
        }
    }

    /// This job has given resources back, or its claim on them.
    pub fn quota_freed(&mut self, job: &JobRecord, shares: &mut FairShare) {
        if !self.aside.is_empty() {
            Holder::of(job)
                .map(Await::Quota)
                .chain([Await::BetterFit])
                .for_each(|what| self.call_back(&what, shares));
        }
    }

    pub fn call_all_back(&mut self, shares: &mut FairShare) {
        self.aside.keys().cloned().collect::<Vec<_>>().iter().for_each(|what| self.call_back(what, shares));
    }
}

/// What became of a job that was tried.
enum Try {
    Started,
    Awaits(Await),
    DoesNotFit,
}

impl Queue {
    pub(super) fn schedule(&mut self, now: Timestamp) {
        while let Some((_, id)) = self.beginnings.first().copied().filter(|&(at, _)| at <= now) {
            self.beginnings.pop_first();
            self.line_up(id, now);
        }
        if std::mem::take(&mut self.line.hosts_have_changed) {
            [Await::Hosts, Await::BetterFit]
                .iter()
                .for_each(|what| self.line.call_back(what, &mut self.shares));
        }
        self.serve_reservations(now);

        let rules = self.cluster.rules().clone();
        let is_deep = self.line.deep_pass_at.take_if(|at| *at <= now).is_some();
        let mut budget = if is_deep { DEEP_BUDGET } else { BUDGET };
        // For each shape, the least time that has not fitted. More would not either.
        let mut misfits = HashMap::default();
        while let Some(id) = self.shares.offer(now) {
            let job = &self.jobs[&id];
            let (definition, Some(group)) = (job.definition.clone(), job.group) else { break };
            let uid = Some(definition.record.owner.uid).filter(|&uid| self.cluster.singles_out(uid));
            let ((_, shape, time), examined) =
                (self.line.groups[group].key.clone(), self.cluster.hosts_examined());
            let shape = (shape, uid);
            if misfits.get(&shape).is_none_or(|&least| time < least) {
                match self.try_to_start(id, now) {
                    Try::Started => continue,
                    Try::Awaits(what) => {
                        self.line.step_aside(group, what, &mut self.shares);
                        continue;
                    }
                    Try::DoesNotFit if !rules.backfill => break,
                    Try::DoesNotFit => self.cluster.reserve(&Want::of(&definition.record, &rules), now),
                }
                misfits.insert(shape, time);
            }
            budget = budget.saturating_sub(COST_OF_A_JOB + self.cluster.hosts_examined() - examined);
            if !self.cluster.has_free_slots() {
                break;
            } else if budget == 0 {
                self.line.deep_pass_at =
                    self.line.deep_pass_at.or((!is_deep).then(|| now.after(DEEP_PASS_AFTER)));
                break;
            }
            self.shares.skip();
        }
        self.shares.end_pass();
        self.cluster.end_pass();
    }

    /// A job that has been gathering resources goes first, wherever it stands in line by now.
    fn serve_reservations(&mut self, now: Timestamp) {
        for (id, is_stale) in self.cluster.begin_pass(now) {
            match self.try_to_start(id, now) {
                Try::Started | Try::Awaits(_) => self.cluster.unreserve(id),
                Try::DoesNotFit if is_stale => {
                    let rules = self.cluster.rules().clone();
                    self.cluster.replan(&Want::of(&self.jobs[&id].definition.record, &rules), now);
                }
                Try::DoesNotFit => {}
            }
        }
    }

    fn try_to_start(&mut self, id: JobId, now: Timestamp) -> Try {
        let (record, rules) = (&self.jobs[&id].definition.record, self.cluster.rules());
        let want = Want::of(record, rules);
        let mut excess = self.quotas.check_start(record, None, &rules.limits, now);
        let mut seats = excess.is_none().then(|| self.cluster.place(&want, now)).flatten();
        if seats.is_some() {
            let check = |seats: Option<Vec<Seat>>| {
                (self.quotas.check_start(record, seats.as_deref(), &rules.limits, now), seats)
            };
            (excess, seats) = check(seats);
            if excess.is_some() {
                let wanted = |excess: &Option<Excess>| excess.as_ref().map(|excess| excess.wanted);
                for other in self.cluster.place_thriftily(&want, now).into_iter().map(Some).map(check) {
                    if wanted(&other.0) < wanted(&excess) {
                        (excess, seats) = other;
                    }
                }
            }
        }
        let what = match (excess, seats) {
            (None, Some(seats)) => {
                self.give_up_claims(id);
                self.start(id, seats, now);
                return Try::Started;
            }
            (_, None) if !self.cluster.could_meet(&want) => Await::Hosts,
            (None, None) => {
                if self.quotas.put_off_claims(record, || self.cluster.estimate(&want, now)) {
                    self.line.quota_freed(record, &mut self.shares);
                }
                return Try::DoesNotFit;
            }
            // A reservation would keep idle the very seats that it may not have.
            (Some(excess), Some(_)) if excess.wanted > excess.limit && excess.held == 0 => Await::BetterFit,
            (Some(excess), seats) => {
                let passed = self.quotas.claim(record, seats.as_deref(), &excess.holder, &rules.limits);
                passed.into_iter().for_each(|passed| self.give_up_claims(passed));
                // With seats, it would be within the limit on smaller ones.
                return Try::Awaits(seats.map_or(Await::Quota(excess.holder), |_| Await::BetterFit));
            }
        };
        self.give_up_claims(id);
        Try::Awaits(what)
    }

    fn give_up_claims(&mut self, id: JobId) {
        let record = &self.jobs[&id].definition.record;
        if self.quotas.give_up_claims(record) {
            self.line.quota_freed(record, &mut self.shares);
        }
    }

    /// Puts the job in the line or takes it out, as its state now demands.
    pub(super) fn line_up(&mut self, id: JobId, now: Timestamp) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if !job.has_waiting_tasks() || job.own_obstacle(now).is_some() {
            self.leave_line(id);
        } else if job.group.is_none() {
            job.group = Some(self.line.enter(&job.definition.record, job.account, &mut self.shares));
        }
    }

    pub(super) fn leave_line(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id)
            && let Some(group) = job.group.take()
        {
            self.line.leave(&job.definition.record, group, &mut self.shares);
            self.cluster.unreserve(id);
            self.give_up_claims(id);
        }
    }
}
