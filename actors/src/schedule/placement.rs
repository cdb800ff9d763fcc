//! Finding room for a job now, or saying what it lacks.

use std::collections::BTreeMap;

use fairing_messages::job::{JobRecord, Needs, Resources, Seat, Usage};
use fairing_messages::request::{Lack, Shortfall};
use fairing_messages::{HostName, JobId, Timestamp};
use itertools::{Either, Itertools};

use super::Rules;
use super::amount::Amount;
use super::classes::Class;
use super::cluster::{Cluster, Host};
use super::fit::{deal, enough_of, ranks_that_fit, shortfall};
use super::stock::Stock;

/// What one task of a job asks of the cluster.
#[derive(Clone, Copy)]
pub struct Want<'a> {
    pub(super) job: JobId,
    pub(super) uid: u32,
    pub(super) queue: &'a str,
    pub(super) resources: Resources,
    pub(super) needs: Option<&'a Needs>,
    /// The consumables that belong to the cluster.
    pools: &'a BTreeMap<String, u64>,
}

impl<'a> Want<'a> {
    pub fn of(job: &'a JobRecord, rules: &'a Rules) -> Self {
        let spec = &job.spec;
        let (needs, pools) = (spec.needs.as_deref(), &rules.consumables);
        Self { job: job.id, uid: job.owner.uid, queue: &spec.queue, resources: spec.resources, needs, pools }
    }

