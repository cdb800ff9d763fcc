//! What the cluster has, and who is using it.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fairing_messages::job::Seat;
use fairing_messages::{AttemptId, HostName, JobId, Timestamp};
use foldhash::HashMap;

use super::amount::Amount;
use super::classes::{Class, Traits};
use super::reservation::Reservation;
use super::stock::{Stock, Tenant, Term};
use super::{Rules, Want};
use crate::host::HostStatus;

#[derive(Default)]
pub(super) struct Host {
    pub status: HostStatus,
    pub class: usize,
    pub stock: Stock,
    pub used_gpus: BTreeSet<u32>,
}

impl Host {
    fn free_slots(&self) -> Reverse<u64> {
        Reverse(self.stock.total.slots.saturating_sub(self.stock.used.slots))
    }
}

/// Names a [`Stock`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Host(HostName),
    Pool(String),
}

#[derive(Default)]
pub struct Cluster {
    pub(super) rules: Arc<Rules>,
    pub(super) hosts: HashMap<HostName, Host>,
    pub(super) classes: Vec<Class>,
    pub(super) traits: BTreeMap<Traits, usize>,
    /// The consumables that belong to no host.
    pub(super) pools: BTreeMap<String, Stock>,
    pub(super) reservations: BTreeMap<JobId, Reservation>,
    /// The classes for which a job has been found waiting in this pass.
    pub(super) contested: BTreeSet<usize>,
    pub(super) hosts_examined: Cell<u64>,
}

impl Cluster {
    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    pub fn configure(&mut self, rules: Arc<Rules>) {
        if rules == self.rules {
            return;
        }
        self.reservations.keys().copied().collect::<Vec<_>>().into_iter().for_each(|job| self.unreserve(job));
        self.pools.values_mut().for_each(|pool| pool.total = Amount::default());
        for (name, &units) in &rules.consumables {
            self.pools.entry(name.clone()).or_default().total = Amount::units(units);
        }
        self.rules = rules;
        for (name, status) in
            self.hosts.iter().map(|(name, host)| (name.clone(), host.status.clone())).collect::<Vec<_>>()
        {
            self.set_host(&name, status);
        }
    }

    pub fn set_host(&mut self, name: &HostName, status: HostStatus) {
        if let Some(hold) = self.hosts.get(name).and_then(|host| host.stock.hold.as_ref()) {
            self.replan_soon(hold.job);
        }
        self.index(name, false);
        let (capacity, rules) = (&status.capacity, self.rules.of_host(name));
        let traits = Traits {
            gpus: capacity.gpus,
            features: rules.features,
            consumables: rules.consumables.clone(),
            queues: self.rules.queues_of(name),
            only_user: capacity.only_user,
            is_simulated: capacity.is_simulated,
        };
        let host = self.hosts.entry(name.clone()).or_default();
        host.class = *self.traits.entry(traits).or_insert(self.classes.len());
        self.classes.resize_with(self.traits.len(), Class::default);
        let (slots, gpus) = (capacity.slots.into(), capacity.gpus.into());
        host.stock.total = Amount { slots, memory: capacity.memory, gpus, consumables: rules.consumables };
        host.status = status;
        self.index(name, true);
    }

    /// Enters the host in its class, or takes it out.
    fn index(&mut self, name: &HostName, is_member: bool) {
        let Some(host) = self.hosts.get(name) else { return };
        let class = &mut self.classes[host.class];
        for (&attempt, tenant) in &host.stock.tenants {
            class.note_tenant(attempt, name.clone(), tenant.term, is_member);
        }
        if !is_member {
            class.hosts.remove(name);
            class.cooling.remove(name);
            class.by_free_slots.remove(&(host.free_slots(), name.clone()));
        } else if host.stock.total.slots > 0 {
            class.hosts.insert(name.clone());
            class.cooling.extend(host.status.is_cooling.then(|| name.clone()));
            class.by_free_slots.extend(host.status.keeper.map(|_| (host.free_slots(), name.clone())));
        }
    }

