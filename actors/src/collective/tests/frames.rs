//! Which frames count, and for which fence.

use fairing_messages::fence::{MAX_RESULT, Reset};

use super::*;
use crate::pool::NoBuffer;

fn reset(sequence: u32) -> PeerSignal {
    PeerSignal::Reset(Reset { first: sequence, last: sequence, error: FenceError::TooLarge })
}

#[track_caller]
fn assert_dropped(host: &mut Host, from: u32, signal: PeerSignal, payload: &'static str, reason: Dropped) {
    let state = |host: &Host| {
        let view = host.supervisor.view(host.now);
        format!("{view:?} {:?} {:?} {:?} {:?}", host.contexts, host.sent, host.answers, host.fatal)
    };
    let before = state(host);
    host.hear(from, signal, payload);
    assert_eq!(std::mem::take(&mut host.dropped), [reason]);
    assert_eq!(state(host), before);
}

#[test]
fn a_ring_drops_each_bad_frame_for_its_own_reason_and_is_none_the_worse() {
    let host = &mut Host::ring(1, 3);
    host.call("b");
    assert_dropped(host, 2, frame(0, 0, 0, &[1]), "x", Dropped::WrongSender);
    assert_dropped(host, u32::MAX, frame(0, 0, 0, &[1]), "x", Dropped::WrongSender);
    for origin in [1, 3, u32::MAX] {
        assert_dropped(host, 0, frame(0, origin, 0, &[1]), "x", Dropped::BadOrigin);
    }
    assert_dropped(host, 0, frame(0, 0, 1, &[1]), "x", Dropped::WrongHop);
    for sizes in [&[2][..], &[], &[1, 0]] {
        assert_dropped(host, 0, frame(0, 0, 0, sizes), "x", Dropped::WrongSize);
    }
    host.hear(0, frame(0, 0, 0, &[1]), "a");
    assert_dropped(host, 0, frame(0, 0, 0, &[1]), "x", Dropped::Duplicate);
    host.hear(0, frame(0, 2, 1, &[1]), "c");
    assert_eq!(host.answers, [(0, Ok("abc".into()))]);

    assert_dropped(host, 0, frame(0, 0, 0, &[1]), "x", Dropped::Stale);
    host.hear(0, reset(1), "");
    assert_dropped(host, 0, frame(1, 0, 0, &[1]), "x", Dropped::Stale);
}

#[test]
fn a_tree_makes_the_same_checks() {
    let host = &mut Host::new(1, 3, Algorithm::Tree);
    host.hear(0, PeerSignal::Ask(0), "");
    assert_dropped(host, 2, frame(0, 2, 0, &[1]), "x", Dropped::WrongSender);
    assert_dropped(host, 0, frame(0, 2, 1, &[1, 1]), "xx", Dropped::BadOrigin);
    assert_dropped(host, 0, frame(0, 0, 0, &[1, 1]), "xx", Dropped::WrongHop);
    assert_dropped(host, 0, frame(0, 0, 1, &[2]), "xx", Dropped::WrongSize);
    host.hear(0, frame(0, 0, 1, &[1, 1]), "ac");
    assert_dropped(host, 0, frame(0, 0, 1, &[1, 1]), "xx", Dropped::Duplicate);
    host.call("b");
    assert_eq!(host.answers, [(0, Ok("abc".into()))]);
    assert_dropped(host, 0, frame(0, 0, 1, &[1, 1]), "xx", Dropped::Stale);
}

#[test]
fn a_frame_two_fences_ahead_is_fatal_and_names_its_sender() {
    let mut host = Host::ring(1, 2);
    host.hear(0, frame(2, 0, 0, &[1]), "a");
    assert_eq!(host.fatal, [(0, FenceError::OutOfSequence { sender: name(0), got: 2, expected: 0 })]);
    assert!(host.contexts.is_empty());
}

#[test]
fn an_early_contribution_to_the_next_fence_is_kept_apart() {
    let mut host = Host::ring(1, 2);
    host.hear(0, frame(1, 0, 0, &[1]), "A");
    host.call("b");
    assert_eq!(host.answers, []);
    host.hear(0, frame(0, 0, 0, &[1]), "a");
    host.call("B");
    assert_eq!(host.answers, [(0, Ok("ab".into())), (1, Ok("AB".into()))]);
    assert_eq!(host.contexts.len(), 2, "both are finalizing");
    host.complete_sends();
    assert!(host.contexts.is_empty());
}

