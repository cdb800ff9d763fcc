//! What each host has free.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use fairing_messages::host::Capacity;
use fairing_messages::job::{Resources, Seat, Usage};
use fairing_messages::request::Shortfall;
use fairing_messages::{HostName, JobId, KeeperId};

use super::fit::{ranks_that_fit, shortfall, spread};
use crate::host::HostStatus;

#[derive(Default)]
struct Host {
    capacity: Capacity,
    /// Present while the host takes work.
    keeper: Option<KeeperId>,
    barred: BTreeSet<JobId>,
    used_slots: u32,
    used_memory: u64,
    used_gpus: BTreeSet<u32>,
}

impl Host {
    /// A host may come back smaller than the jobs that it is running.
    fn free(&self) -> Capacity {
        Capacity {
            slots: self.capacity.slots.saturating_sub(self.used_slots),
            memory: self.capacity.memory.saturating_sub(self.used_memory),
            gpus: self.capacity.gpus - self.used_gpus.range(..self.capacity.gpus).count() as u32,
            ..self.capacity
        }
    }
}

#[derive(Default)]
pub struct Cluster {
    hosts: HashMap<HostName, Host>,
    /// The hosts that take work, the emptiest first.
    by_free_slots: BTreeSet<(Reverse<u32>, HostName)>,
    /// How many hosts there are of each kind, and how many of them take work.
    kinds: HashMap<Capacity, (u32, u32)>,
}

impl Cluster {
    pub fn set_host(&mut self, name: &HostName, HostStatus { capacity, keeper, barred, .. }: HostStatus) {
        if let Some(old) = self.hosts.get(name)
            && let Some((all, up)) = self.kinds.get_mut(&old.capacity)
        {
            (*all, *up) = (*all - 1, *up - u32::from(old.keeper.is_some()));
        }
        if capacity.slots > 0 {
            let (all, up) = self.kinds.entry(capacity.clone()).or_default();
            (*all, *up) = (*all + 1, *up + u32::from(keeper.is_some()));
        }
        self.update(name, |host| (host.capacity, host.keeper, host.barred) = (capacity, keeper, barred));
    }

    /// Why the request could never be met.
    pub fn shortfall(&self, wanted: &Resources, uid: u32) -> Option<Shortfall> {
        shortfall(self.kinds.iter().map(|(kind, &(all, _))| (kind, all)), wanted, uid)
    }

    /// Whether the hosts that are up could meet the request once they are idle.
    pub fn could_meet(&self, wanted: &Resources, uid: u32) -> bool {
        shortfall(self.kinds.iter().map(|(kind, &(_, up))| (kind, up)), wanted, uid).is_none()
    }

    /// Finds room for the request now.
    pub fn place(&self, job: JobId, wanted: &Resources, uid: u32) -> Option<Vec<Seat>> {
        let room = |name: &HostName| match &self.hosts[name] {
            host if host.barred.contains(&job) => 0,
            host => ranks_that_fit(&host.free(), wanted, uid),
        };
        let fit = |(_, name): &'_ (Reverse<u32>, HostName)| (name.clone(), room(name));
        let mut seats =
            self.snuggest(wanted, room).map_or_else(Vec::new, |name| vec![(name.clone(), wanted.ranks)]);
        if seats.is_empty() {
            let roomy = self.by_free_slots.iter().take_while(|(Reverse(free), _)| *free >= wanted.cpus);
            let mut left = wanted.ranks;
            let mut shares = wanted.hosts.map(|hosts| spread(wanted.ranks, hosts).peekable());
            for (name, room) in roomy.map(fit) {
                let ranks = match &mut shares {
                    Some(shares) => shares.next_if(|&share| share <= room).unwrap_or(0),
                    None => room.min(left),
                };
                seats.extend((ranks > 0).then_some((name, ranks)));
                left -= ranks;
                if left == 0 {
                    break;
                }
            }
            if left > 0 {
                return None;
            }
        }
        seats.sort_by(|(a, a_ranks), (b, b_ranks)| {
            (b_ranks, a.natural_order()).cmp(&(a_ranks, b.natural_order()))
        });
        seats.into_iter().map(|(name, ranks)| self.seat(name, ranks, wanted)).collect()
    }

    /// The fullest host that takes the whole request, so that empty hosts stay empty for wide jobs.
    fn snuggest(&self, wanted: &Resources, room: impl Fn(&HostName) -> u32) -> Option<&HostName> {
        let slots = wanted.ranks.checked_mul(wanted.cpus).filter(|_| wanted.hosts.unwrap_or(1) == 1)?;
        let fits = |name: &&HostName| room(name) >= wanted.ranks;
        let mut below = (Reverse(slots - 1), HostName::least());
        // Level by level, so that among equally full hosts the first name wins.
        while let Some((level, _)) = self.by_free_slots.range(..&below).next_back() {
            let start = (*level, HostName::least());
            if let Some(name) = self.by_free_slots.range(&start..&below).map(|(_, name)| name).find(fits) {
                return Some(name);
            }
            below = start;
        }
        None
    }

