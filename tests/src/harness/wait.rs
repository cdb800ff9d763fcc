//! Tests wait for conditions, never for a length of time.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// For any one wait. Only a hang should reach it, however busy the machine is.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Nothing, if the deadline came first.
pub(super) fn poll<T>(within: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match look() {
            None if began.elapsed() < within => {}
            found => return found,
        }
        std::thread::sleep((began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn wait_for<T>(what: impl Display, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(DEADLINE, look) else { panic!("waited {DEADLINE:?} in vain for {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: impl Display, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
