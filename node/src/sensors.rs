//! What the kernel says of this host.

use fairing_messages::host::Load;
use rustix::system::sysinfo;

/// The processors that this process may use, so that an agent inside a container or a job keeps within it.
pub fn processors() -> u32 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
}

pub fn memory() -> u64 {
    let system = sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

pub fn load() -> Load {
    const FIXED_POINT: f64 = 65_536.0;
    let averages = sysinfo().loads.map(|load| load as f64 / FIXED_POINT);
    ["load_1", "load_5", "load_15"].map(String::from).into_iter().zip(averages).collect()
}
