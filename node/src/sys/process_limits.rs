//! The limits that the kernel puts on each process of a job.

use std::sync::LazyLock;

use fairing_messages::job::{Bounds, ProcessLimit, ProcessLimits};
use rustix::process::{Resource, Rlimit, getrlimit};

static OWN: LazyLock<ProcessLimits> = LazyLock::new(|| {
    let read = |limit| {
        let Rlimit { current, maximum } = getrlimit(resource(limit));
        (limit, Bounds { soft: current.unwrap_or(u64::MAX), hard: maximum.unwrap_or(u64::MAX) })
    };
    [ProcessLimit::Core, ProcessLimit::Cpu, ProcessLimit::FileSize, ProcessLimit::Stack].map(read).into()
});

fn resource(limit: ProcessLimit) -> Resource {
    match limit {
        ProcessLimit::Core => Resource::Core,
        ProcessLimit::Cpu => Resource::Cpu,
        ProcessLimit::FileSize => Resource::Fsize,
        ProcessLimit::Stack => Resource::Stack,
    }
}

pub fn own() -> ProcessLimits {
    OWN.clone()
}

/// What a child must set to have these limits, or the nearest allowed.
pub fn change_to(wanted: &ProcessLimits) -> Vec<(Resource, Rlimit)> {
    let finite = |bound| (bound < u64::MAX).then_some(bound);
    let change = |(&limit, wanted): (&ProcessLimit, &Bounds)| {
        let hard = wanted.hard.min(OWN[&limit].hard);
        let soft = wanted.soft.min(hard);
        (Bounds { soft, hard } != OWN[&limit])
            .then(|| (resource(limit), Rlimit { current: finite(soft), maximum: finite(hard) }))
    };
    wanted.iter().filter_map(change).collect()
}