    fn seat(&self, name: HostName, ranks: u32, wanted: &Resources) -> Option<Seat> {
        let host = &self.hosts[&name];
        let gpus =
            (0..host.capacity.gpus).filter(|gpu| !host.used_gpus.contains(gpu)).take(wanted.gpus as usize);
        Some(Seat { keeper: host.keeper?, ranks, gpus: gpus.collect(), host: name, usage: Usage::default() })
    }

    pub fn claim(&mut self, seat: &Seat, wanted: &Resources) {
        self.update(&seat.host, |host| {
            host.used_slots += seat.ranks * wanted.cpus;
            host.used_memory += wanted.memory;
            host.used_gpus.extend(&seat.gpus);
        });
    }

    pub fn release(&mut self, seat: &Seat, wanted: &Resources) {
        self.update(&seat.host, |host| {
            host.used_slots -= seat.ranks * wanted.cpus;
            host.used_memory -= wanted.memory;
            host.used_gpus.retain(|gpu| !seat.gpus.contains(gpu));
        });
    }

    fn update(&mut self, name: &HostName, change: impl FnOnce(&mut Host)) {
        let host = self.hosts.entry(name.clone()).or_default();
        self.by_free_slots.remove(&(Reverse(host.free().slots), name.clone()));
        change(host);
        if host.keeper.is_some() {
            self.by_free_slots.insert((Reverse(host.free().slots), name.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn cluster(slots: &[u32]) -> Cluster {
        let mut cluster = Cluster::default();
        for (number, &slots) in (1..).zip(slots) {
            let capacity = Capacity { slots, memory: 8, gpus: 2, ..Capacity::default() };
            cluster.set_host(
                &format!("n{number}").parse().unwrap(),
                HostStatus { capacity, keeper: Some(KeeperId(0, 0)), ..HostStatus::default() },
            );
        }
        cluster
    }

    fn placed(cluster: &Cluster, ranks: u32, hosts: Option<u32>) -> String {
        let seats = cluster.place(JobId(1), &Resources { ranks, hosts, ..Resources::default() }, 0).unwrap();
        seats.iter().map(|seat| format!("{}:{} ", seat.host, seat.ranks)).collect()
    }

    #[test]
    fn ranks_are_packed_or_spread_as_asked() {
        let cluster = cluster(&[4, 2, 2, 4]);
        assert_eq!(placed(&cluster, 1, None), "n2:1 ");
        assert_eq!(placed(&cluster, 3, None), "n1:3 ");
        assert_eq!(placed(&cluster, 9, None), "n1:4 n4:4 n2:1 ");
        assert_eq!(placed(&cluster, 7, Some(3)), "n1:3 n2:2 n4:2 ");
    }

    fn requests() -> impl Strategy<Value = Resources> {
        (1u32..12, prop::option::of(1u32..5), 1u32..4, 0u64..10, 0u32..3).prop_map(
            |(ranks, hosts, cpus, memory, gpus)| Resources {
                ranks,
                hosts: hosts.map(|hosts| hosts.min(ranks)),
                cpus,
                memory,
                gpus,
                ..Resources::default()
            },
        )
    }

    proptest! {
        #[test]
        fn an_idle_cluster_takes_exactly_what_is_not_refused(slots in prop::collection::vec(0u32..8, 0..6), wanted in requests()) {
            let cluster = cluster(&slots);
            prop_assert_eq!(cluster.place(JobId(1), &wanted, 0).is_some(), cluster.shortfall(&wanted, 0).is_none());
        }

        #[test]
        fn nothing_is_overbooked(slots in prop::collection::vec(0u32..8, 0..6), all in prop::collection::vec(requests(), 0..20)) {
            let mut cluster = cluster(&slots);
            let mut gpus = BTreeSet::new();
            for wanted in all {
                let Some(seats) = cluster.place(JobId(1), &wanted, 0) else { continue };
                prop_assert_eq!(seats.iter().map(|seat| seat.ranks).sum::<u32>(), wanted.ranks);
                for seat in seats {
                    prop_assert_eq!(seat.gpus.len() as u32, wanted.gpus);
                    prop_assert!(seat.gpus.iter().all(|&gpu| gpus.insert((seat.host.clone(), gpu))));
                    cluster.claim(&seat, &wanted);
                }
            }
            prop_assert!(cluster.hosts.values().all(|host| host.used_slots <= host.capacity.slots && host.used_memory <= 8));
        }
    }
}
