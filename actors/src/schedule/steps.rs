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
    StepWish { wish, hosts, not_hosts, .. }: &StepWish,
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

    let gpus_on = |seat: &Seat| -> Vec<u32> {
        let free = seat.gpus.iter().copied().filter(|&gpu| !is_gpu_held(&seat.host, gpu));
        free.take(wanted.gpus as usize).collect()
    };
    let room = |(seat, whole): (&&Seat, Amount)| match wish.ranks.or(wish.hosts).or(wish.cpus) {
        _ if gpus_on(seat).len() < wanted.gpus as usize => 0,
        // An exclusive job has more slots than ranks.
        None if taken(&seat.host) + u64::from(seat.ranks * cpus) <= whole.slots => seat.ranks,
        None => 0,
        Some(_) => ranks_that_fit(&whole.less(&Amount::units(taken(&seat.host))), &wanted),
    };
    let rooms = seats.iter().map(|seat| &seat.host).zip(seats.iter().zip(wholes).map(room));
    let ranks = enough_of(rooms, &wanted).map(|rooms| deal(rooms, &wanted));
    // In the job's order, by which launchers and frameworks tell which host has rank 0.
    Ok(ranks.map(HashMap::<_, _>::from_iter).map(|ranks| {
        let used = seats.iter().filter_map(|seat| Some((seat, *ranks.get(&seat.host)?)));
        Placement {
            gpus: used.clone().filter(|_| wish.gpus.is_some()).map(|(seat, _)| gpus_on(seat)).collect(),
            ranks: used.map(|(seat, ranks)| (seat.host.clone(), ranks)).collect(),
            cpus,
        }
    }))
}