    fn consumables(&self, is_pooled: bool) -> impl Iterator<Item = (&'a String, u64)> + use<'a> {
        let (all, pools) = (self.needs.into_iter().flat_map(|needs| &needs.consumables), self.pools);
        all.filter(move |(name, _)| pools.contains_key(*name) == is_pooled)
            .map(|(name, &units)| (name, units))
    }

    pub(super) fn pooled(&self) -> impl Iterator<Item = (&'a String, u64)> + use<'a> {
        self.consumables(true)
    }

    pub(super) fn on_each_host(&self) -> impl Iterator<Item = (&'a String, u64)> + use<'a> {
        self.consumables(false)
    }

    pub(super) fn allows(&self, host: &HostName) -> bool {
        self.needs.is_none_or(|needs| {
            needs.hosts.as_ref().is_none_or(|list| list.contains(host))
                && needs.not_hosts.as_ref().is_none_or(|list| !list.contains(host))
        })
    }

    /// How many ranks fit in what is `free` of a host.
    pub(super) fn room(&self, free: &Amount, host: &Host) -> u32 {
        let suits = (!self.resources.is_exclusive || free.slots == host.stock.total.slots)
            && self.on_each_host().all(|(name, wanted)| free.consumable(name) >= wanted);
        if suits { ranks_that_fit(free, &self.resources) } else { 0 }
    }

    /// The slots and the memory that so many ranks take on a host.
    pub(super) fn share(&self, ranks: u32, host: &Host) -> (u32, u64) {
        let slots = ranks * self.resources.cpus;
        let memory = self.resources.memory_for(slots.into());
        (if self.resources.is_exclusive { host.status.capacity.slots } else { slots }, memory)
    }

    pub(super) fn amount(&self, slots: u32, memory: u64) -> Amount {
        let consumables = self.on_each_host().map(|(name, units)| (name.clone(), units)).collect();
        Amount { slots: slots.into(), memory, gpus: self.resources.gpus.into(), consumables }
    }
}

impl Cluster {
    pub(super) fn classes_for<'a>(
        &'a self,
        want: &'a Want<'_>,
    ) -> impl Iterator<Item = (usize, &'a Class)> + Clone {
        self.traits
            .iter()
            .filter(|(traits, _)| traits.suit(want))
            .map(|(_, &number)| (number, &self.classes[number]))
    }

    /// The host, if it takes work or soon will, and the job may go there.
    pub(super) fn candidate(&self, name: &HostName, want: &Want<'_>) -> Option<&Host> {
        self.hosts_examined.update(|count| count + 1);
        let host = self.hosts.get(name)?;
        (host.status.is_worth_waiting_for() && !host.status.barred.contains(&want.job) && want.allows(name))
            .then_some(host)
    }

    /// Finds room for the task now, without delaying any other job's reservation.
    pub fn place(&self, want: &Want<'_>, now: Timestamp) -> Option<Vec<Seat>> {
        self.seats(want, self.search(want, self.usable_by(want, now))?)
    }

    pub(super) fn usable_by(&self, want: &Want<'_>, now: Timestamp) -> impl Fn(&Stock) -> Amount {
        let ends = want.resources.time.map(|limit| now.after(limit));
        move |stock| match &stock.hold {
            Some(hold) if hold.job != want.job && !self.ends_in_time(hold.job, ends) => stock.spare(),
            _ => stock.free(),
        }
    }

    pub(super) fn seats(&self, want: &Want<'_>, ranks: Vec<(&HostName, u32)>) -> Option<Vec<Seat>> {
        let seat = |(name, ranks): (&HostName, u32)| {
            let host = &self.hosts[name];
            let (slots, memory) = want.share(ranks, host);
            let free_gpus = (0..host.status.capacity.gpus).filter(|gpu| !host.used_gpus.contains(gpu));
            let gpus = free_gpus.take(want.resources.gpus as usize).collect();
            Some(Seat {
                host: name.clone(),
                keeper: host.status.keeper?,
                ranks,
                slots,
                memory,
                gpus,
                usage: Usage::default(),
            })
        };
        ranks.into_iter().map(seat).collect()
    }

    fn search<'a>(
        &'a self,
        want: &'a Want<'_>,
        free: impl Fn(&Stock) -> Amount,
    ) -> Option<Vec<(&'a HostName, u32)>> {
        if want.pooled().any(|(name, units)| self.pools.get(name).is_none_or(|pool| free(pool).slots < units))
        {
            return None;
        }
        let Resources { ranks, cpus, hosts, .. } = want.resources;
        let room =
            |name| (name, self.candidate(name, want).map_or(0, |host| want.room(&free(&host.stock), host)));
        let classes = self.classes_for(want).map(|(_, class)| class);
        if hosts.unwrap_or(1) == 1 {
            // The fullest host that takes it all, so that empty hosts stay empty for wide jobs.
            let mut snug = classes.clone().flat_map(|class| class.snug(u64::from(ranks) * u64::from(cpus)));
            match snug.find(|name| room(name).1 >= ranks) {
                Some(name) => return Some(vec![(name, ranks)]),
                None if ranks == 1 || hosts.is_some() => return None,
                None => {}
            }
        }
        let least = u64::from(cpus) * u64::from(hosts.map_or(1, |hosts| ranks / hosts));
        let rooms = enough_of(classes.flat_map(|class| class.roomy(least)).map(room), &want.resources)?;
        Some(deal(rooms, &want.resources))
    }

    /// The hosts that the job may go to, whatever their state, and how many ranks each takes when idle.
    pub(super) fn idle_rooms<'a>(
        &'a self,
        want: &'a Want<'_>,
    ) -> impl Iterator<Item = (&'a HostName, &'a Host, u32)> {
        let names = match want.needs.and_then(|needs| needs.hosts.as_ref()) {
            Some(list) => {
                let suits =
                    |name: &&HostName| self.classes_for(want).any(|(_, class)| class.hosts.contains(*name));
                Either::Left(list.names().iter().filter(suits))
            }
            None => Either::Right(self.classes_for(want).flat_map(|(_, class)| &class.hosts)),
        };
        let hosts = names.filter(|name| want.allows(name)).map(|name| (name, &self.hosts[name]));
        hosts.map(|(name, host)| (name, host, want.room(&host.stock.total, host)))
    }

