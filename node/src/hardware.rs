//! What this host has.

use fairing_messages::Uptime;
use fairing_messages::host::{Capacity, Hardware};
use rustix::time::{ClockId, clock_gettime};

/// The processors that this process may use, so that an agent inside a container or a job keeps within it.
pub fn processors() -> u32 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
}

/// Without its domain.
pub fn machine_name() -> String {
    without_domain(&rustix::system::uname().nodename().to_string_lossy()).into()
}

pub fn is_same_host(one: &str, other: &str) -> bool {
    without_domain(one).eq_ignore_ascii_case(without_domain(other))
}

fn without_domain(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

pub fn uptime() -> Uptime {
    Uptime(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default())
}

/// What an administrator has fixed. The rest follows the machine.
pub struct Declared {
    pub slots: Option<u32>,
    pub memory: Option<u64>,
    pub gpus: u32,
    pub only_user: Option<u32>,
}

impl Declared {
    pub fn hardware(&self) -> Hardware {
        let (processors, system) = (processors(), rustix::system::sysinfo());
        let capacity = Capacity {
            slots: self.slots.unwrap_or(processors),
            memory: self.memory.unwrap_or(system.totalram * u64::from(system.mem_unit)),
            gpus: self.gpus,
            only_user: self.only_user,
            is_simulated: false,
        };
        Hardware { processors, capacity }
    }
}
