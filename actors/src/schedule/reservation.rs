//! Setting resources aside for a job that is waiting, so that smaller ones cannot starve it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fairing_messages::{AttemptId, HostName, JobId, Timestamp};
use itertools::Itertools;

use super::Want;
use super::amount::Amount;
use super::cluster::{Cluster, Place};
use super::fit::{Tally, deal};
use super::stock::{Hold, Term};

const MAX_RESERVATIONS: usize = 16;
/// A plan is made again after this, and then after twice as long each time. So it neither waits for
/// ever for a task that never ends, nor changes its mind so often that no host empties.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Reservation {
    places: Vec<Place>,
    /// The tasks that must end first, by when they are expected to.
    awaited: BTreeSet<(Timestamp, AttemptId, Place)>,
    /// Those of them that have no time limit, and the hosts whose load must fall.
    guesses: usize,
    /// It gathers resources over time, so it outlasts its pass even if its job falls back in line.
    is_lasting: bool,
    classes: Vec<usize>,
    patience: Duration,
    replan_at: Timestamp,
}

/// For each stock: what the job will take, and the tasks that must end for that.
type Plan = Vec<(Place, Amount, Vec<(Timestamp, AttemptId)>)>;

impl Reservation {
    fn due(&self) -> Option<Timestamp> {
        self.awaited.last().map(|&(by, ..)| by)
    }
}

impl Cluster {
    /// The jobs that have reservations, and for each whether its plan should be made again.
    pub fn begin_pass(&mut self, now: Timestamp) -> Vec<(JobId, bool)> {
        self.contested.clear();
        self.reservations.iter().map(|(&job, reservation)| (job, reservation.replan_at <= now)).collect()
    }

    pub fn end_pass(&mut self) {
        let passing = self.reservations.iter().filter(|(_, reservation)| !reservation.is_lasting);
        passing.map(|(&job, _)| job).collect_vec().into_iter().for_each(|job| self.unreserve(job));
    }

    pub fn has_reserved(&self, job: JobId) -> bool {
        self.reservations.contains_key(&job)
    }

    pub fn next_replanning(&self) -> Option<Timestamp> {
        self.reservations.values().map(|reservation| reservation.replan_at).min()
    }

    /// Reserves for a job that does not fit, unless every host that suits it has a job waiting ahead of it.
    pub fn reserve(&mut self, want: &Want<'_>, now: Timestamp) {
        let classes = self.classes_for(want).map(|(number, _)| number).collect_vec();
        let is_taken = |class: &usize| {
            self.contested.contains(class)
                || self.reservations.values().any(|other| other.classes.contains(class))
        };
        if classes.iter().all(is_taken) || self.reservations.contains_key(&want.job) {
            return;
        }
        // One that waits for a licence, or for particular hosts, is not first in line for the others.
        let has_wider_claim = want.needs.is_none_or(|needs| needs.hosts.is_none())
            && want.pooled().all(|(name, units)| self.pools[name].free().slots >= units);
        let classes = if has_wider_claim { classes } else { Vec::new() };
        self.contested.extend(&classes);
        let wanted = &want.resources;
        let fits_any_slot = (wanted.ranks, wanted.cpus, wanted.memory_for(1), wanted.gpus) == (1, 1, 0, 0)
            && !wanted.is_exclusive
            && want.needs.is_none_or(|needs| needs.consumables.is_empty());
        if !fits_any_slot && self.reservations.len() < MAX_RESERVATIONS {
            self.adopt_plan(want, classes, FIRST_PATIENCE, now);
        }
    }

    pub fn replan(&mut self, want: &Want<'_>, now: Timestamp) {
        let Some(old) = self.reservations.get(&want.job) else { return };
        let (classes, patience) = (old.classes.clone(), old.patience.saturating_mul(2));
        self.unreserve(want.job);
        self.adopt_plan(want, classes, patience, now);
        self.reservations.entry(want.job).and_modify(|new| new.is_lasting = true);
    }

    pub(super) fn replan_soon(&mut self, job: JobId) {
        if let Some(reservation) = self.reservations.get_mut(&job) {
            (reservation.replan_at, reservation.patience) = (Timestamp(0), reservation.patience / 2);
        }
    }

    pub fn unreserve(&mut self, job: JobId) {
        for place in self.reservations.remove(&job).into_iter().flat_map(|reservation| reservation.places) {
            self.stock_mut(&place).into_iter().for_each(|stock| stock.lift_hold());
        }
    }

