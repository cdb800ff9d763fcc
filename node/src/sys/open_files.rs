//! The limit on open files. An agent needs a high one, and a job expects its submitter's.

use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn raise() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Programs that close every possible descriptor crawl under a limit of a billion.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.map(|most| most.min(1 << 17)), maximum });
}

pub fn soft_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// What a child must set to have this soft limit, or the nearest allowed. Nothing, if it inherits that.
pub fn change_to(soft: Option<u64>) -> Option<libc::rlimit> {
    static OWN: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));
    let hard = OWN.maximum.unwrap_or(libc::RLIM_INFINITY);
    let soft = soft?.min(hard);
    (Some(soft) != OWN.current).then_some(libc::rlimit { rlim_cur: soft, rlim_max: hard })
}