    /// Whether the hosts could meet the request once they are idle.
    fn could_meet_with(&self, want: &Want<'_>, counts: impl Fn(&Host) -> bool) -> bool {
        let rooms =
            self.idle_rooms(want).filter(|(_, host, _)| counts(host)).map(|(name, _, room)| (name, room));
        want.pooled().all(|(name, units)| units <= want.pools[name])
            && enough_of(rooms, &want.resources).is_some()
    }

    /// Whether the hosts that take work, or soon will, could meet the request once they are idle.
    pub fn could_meet(&self, want: &Want<'_>) -> bool {
        self.could_meet_with(want, |host| host.status.is_worth_waiting_for())
    }

    /// The same, without the hosts that their load keeps from work.
    pub fn working_hosts_could_meet(&self, want: &Want<'_>) -> bool {
        self.could_meet_with(want, |host| host.status.keeper.is_some())
    }

    /// Why the request could never be met.
    pub fn shortfall(&self, want: &Want<'_>) -> Option<Shortfall> {
        if self.could_meet_with(want, |_| true) {
            return None;
        }
        let classes = self.traits.iter().map(|(traits, &number)| (traits, &self.classes[number]));
        if !classes.clone().any(|(traits, class)| traits.serve(want) && !class.hosts.is_empty()) {
            return Some(Shortfall::NoHosts);
        }
        let names =
            classes.filter(|(traits, _)| traits.qualify_for(want)).flat_map(|(_, class)| &class.hosts);
        let mut totals =
            names.filter(|name| want.allows(name)).map(|name| &self.hosts[name].stock.total).collect_vec();
        if totals.is_empty() {
            return Some(Shortfall::NoSuchHosts {
                queue: want.queue.into(),
                needs: want.needs.cloned().map(Box::new),
            });
        }
        for (name, wanted) in want.pooled().chain(want.on_each_host()) {
            let pool = want.pools.get(name).copied();
            let largest =
                pool.or_else(|| totals.iter().map(|total| total.consumable(name)).max()).unwrap_or(0);
            if largest < wanted {
                return Some(Shortfall::Consumable {
                    name: name.clone(),
                    wanted,
                    largest,
                    is_pooled: pool.is_some(),
                });
            }
            totals.retain(|total| pool.is_some() || total.consumable(name) >= wanted);
        }
        shortfall(totals.into_iter(), &want.resources)
    }

    /// What keeps a task from starting now, although the hosts could meet it.
    pub fn lack(&self, want: &Want<'_>, now: Timestamp) -> Option<Lack> {
        if self.place(want, now).is_some() {
            return None;
        }
        if let Some(ranks) = self.search(want, Stock::free) {
            let pools = want.pooled().filter_map(|(name, _)| self.pools.get(name));
            let stocks = ranks.iter().map(|(name, _)| &self.hosts[*name].stock).chain(pools);
            return stocks
                .filter_map(|stock| stock.hold.as_ref())
                .find(|hold| hold.job != want.job)
                .map(|hold| Lack::Reserved(hold.job));
        }
        if let Some((name, _)) = want.pooled().find(|&(name, units)| self.pools[name].free().slots < units) {
            return Some(Lack::Consumable(name.clone()));
        }
        // Pretends that only some of the resources are in use, and more of them each time.
        let consumables = || want.on_each_host().map(|(name, _)| name.clone());
        let kinds =
            [Lack::Slots, Lack::Memory, Lack::Gpus].into_iter().chain(consumables().map(Lack::Consumable));
        let fits_despite = |count: usize| {
            let free = |stock: &Stock| {
                let (free, mut left) = (stock.free(), stock.total.clone());
                left.slots = free.slots;
                left.memory = if count > 0 { free.memory } else { left.memory };
                left.gpus = if count > 1 { free.gpus } else { left.gpus };
                for name in consumables().take(count.saturating_sub(2)) {
                    left.consumables.insert(name.clone(), free.consumable(&name));
                }
                left
            };
            self.search(want, free).is_some()
        };
        (0..).zip(kinds).find(|&(count, _)| !fits_despite(count)).map(|(_, lack)| lack)
    }
}