    /// Gives the attempt its seats, and its part of the cluster's consumables.
    pub fn claim(&mut self, attempt: AttemptId, want: &Want<'_>, seats: &[Seat], started: Timestamp) {
        self.unreserve(want.job);
        let term = Term { started, ends: want.resources.time.map(|limit| started.after(limit)) };
        for seat in seats {
            if !self.hosts.contains_key(&seat.host) {
                self.set_host(&seat.host, HostStatus::default());
            }
            self.change_host(&seat.host, |host, class| {
                host.stock.admit(attempt, want.amount(seat.slots, seat.memory), term);
                host.used_gpus.extend(&seat.gpus);
                class.note_tenant(attempt, seat.host.clone(), term, true);
            });
            self.note_backfill(&Place::Host(seat.host.clone()), attempt, term);
        }
        for (name, units) in want.pooled() {
            self.pools.entry(name.clone()).or_default().admit(attempt, Amount::units(units), term);
            self.note_backfill(&Place::Pool(name.clone()), attempt, term);
        }
    }

    /// A suspended task's clock stands still, so its time limit no longer tells when it will end.
    pub fn forget_end(&mut self, attempt: AttemptId, want: &Want<'_>, seats: &[Seat]) {
        let hosts = seats.iter().map(|seat| Place::Host(seat.host.clone()));
        for place in hosts.chain(want.pooled().map(|(name, _)| Place::Pool(name.clone()))) {
            self.note_departure(&place, attempt);
            let Some(stock) = self.stock_mut(&place) else { continue };
            let Some(Tenant { amount, term, .. }) = stock.evict(attempt) else { continue };
            let endless = Term { ends: None, ..term };
            stock.admit(attempt, amount, endless);
            if let Some(holder) = stock.hold.as_ref().map(|hold| hold.job) {
                self.replan_soon(holder);
            }
            if let Place::Host(name) = &place {
                self.change_host(name, |_, class| {
                    class.note_tenant(attempt, name.clone(), term, false);
                    class.note_tenant(attempt, name.clone(), endless, true);
                });
            }
        }
    }

    pub fn release_seat(&mut self, attempt: AttemptId, seat: &Seat) {
        self.note_departure(&Place::Host(seat.host.clone()), attempt);
        self.change_host(&seat.host, |host, class| {
            seat.gpus.iter().for_each(|gpu| _ = host.used_gpus.remove(gpu));
            if let Some(tenant) = host.stock.evict(attempt) {
                class.note_tenant(attempt, seat.host.clone(), tenant.term, false);
            }
        });
    }

    /// Once the attempt has left all its hosts.
    pub fn release_pools<'a>(&mut self, attempt: AttemptId, names: impl Iterator<Item = &'a String>) {
        for name in names {
            self.note_departure(&Place::Pool(name.clone()), attempt);
            self.pools.get_mut(name).map(|pool| pool.evict(attempt));
        }
    }

    fn change_host(&mut self, name: &HostName, change: impl FnOnce(&mut Host, &mut Class)) {
        let Some(host) = self.hosts.get_mut(name) else { return };
        let class = &mut self.classes[host.class];
        let takes_work = class.by_free_slots.remove(&(host.free_slots(), name.clone()));
        change(host, class);
        class.by_free_slots.extend(takes_work.then(|| (host.free_slots(), name.clone())));
    }

    pub(super) fn stock_mut(&mut self, place: &Place) -> Option<&mut Stock> {
        match place {
            Place::Host(name) => self.hosts.get_mut(name).map(|host| &mut host.stock),
            Place::Pool(name) => self.pools.get_mut(name),
        }
    }

    pub fn has_free_slots(&self) -> bool {
        self.classes.iter().any(|class| class.roomy(1).next().is_some())
    }

    pub fn knows(&self, host: &HostName) -> bool {
        self.hosts.contains_key(host)
    }

    /// Whether some host runs this user's jobs alone, so that what fits for others may not for them.
    pub fn singles_out(&self, uid: u32) -> bool {
        self.traits.keys().any(|traits| traits.only_user == Some(uid))
    }

    /// A measure of the work done so far.
    pub fn hosts_examined(&self) -> u64 {
        self.hosts_examined.get()
    }
}
