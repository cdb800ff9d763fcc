//! The arithmetic of fitting ranks onto hosts.

use std::cmp::Reverse;

use fairing_messages::HostName;
use fairing_messages::job::Resources;
use fairing_messages::request::Shortfall;

use super::amount::Amount;

/// How many ranks fit in `room`, consumables aside.
pub(super) fn ranks_that_fit(room: &Amount, wanted: &Resources) -> u32 {
    let Some(memory) = room.memory.checked_sub(wanted.memory).filter(|_| room.gpus >= wanted.gpus.into())
    else {
        return 0;
    };
    let slots = room.slots.min(memory.checked_div(wanted.memory_per_slot).unwrap_or(u64::MAX));
    (slots / u64::from(wanted.cpus)) as u32
}

/// Tells when the hosts counted so far have room for the whole request.
pub(super) struct Tally {
    wanted: Resources,
    ranks: u64,
    /// The hosts with room for an even share of the ranks, and for one more than that.
    even: u32,
    odd: u32,
}

impl Tally {
    pub fn new(wanted: &Resources) -> Self {
        Self { wanted: *wanted, ranks: 0, even: 0, odd: 0 }
    }

    /// One host's room has grown.
    pub fn count(&mut self, before: u32, after: u32) {
        let share = self.wanted.ranks / self.wanted.hosts.unwrap_or(1);
        self.ranks += u64::from(after - before);
        self.even += u32::from(before < share && share <= after);
        self.odd += u32::from(before <= share && share < after);
    }

    pub fn is_enough(&self) -> bool {
        self.shortfall().is_none()
    }

    fn shortfall(&self) -> Option<Shortfall> {
        let Resources { ranks, cpus, .. } = self.wanted;
        let Some(hosts) = self.wanted.hosts else {
            return (self.ranks < ranks.into()).then_some(Shortfall::Slots {
                ranks,
                cpus,
                room_for: self.ranks,
            });
        };
        let kinds = [(hosts, ranks / hosts, self.even), (ranks % hosts, ranks / hosts + 1, self.odd)];
        let (wanted, each, suitable) = kinds.into_iter().find(|&(wanted, _, suitable)| suitable < wanted)?;
        Some(Shortfall::Hosts { wanted, slots_each: u64::from(each) * u64::from(cpus), suitable })
    }
}

/// Looks at no more of the hosts than it takes to have room for the request.
pub(super) fn enough_of<'a>(
    rooms: impl Iterator<Item = (&'a HostName, u32)>,
    wanted: &Resources,
) -> Option<Vec<(&'a HostName, u32)>> {
    let (mut tally, mut found) = (Tally::new(wanted), Vec::new());
    for (name, room) in rooms.filter(|&(_, room)| room > 0) {
        tally.count(0, room);
        found.push((name, room));
        if tally.is_enough() {
            return Some(found);
        }
    }
    None
}

/// Deals the ranks out to hosts that have enough room, the roomiest first. The odd ranks go to the first.
pub(super) fn deal<'a>(mut rooms: Vec<(&'a HostName, u32)>, wanted: &Resources) -> Vec<(&'a HostName, u32)> {
    rooms.sort_by_key(|&(name, room)| (Reverse(room), name.natural_order()));
    let mut left = wanted.ranks;
    for (position, (_, room)) in (0..).zip(&mut rooms) {
        let share = |hosts| wanted.ranks / hosts + u32::from(position < wanted.ranks % hosts);
        *room = wanted.hosts.map_or(*room, share).min(left);
        left -= *room;
    }
    rooms.retain(|&(_, ranks)| ranks > 0);
    rooms.sort_by_key(|&(name, ranks)| (Reverse(ranks), name.natural_order()));
    rooms
}

/// Why these hosts could not take the request even when idle.
pub(super) fn shortfall<'a>(
    hosts: impl Iterator<Item = &'a Amount> + Clone,
    wanted: &Resources,
) -> Option<Shortfall> {
    let largest = |of: fn(&Amount) -> u64| hosts.clone().map(of).max().unwrap_or(0);
    let (slots, memory, gpus) =
        (largest(|host| host.slots), largest(|host| host.memory), largest(|host| host.gpus));
    let slots_on_one =
        u64::from(wanted.cpus) * u64::from(wanted.hosts.map_or(1, |hosts| wanted.ranks.div_ceil(hosts)));
    if slots < wanted.cpus.into() {
        Some(Shortfall::Cpus { wanted: wanted.cpus, largest: slots as u32 })
    } else if memory < wanted.memory {
        Some(Shortfall::Memory { wanted: wanted.memory, largest: memory })
    } else if memory < wanted.memory_for(slots_on_one) {
        Some(Shortfall::MemoryPerSlot { slots: slots_on_one, each: wanted.memory_per_slot, largest: memory })
    } else if gpus < wanted.gpus.into() {
        Some(Shortfall::Gpus { wanted: wanted.gpus, largest: gpus as u32 })
    } else {
        let mut tally = Tally::new(wanted);
        hosts.for_each(|host| tally.count(0, ranks_that_fit(host, wanted)));
        tally.shortfall()
    }
}
