//! Fitting a step into its job.

use std::collections::HashMap;

use fairing_messages::HostName;
use fairing_messages::job::{Resources, Seat};
use fairing_messages::request::{Placement, Shortfall, StepWish};

use super::amount::Amount;
use super::fit::{deal, enough_of, ranks_that_fit, shortfall};

/// Gives nothing while other steps have `taken` too many slots, or hold too many GPUs.
/// With no count of ranks or hosts, a step fills its job.
pub fn place_step(
    job: &Resources,
    seats: &[Seat],
    taken: impl Fn(&HostName) -> u64,
    is_gpu_held: impl Fn(&HostName, u32) -> bool,
    StepWish { wish, hosts, not_hosts, gpu_ratio, .. }: &StepWish,
) -> Result<Option<Placement>, Shortfall> {
    let is_allowed = |seat: &&Seat| {
        hosts.iter().all(|list| list.contains(&seat.host))
            && !not_hosts.iter().any(|list| list.contains(&seat.host))
    };
    let seats: Vec<&Seat> = seats.iter().filter(is_allowed).collect();
    let cpus = wish.cpus.unwrap_or(job.cpus).max(1);
    let filling = seats.iter().map(|seat| wish.cpus.map_or(seat.ranks, |_| seat.slots / cpus)).sum::<u32>();
    let wanted = wish.or(filling.max(1), cpus);
    let whole = |seat: &&Seat| Amount {
        slots: seat.slots.into(),
        // A job that named no memory has not been given a share that a step could exceed.
        memory: if seat.memory == 0 { u64::MAX } else { seat.memory },
        gpus: seat.gpus.len() as u64,
        ..Amount::default()
    };
    if seats.is_empty() {
        return Err(Shortfall::NoHosts);
    }
    let wholes: Vec<Amount> = seats.iter().map(whole).collect();
    shortfall(wholes.iter(), &wanted).map_or(Ok(()), Err)?;

    let gpus_for = |ranks| gpu_ratio.map_or(wanted.gpus, |ratio| ratio.gpus_for(ranks));
    let room = |seat: &&Seat, taken: u64, gpus: usize| {
        let by_slots = match wish.ranks.or(wish.hosts).or(wish.cpus) {
            _ if gpus < wanted.gpus as usize => 0,
            // An exclusive job has more slots than ranks.
            None if taken + u64::from(seat.ranks * cpus) <= seat.slots.into() => seat.ranks,
            None => 0,
            Some(_) => ranks_that_fit(&whole(seat).less(&Amount::units(taken)), &wanted),
        };
        gpu_ratio.map_or(by_slots, |ratio| by_slots.min(ratio.ranks_on(gpus as u32)))
    };
    let when_alone = seats.iter().map(|seat| (&seat.host, room(seat, 0, seat.gpus.len())));
    if gpu_ratio.is_some() && enough_of(when_alone, &wanted).is_none() {
        let most_ranks = wanted.ranks.div_ceil(wanted.hosts.unwrap_or(1));
        let most_ranks = most_ranks.min(seats.iter().map(|seat| seat.slots / cpus).max().unwrap_or(0));
        let largest = seats.iter().map(|seat| seat.gpus.len() as u32).max().unwrap_or(0);
        return Err(Shortfall::Gpus { wanted: gpus_for(most_ranks), largest });
    }

    let free_gpus = |seat: &Seat| -> Vec<u32> {
        seat.gpus.iter().copied().filter(|&gpu| !is_gpu_held(&seat.host, gpu)).collect()
    };
    let rooms = seats.iter().map(|seat| (&seat.host, room(seat, taken(&seat.host), free_gpus(seat).len())));
    let ranks = enough_of(rooms, &wanted).map(|rooms| deal(rooms, &wanted));
    // In the job's order, by which launchers and frameworks tell which host has rank 0.
    Ok(ranks.map(HashMap::<_, _>::from_iter).map(|ranks| {
        let used = seats.iter().filter_map(|&seat| Some((seat, *ranks.get(&seat.host)?)));
        let gpus = |(seat, ranks)| free_gpus(seat).into_iter().take(gpus_for(ranks) as usize).collect();
        Placement {
            gpus: used.clone().filter(|_| wish.gpus.is_some() || gpu_ratio.is_some()).map(gpus).collect(),
            ranks: used.map(|(seat, ranks)| (seat.host.clone(), ranks)).collect(),
            cpus,
        }
    }))
}