    /// When the job will have started at the latest, if the time limits of others tell and no job comes first.
    pub fn estimate(&self, want: &Want<'_>, now: Timestamp) -> Option<Timestamp> {
        if let Some(reservation) = self.reservations.get(&want.job) {
            return reservation.due().filter(|_| reservation.guesses == 0);
        }
        let mut ends = Vec::new();
        for (place, _, awaited) in self.plan(want, now)? {
            ends.extend(self.is_cooling(&place).then_some(None));
            let stock = match &place {
                Place::Host(name) => &self.hosts[name].stock,
                Place::Pool(name) => &self.pools[name],
            };
            ends.extend(awaited.iter().map(|(_, attempt)| stock.tenants[attempt].term.ends));
        }
        ends.into_iter().collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub(super) fn ends_in_time(&self, holder: JobId, ends: Option<Timestamp>) -> bool {
        ends.is_some() && ends <= self.reservations[&holder].due()
    }

    fn is_cooling(&self, place: &Place) -> bool {
        matches!(place, Place::Host(name) if self.hosts[name].status.is_cooling)
    }

    fn adopt_plan(&mut self, want: &Want<'_>, classes: Vec<usize>, patience: Duration, now: Timestamp) {
        let Some(plan) = self.plan(want, now) else { return };
        let (places, awaited, guesses, is_lasting) = Default::default();
        let replan_at = now.after(patience.max(FIRST_PATIENCE));
        let mut reservation =
            Reservation { places, awaited, guesses, is_lasting, classes, patience, replan_at };
        // Waiting for a licence alone gathers nothing on a host, although the plan takes idle slots there.
        let waits_for_hosts =
            plan.iter().any(|(place, _, tasks)| matches!(place, Place::Host(_)) && !tasks.is_empty());
        for (place, reserved, tasks) in plan {
            let is_scarce = if matches!(place, Place::Host(_)) { waits_for_hosts } else { !tasks.is_empty() };
            if self.is_cooling(&place) {
                (reservation.is_lasting, reservation.guesses) = (true, reservation.guesses + 1);
            }
            let Some(stock) = self.stock_mut(&place) else { continue };
            stock.hold = Some(Hold { job: want.job, reserved, leaving: Amount::default() });
            for (by, attempt) in tasks {
                stock.count_on(attempt, by);
                reservation.guesses += usize::from(stock.tenants[&attempt].term.ends.is_none());
                reservation.awaited.insert((by, attempt, place.clone()));
            }
            reservation.is_lasting |= is_scarce
                && stock.hold.iter().any(|hold| !hold.reserved.clone().less(&hold.leaving).is_nothing());
            reservation.places.push(place);
        }
        reservation.is_lasting |= !reservation.awaited.iter().map(|(_, attempt, _)| attempt).all_equal();
        self.reservations.insert(want.job, reservation);
    }

    /// Lets tasks end, in the order in which they are expected to, until the job fits.
    fn plan(&self, want: &Want<'_>, now: Timestamp) -> Option<Plan> {
        let mut plan = Plan::new();
        for (name, units) in want.pooled() {
            let pool = self.pools.get(name).filter(|pool| pool.hold.is_none())?;
            let tenants =
                pool.tenants.iter().map(|(&attempt, tenant)| (tenant.term.expected_end(now), attempt));
            let (mut tenants, mut awaited, mut used) = (tenants.sorted(), Vec::new(), pool.used.slots);
            while pool.total.slots < used + units {
                used -= pool.tenants[&awaited.push_mut(tenants.next()?).1].amount.slots;
            }
            plan.push((Place::Pool(name.clone()), Amount::units(units), awaited));
        }

        let classes = self.classes_for(want).map(|(_, class)| class);
        let roomy = classes.clone().flat_map(|class| class.roomy(want.resources.cpus.into()));
        let cooling = classes.clone().flat_map(|class| &class.cooling);
        let emptied = cooling.filter(|name| self.hosts[*name].stock.tenants.is_empty());
        let idle = roomy.chain(emptied).map(|name| (None, name));
        let departures = classes.map(|class| class.departures(now)).kmerge_by(|a, b| a.0 < b.0);
        let mut changes = idle.chain(departures.map(|(by, attempt, name)| (Some((by, attempt)), name)));
        let mut hosts: BTreeMap<&HostName, (Amount, u32, Vec<_>)> = BTreeMap::new();
        let mut tally = Tally::new(&want.resources);
        while !tally.is_enough() {
            let (departure, name) = changes.next()?;
            let Some(host) = self.candidate(name, want).filter(|host| host.stock.hold.is_none()) else {
                continue;
            };
            let (used, room, awaited) =
                hosts.entry(name).or_insert_with(|| (host.stock.used.clone(), 0, Vec::new()));
            if let Some((_, attempt)) = departure {
                *used -= &host.stock.tenants[&attempt].amount;
                awaited.extend(departure);
            }
            let before = std::mem::replace(room, want.room(&host.stock.total.clone().less(used), host));
            tally.count(before, *room);
        }
        let rooms = hosts.iter().map(|(&name, &(_, room, _))| (name, room)).collect();
        for (name, ranks) in deal(rooms, &want.resources) {
            let (slots, memory) = want.share(ranks, &self.hosts[name]);
            plan.push((Place::Host(name.clone()), want.amount(slots, memory), hosts.remove(name)?.2));
        }
        Some(plan)
    }

    /// A task that has started on a reserved stock and will end in time is one more to wait for.
    pub(super) fn note_backfill(&mut self, place: &Place, attempt: AttemptId, term: Term) {
        let Some(holder) = self.stock_mut(place).and_then(|stock| Some(stock.hold.as_ref()?.job)) else {
            return;
        };
        if let Some(ends) = term.ends.filter(|_| self.ends_in_time(holder, term.ends)) {
            self.stock_mut(place).into_iter().for_each(|stock| stock.count_on(attempt, ends));
            self.reservations
                .entry(holder)
                .and_modify(|held| _ = held.awaited.insert((ends, attempt, place.clone())));
        }
    }

    pub(super) fn note_departure(&mut self, place: &Place, attempt: AttemptId) {
        let awaited = self.stock_mut(place).and_then(|stock| {
            let (hold, tenant) = (stock.hold.as_ref()?, stock.tenants.get(&attempt)?);
            Some((hold.job, tenant.awaited_by?, tenant.term))
        });
        if let Some((holder, by, term)) = awaited
            && let Some(reservation) = self.reservations.get_mut(&holder)
        {
            reservation.awaited.remove(&(by, attempt, place.clone()));
            reservation.guesses -= usize::from(term.ends.is_none());
        }
    }
}