#[test]
fn a_send_that_completes_after_a_reset_does_not_count_for_the_next_fence() {
    let mut host = Host::ring(1, 2);
    host.call("b");
    let old = host.sending.remove(0);
    host.hear(0, reset(0), "");
    host.call("B");
    host.hear(0, frame(1, 0, 0, &[1]), "A");
    assert_eq!(host.answers, [(0, Err(FenceError::TooLarge)), (1, Ok("AB".into()))]);

    host.feed(old, Input::Sent);
    host.handle(Event::Context(old, crate::collective::context::Output::Finished));
    assert_eq!(host.contexts.len(), 1);
    host.complete_sends();
    assert!(host.contexts.is_empty());
}

#[test]
fn a_link_that_breaks_just_as_the_context_finishes_gets_its_frames_again() {
    let mut host = Host::ring(1, 2);
    host.call("b");
    host.complete_sends();
    // The last frame is in the context's mailbox when the supervisor hears of the link.
    host.supervisor
        .handle(Event::Peer(0, host.group.clone(), frame(0, 0, 0, &[1]), Ok("a".into())), host.now);
    host.handle(Event::LinkLost(0));
    assert_eq!(host.sent, [(0, frame(0, 1, 0, &[1])), (0, frame(0, 1, 0, &[1]))]);
    host.complete_sends();
    assert!(host.contexts.is_empty());
}

#[test]
fn a_result_that_would_be_too_large_fails_here_and_at_the_neighbours() {
    // Zeroed pages that nobody touches cost nothing.
    let large = Bytes::from(vec![0; MAX_RESULT + 1]);
    let (mut by_sum, mut alone) = (Host::ring(1, 2), Host::ring(1, 2));
    by_sum.call("b");
    by_sum.hear(0, frame(0, 0, 0, &[MAX_RESULT as u32]), large.slice(1..));
    alone.call(large);
    for host in [by_sum, alone] {
        assert_eq!(host.answers, [(0, Err(FenceError::TooLarge))]);
        assert_eq!(host.sent.last(), Some(&(0, reset(0))));
        assert!(host.contexts.is_empty());
    }
}

#[test]
fn a_frame_without_a_buffer_fails_its_fence_and_no_other() {
    let mut host = Host::ring(1, 2);
    host.call("b");
    host.handle(Event::Peer(0, host.group.clone(), frame(0, 0, 0, &[1]), Err(NoBuffer)));
    let error = FenceError::NoBuffer { host: name(1) };
    assert_eq!(
        host.sent.last(),
        Some(&(0, PeerSignal::Reset(Reset { first: 0, last: 0, error: error.clone() })))
    );
    host.call("B");
    host.hear(0, frame(1, 0, 0, &[1]), "A");
    assert_eq!(host.answers, [(0, Err(error)), (1, Ok("AB".into()))]);
}

#[test]
fn two_subsets_that_share_their_first_member_are_different_collectives() {
    let mut host = Host::ring(0, 3);
    let with = |other| Group { protocol: Protocol::Native, ranks: [0, other].into_iter().collect() };
    for (other, data) in [(1, "a"), (2, "A")] {
        host.group = with(other);
        host.call(data);
    }
    assert_dropped(&mut host, 1, frame(0, 1, 0, &[1]), "b", Dropped::WrongSender);
    for (other, data) in [(2, "C"), (1, "b")] {
        host.group = with(other);
        host.hear(other, frame(0, 1, 0, &[1]), data);
    }
    assert_eq!(host.answers, [(0, Ok("AC".into())), (0, Ok("ab".into()))]);
}

#[test]
fn a_reset_ends_an_mpi_step_only_if_it_fails_a_fence() {
    let mut host = Host::ring(1, 2);
    host.group.protocol = Protocol::Pmi;
    host.call("b");
    host.hear(0, frame(0, 0, 0, &[1]), "a");
    host.hear(0, reset(0), "");
    assert_eq!((&host.answers[..], &host.fatal[..]), (&[(0, Ok("ab".into()))][..], &[][..]));
    host.hear(0, reset(1), "");
    assert_eq!(host.fatal, [(1, FenceError::TooLarge)]);
}
