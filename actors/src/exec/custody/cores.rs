//! Handing out cores: the host's to its seats, and a seat's to its steps.

use std::collections::BTreeSet;

use fairing_messages::step::Plan;

/// The lowest of the host's slots that are not taken, or none if those are too few.
pub fn for_seat(host_slots: u32, taken: &BTreeSet<u32>, wanted: u32) -> Vec<u32> {
    let free: Vec<u32> = (0..host_slots).filter(|core| !taken.contains(core)).take(wanted as usize).collect();
    if free.len() == wanted as usize { free } else { Vec::new() }
}

/// Cores for each local rank, those that the seat's other steps use least coming first.
pub fn for_step<'a>(
    seat: &[u32],
    in_use: impl Iterator<Item = &'a u32> + Clone,
    plan: &Plan,
    ranks: usize,
) -> Vec<Vec<u32>> {
    let each = plan.cpus.max(1) as usize;
    if plan.manner.is_unbound || ranks.saturating_mul(each) > seat.len() {
        return vec![seat.to_vec(); if seat.is_empty() { 0 } else { ranks }];
    }
    let mut cores = seat.to_vec();
    cores.sort_by_cached_key(|core| in_use.clone().filter(|&used| used == core).count());
    cores.chunks(each).take(ranks).map(<[u32]>::to_vec).collect()
}
