//! Placements that take little of a limit, for jobs that take more the more or the larger their hosts.
//!
//! The least of all would be a knapsack problem. Admission and placement try the same few, so a job that
//! has been accepted starts on an idle cluster.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fairing_messages::job::Seat;
use fairing_messages::{HostName, Timestamp};
use itertools::Itertools;

use super::Want;
use super::cluster::Cluster;
use super::fit::{deal, enough_of};
use super::quotas::Footprint;

/// So many ranks on each of these hosts.
type Ranks<'a> = Vec<(&'a HostName, u32)>;

impl Cluster {
    /// What the job would take on an idle cluster, in each of the ways that it could be placed thriftily.
    pub fn footprints(&self, want: &Want<'_>) -> Vec<Footprint> {
        let wanted = &want.resources;
        let may_spread = wanted.hosts.is_none() && wanted.ranks > 1;
        let depends_on_hosts = wanted.is_exclusive || may_spread && (wanted.memory > 0 || wanted.gpus > 0);
        if !depends_on_hosts {
            return vec![Footprint::of(wanted)];
        }
        let footprint = |ranks: Ranks<'_>| Footprint {
            hosts: ranks.len() as u64,
            slots: ranks.iter().map(|&(name, ranks)| u64::from(want.share(ranks, &self.hosts[name]).0)).sum(),
        };
        let rooms = self.idle_rooms(want).map(|(name, _, room)| (name, room));
        self.thrifty(want, rooms.collect()).map(footprint).collect()
    }

    /// The same ways, on what is free now. It looks at every host, so it is for a task that has been
    /// given [a place](Self::place) and is over a limit there.
    pub fn place_thriftily(&self, want: &Want<'_>, now: Timestamp) -> Vec<Vec<Seat>> {
        let free = self.usable_by(want, now);
        let room =
            |name| Some((name, self.candidate(name, want).map(|host| want.room(&free(&host.stock), host))?));
        let names = self.classes_for(want).flat_map(|(_, class)| class.roomy(want.resources.cpus.into()));
        self.thrifty(want, names.filter_map(room).collect())
            .filter_map(|ranks| self.seats(want, ranks))
            .collect()
    }

    /// On the fewest hosts, and on those that have the fewest slots for each rank that they take.
    fn thrifty<'a>(&self, want: &Want<'_>, rooms: Ranks<'a>) -> impl Iterator<Item = Ranks<'a>> {
        let wanted = want.resources;
        let most = wanted.ranks.div_ceil(wanted.hosts.unwrap_or(1));
        let sized =
            |(name, room): (&'a HostName, u32)| (name, room.min(most), self.hosts[name].stock.total.slots);
        let hosts = rooms.into_iter().filter(|&(_, room)| room > 0).map(sized).sorted().collect_vec();
        let fewest = hosts.iter().copied().sorted_by_key(|&(_, room, slots)| (Reverse(room), slots));
        let smallest = hosts.iter().copied().sorted_by(|&(_, room, slots), &(_, other_room, other_slots)| {
            (slots * u64::from(other_room), slots).cmp(&(other_slots * u64::from(room), other_slots))
        });
        [fewest, smallest].into_iter().filter_map(move |order| {
            let mut dealt = deal(enough_of(order.map(|(name, room, _)| (name, room)), &wanted)?, &wanted);
            // The last ranks may fit on a smaller host.
            let (_, rest) = dealt.pop()?;
            let taken = BTreeSet::from_iter(dealt.iter().map(|&(name, _)| name));
            let spare = hosts.iter().filter(|&&(name, room, _)| room >= rest && !taken.contains(name));
            dealt.push((spare.min_by_key(|&&(.., slots)| slots)?.0, rest));
            Some(dealt)
        })
    }
}
