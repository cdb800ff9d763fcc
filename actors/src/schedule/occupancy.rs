//! How much of the cluster is in use.

use super::Cluster;
use super::amount::Amount;

#[derive(Debug, Default)]
pub struct Occupancy {
    pub slots: Portions,
    pub memory: Portions,
    pub gpus: Portions,
}

#[derive(Debug, Default)]
pub struct Portions {
    pub used: u64,
    pub free: u64,
    /// Unused, but on a host that takes no work.
    pub unavailable: u64,
}

impl Cluster {
    pub fn occupancy(&self) -> Occupancy {
        let portions = |of: fn(&Amount) -> u64| {
            let mut sum = Portions::default();
            for host in self.hosts.values().filter(|host| host.stock.total.slots > 0) {
                let (used, total) = (of(&host.stock.used), of(&host.stock.total));
                let rest = if host.status.keeper.is_some() { &mut sum.free } else { &mut sum.unavailable };
                *rest = rest.saturating_add(total.saturating_sub(used));
                sum.used = sum.used.saturating_add(used);
            }
            sum
        };
        Occupancy {
            slots: portions(|amount| amount.slots),
            memory: portions(|amount| amount.memory),
            gpus: portions(|amount| amount.gpus),
        }
    }
}
