//! The arithmetic of fitting ranks onto hosts.

use fairing_messages::HostName;
use fairing_messages::host::Capacity;
use fairing_messages::job::Resources;
use fairing_messages::request::{Allocation, Shortfall};

/// The ranks of each of `hosts` hosts, with the odd ones on the first.
pub(super) fn spread(ranks: u32, hosts: u32) -> impl Iterator<Item = u32> {
    (0..hosts).map(move |host| ranks / hosts + u32::from(host < ranks % hosts))
}

/// How many ranks fit in `room`.
pub(super) fn ranks_that_fit(room: &Capacity, wanted: &Resources, uid: u32) -> u32 {
    let suitable = room.memory >= wanted.memory && room.gpus >= wanted.gpus && serves(room, wanted, uid);
    if suitable { room.slots / wanted.cpus } else { 0 }
}

fn serves(host: &Capacity, wanted: &Resources, uid: u32) -> bool {
    host.slots > 0
        && host.is_simulated == wanted.is_simulated
        && host.only_user.is_none_or(|only| only == uid)
}

/// Why these kinds of host, in these numbers, could not take the request even when idle.
pub(super) fn shortfall<'a>(
    hosts: impl Iterator<Item = (&'a Capacity, u32)> + Clone,
    wanted: &Resources,
    uid: u32,
) -> Option<Shortfall> {
    let hosts = hosts.filter(|&(host, count)| count > 0 && serves(host, wanted, uid));
    let largest = |of: fn(&Capacity) -> u64| hosts.clone().map(|(host, _)| of(host)).max().unwrap_or(0);
    let (slots, memory, gpus) = (
        largest(|host| host.slots.into()) as u32,
        largest(|host| host.memory),
        largest(|host| host.gpus.into()) as u32,
    );
    if slots == 0 {
        return Some(Shortfall::NoHosts);
    } else if slots < wanted.cpus {
        return Some(Shortfall::Cpus { wanted: wanted.cpus, largest: slots });
    } else if memory < wanted.memory {
        return Some(Shortfall::Memory { wanted: wanted.memory, largest: memory });
    } else if gpus < wanted.gpus {
        return Some(Shortfall::Gpus { wanted: wanted.gpus, largest: gpus });
    }
    let fits = hosts.map(|(host, count)| (ranks_that_fit(host, wanted, uid), count));
    let Some(host_count) = wanted.hosts else {
        let room_for = fits.map(|(ranks, count)| u64::from(ranks) * u64::from(count)).sum();
        return (room_for < wanted.ranks.into()).then_some(Shortfall::Slots {
            ranks: wanted.ranks,
            cpus: wanted.cpus,
            room_for,
        });
    };
    let (each, odd) = (wanted.ranks / host_count, wanted.ranks % host_count);
    [(host_count, each), (odd, each.saturating_add(1))].into_iter().find_map(|(needed, ranks)| {
        let suitable = fits.clone().filter(|&(fit, _)| fit >= ranks).map(|(_, count)| count).sum();
        let slots_each = u64::from(ranks) * u64::from(wanted.cpus);
        (suitable < needed).then_some(Shortfall::Hosts { wanted: needed, slots_each, suitable })
    })
}

/// What a user asked for, before the defaults of a job or of a step fill the gaps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wish {
    pub ranks: Option<u32>,
    pub hosts: Option<u32>,
    pub cpus: Option<u32>,
    pub memory: u64,
    pub gpus: u32,
    pub time: Option<std::time::Duration>,
}

impl Wish {
    pub fn for_job(self) -> Resources {
        self.or(1, 1)
    }

    fn or(self, ranks: u32, cpus: u32) -> Resources {
        let Self { hosts, memory, gpus, time, .. } = self;
        Resources {
            ranks: self.ranks.or(hosts).unwrap_or(ranks),
            hosts,
            cpus: self.cpus.unwrap_or(cpus),
            memory,
            gpus,
            time,
            is_simulated: false,
        }
    }
}

/// Places a step within its job. With no count of ranks or hosts, it fills the job.
pub fn place_step(job: &Allocation, wish: Wish) -> Result<Vec<(HostName, u32)>, Shortfall> {
    let cpus = wish.cpus.unwrap_or(job.resources.cpus).max(1);
    // A job that named no memory has not been given a share that a step could exceed.
    let memory = if job.resources.memory == 0 { u64::MAX } else { job.resources.memory };
    let mut rooms: Vec<(&HostName, Capacity)> = (job.hosts.iter())
        .map(|(name, ranks)| {
            (
                name,
                Capacity {
                    slots: ranks * job.resources.cpus,
                    memory,
                    gpus: job.resources.gpus,
                    ..Capacity::default()
                },
            )
        })
        .collect();
    let all: u32 = rooms.iter().map(|(_, room)| room.slots / cpus).sum();
    let wanted @ Resources { ranks, hosts, .. } = wish.or(all.max(1), cpus);
    if let Some(shortfall) = shortfall(rooms.iter().map(|(_, room)| (room, 1)), &wanted, 0) {
        return Err(shortfall);
    }
    let counts: Vec<u32> = match hosts {
        Some(hosts) => {
            rooms.sort_by_key(|(_, room)| std::cmp::Reverse(room.slots));
            spread(ranks, hosts).collect()
        }
        None => {
            let mut left = ranks;
            let take = |(_, room): &(_, Capacity)| {
                let here = left.min(room.slots / cpus);
                left -= here;
                here
            };
            rooms.iter().map(take).collect()
        }
    };
    Ok(rooms.into_iter().map(|(name, _)| name.clone()).zip(counts).filter(|&(_, ranks)| ranks > 0).collect())
}
