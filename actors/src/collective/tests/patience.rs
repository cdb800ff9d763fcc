//! How long a fence may wait.

use fairing_messages::fence::{Attendance, Holdup, Patience, Reset};

use super::*;

const PATIENCE: Duration = Duration::from_secs(300);
const SECOND: Duration = Duration::from_secs(1);

/// The first of two hosts, whose rank has connected to libpmix and entered its first fence.
fn starting_up() -> Host {
    let mut host = Host::ring(0, 2);
    host.group.protocol = Protocol::Pmix;
    host.lobby.connected_to_pmix(0, host.now);
    host.call("a");
    host.sent.clear();
    host
}

fn rank_1_is_missing(quiet_for: Option<Duration>) -> PeerSignal {
    PeerSignal::Tell(0, Attendance { missing: (1..2).into(), quiet_for, unreachable: Vec::new() })
}

fn timed_out_on(rank: u32) -> FenceError {
    let holdup = Holdup { ranks: (rank..rank + 1).into(), hosts: vec![name(rank)], unreachable: Vec::new() };
    FenceError::TimedOut { after: PATIENCE, holdup }
}

#[test]
fn a_start_up_without_progress_ends_the_step_and_names_the_missing_rank() {
    let mut host = starting_up();
    host.pass(PATIENCE - SECOND);
    assert_eq!(host.sent, []);
    host.pass(SECOND);
    assert_eq!(host.sent, [(1, PeerSignal::Ask(0))]);
    host.hear(1, rank_1_is_missing(None), "");
    assert_eq!((host.answers, host.fatal), (vec![(0, Err(timed_out_on(1)))], vec![(0, timed_out_on(1))]));
}

#[test]
fn progress_on_another_host_starts_the_clock_again() {
    let mut host = starting_up();
    host.pass(PATIENCE);
    host.hear(1, rank_1_is_missing(Some(10 * SECOND)), "");
    assert_eq!(host.fatal, []);
    assert_eq!(host.supervisor.deadline(), Some(host.now + PATIENCE - 10 * SECOND));

    host.pass(PATIENCE - 10 * SECOND);
    host.hear(1, rank_1_is_missing(Some(PATIENCE)), "");
    assert_eq!(host.fatal, [(0, timed_out_on(1))]);
}

#[test]
fn start_up_is_timed_from_the_first_connection_though_libpmix_has_not_called() {
    let mut host = Host::ring(0, 2);
    host.group.protocol = Protocol::Pmix;
    host.lobby.connected_to_pmix(0, host.now);
    host.settle();
    host.pass(PATIENCE);
    host.hear(1, PeerSignal::Tell(0, Attendance::default()), "");
    assert_eq!(host.fatal, [(0, timed_out_on(0))]);
}

#[test]
fn ranks_that_get_on_without_a_first_fence_are_left_alone() {
    let mut host = Host::ring(0, 2);
    host.lobby.connected_to_pmix(0, host.now);
    host.settle();
    assert_eq!(host.supervisor.deadline(), Some(host.now + PATIENCE));
    host.lobby.end_start_up();
    host.settle();
    assert_eq!(host.supervisor.deadline(), None);
}

#[test]
fn later_fences_have_no_deadline() {
    let mut host = starting_up();
    host.hear(1, frame(0, 1, 0, &[1]), "b");
    host.complete_sends();
    host.call("A");
    assert_eq!((host.contexts.len(), host.supervisor.deadline()), (1, None));
}

#[test]
fn a_context_whose_sends_stall_is_ended_and_its_callers_keep_their_success() {
    let mut host = Host::ring(1, 2);
    host.call("b");
    host.hear(0, frame(0, 0, 0, &[1]), "a");
    host.pass(PATIENCE - SECOND);
    assert_eq!((host.contexts.len(), host.supervisor.deadline()), (1, Some(host.now + SECOND)));
    host.pass(SECOND);
    assert_eq!((host.contexts.len(), host.supervisor.deadline()), (0, None));
    assert_eq!(host.answers, [(0, Ok("ab".into()))]);
}

#[test]
fn a_first_peer_that_is_behind_judges_an_appeal_and_forgets_no_reset() {
    for ahead in [2, 5] {
        let mut host = Host::ring(0, 2);
        let earlier = PeerSignal::Reset(Reset { first: 0, last: 0, error: FenceError::TooLarge });
        host.hear(1, earlier.clone(), "");
        host.hear(1, PeerSignal::Overdue(ahead, Patience::Within(PATIENCE)), "");
        host.hear(1, PeerSignal::Tell(ahead, Attendance::default()), "");
        let verdict = Reset { first: ahead, last: ahead, error: timed_out_on(0) };
        assert_eq!(host.sent.pop(), Some((1, PeerSignal::Reset(verdict))));

        host.handle(Event::LinkLost(1));
        assert_eq!(host.sent.pop(), Some((1, earlier)));
    }
}
