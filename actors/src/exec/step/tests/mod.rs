//! The two ends of a step, against each other.

mod rig;

use std::time::Duration;

use bytes::Bytes;
use fairing_messages::job::{Cause, Exit, Outcome};
use fairing_messages::pmi::Request;
use fairing_messages::step::{Manner, Note, Party, RankFault, StepFailure};
use proptest::prelude::*;

use self::rig::{Rig, name};
use super::Server;

const GRACE: Duration = Duration::from_secs(7);
const SECOND: Duration = Duration::from_secs(1);
const SIGINT: u8 = 2;
const SIGKILL: u8 = 9;
const SIGUSR1: u8 = 10;
const SIGSEGV: u8 = 11;
const SIGTERM: u8 = 15;

const SUCCESS: Outcome = Outcome { exit: Some(Exit::SUCCESS), cause: None };

fn failed(exit: Option<Exit>, failure: StepFailure) -> Outcome {
    Outcome { exit, cause: Some(Cause::Step(failure)) }
}

fn rank_failed(rank: u32, exit: Option<Exit>, fault: RankFault) -> Outcome {
    failed(exit, StepFailure::Rank { rank, host: name(rank / 2), fault })
}

fn started(hosts: u32) -> Rig {
    let mut rig = Rig::new(hosts, None);
    rig.settle();
    rig
}

fn lossy(seed: u64, hosts: u32, loss: f32) -> Rig {
    let mut rig = Rig::new(hosts, None);
    rig.rng.seed(seed);
    rig.loss = loss;
    rig
}

/// Writes until the server takes no more, and returns how much that was.
fn flood(rig: &mut Rig, rank: u32) -> usize {
    let (lines, mut written) = ([b'\n'; 1 << 16], 0);
    while rig.server_of(rank).wants_output() {
        rig.write(rank, &lines);
        rig.settle();
        written += lines.len();
        assert!(written <= 4 << 20, "nothing holds the rank back");
    }
    written
}

proptest! {
    #[test]
    fn output_arrives_once_and_in_order_whatever_is_lost(
        seed: u64,
        loss in 0f32..0.5,
        writes in prop::collection::vec((0u32..6, "[a-z\n]{1,12}", 0u64..700, any::<bool>()), 0..60),
    ) {
        let mut rig = lossy(seed, 3, loss);
        let mut expected = std::collections::BTreeMap::<u32, Vec<u8>>::new();
        for (rank, text, pause, stuck) in writes {
            expected.entry(rank).or_default().extend(text.as_bytes());
            rig.write(rank, text.as_bytes());
            rig.reader_is_stuck = stuck;
            rig.pass(Duration::from_millis(pause));
            prop_assert!(rig.output.values().all(|text| text.ends_with(b"\n")), "a line was cut");
        }
        rig.reader_is_stuck = false;
        rig.exit_all();
        prop_assert_eq!(rig.finish(), SUCCESS);
        prop_assert_eq!(rig.output, expected);
    }

    #[test]
    fn input_and_signals_arrive_once_and_in_order_whatever_is_lost(
        seed: u64,
        loss in 0f32..0.5,
        pieces in prop::collection::vec("[a-z]{1,8}", 0..20),
    ) {
        let mut rig = lossy(seed, 2, loss);
        rig.ranks.iter_mut().for_each(|rank| rank.stubborn = true);
        let signals: Vec<u8> = (SIGUSR1..).take(pieces.len()).collect();
        for (piece, &signal) in pieces.iter().zip(&signals) {
            rig.conductor.on_input(piece.clone().into(), rig.now);
            rig.conductor.forward(signal, rig.now);
            rig.pass(SECOND / 10);
        }
        rig.conductor.on_input(Bytes::new(), rig.now);
        rig.pass(600 * SECOND);
        let expected: Vec<_> = pieces.into_iter().map(|piece| Some(piece.into())).chain([None]).collect();
        prop_assert_eq!(rig.input, expected);
        prop_assert!(rig.ranks.iter().all(|rank| rank.signals == signals));
    }

    #[test]
    fn a_crash_ends_every_rank_and_is_the_outcome_whatever_is_lost(
        seed: u64,
        loss in 0f32..0.5,
        rank in 0u32..6,
        stubborn in 0usize..6,
    ) {
        let mut rig = lossy(seed, 3, loss);
        rig.ranks[stubborn].stubborn = true;
        let exit = Exit::Signal(SIGSEGV);
        rig.exit(rank, exit);
        rig.pass(2 * SECOND);
        rig.loss = 0.0;
        prop_assert_eq!(rig.finish(), rank_failed(rank, Some(exit), RankFault::Exited(exit)));
        prop_assert!(rig.ranks.iter().all(|rank| rank.exited));
    }
}

#[test]
fn the_first_failure_wins_and_the_others_may_have_their_last_words() {
    let mut rig = started(2);
    rig.exit(3, Exit::Code(3));
    rig.pass(SECOND / 10);
    rig.write(0, b"me too\n");
    rig.exit(0, Exit::Code(1));
    assert_eq!(rig.finish(), rank_failed(3, Some(Exit::Code(3)), RankFault::Exited(Exit::Code(3))));
    assert_eq!(rig.output[&0], b"me too\n");
    assert_eq!(rig.ranks[1].signals, [SIGTERM]);
}

#[test]
fn a_step_that_outlives_failures_has_the_worst_as_its_outcome() {
    let mut rig = Rig::in_manner(2, None, Manner { outlives_failures: true, ..Manner::default() });
    for (rank, code) in [(0, 1), (3, 7), (2, 3), (1, 0)] {
        rig.exit(rank, Exit::Code(code));
        rig.pass(5 * SECOND);
    }
    assert_eq!(rig.finish(), rank_failed(3, Some(Exit::Code(7)), RankFault::Exited(Exit::Code(7))));
    assert!(rig.ranks.iter().all(|rank| rank.signals.is_empty()));
}

#[test]
fn a_slow_reader_holds_the_ranks_back_and_nothing_is_sent_twice() {
    let mut rig = started(2);
    rig.reader_is_stuck = true;
    let written = flood(&mut rig, 0);
    rig.pass(60 * SECOND);
    assert!(!rig.servers[0].wants_output() && rig.servers[1].wants_output());
    rig.reader_is_stuck = false;
    rig.settle();
    assert!(rig.servers[0].wants_output());
    assert_eq!((rig.output[&0].len(), rig.bytes_sent), (written, written));
}

#[test]
fn a_slow_reader_delays_no_abort_and_loses_no_output_to_it() {
    let mut rig = started(2);
    rig.reader_is_stuck = true;
    let written = flood(&mut rig, 0);
    rig.servers[0].on_pmi(0, Ok(Request::Abort { code: 7 }), rig.now);
    rig.pass(SECOND / 2);
    assert!(rig.ranks.iter().all(|rank| rank.exited));

    rig.pass(60 * SECOND);
    assert_eq!((rig.conductor.outcome(), &rig.unanswered[..]), (None, &[][..]));
    rig.reader_is_stuck = false;
    assert_eq!(rig.finish(), rank_failed(0, Some(Exit::Code(7)), RankFault::Aborted { code: 7 }));
    assert_eq!(rig.output[&0].len(), written);
}

#[test]
fn an_abort_gives_way_to_the_death_that_caused_it() {
    let mut rig = started(2);
    rig.servers[0].on_pmi(0, Ok(Request::Abort { code: 14 }), rig.now);
    rig.exit(0, Exit::Code(14));
    rig.pass(SECOND / 10);
    let crash = Exit::Signal(SIGSEGV);
    rig.exit(2, crash);
    assert_eq!(rig.finish(), rank_failed(2, Some(crash), RankFault::Exited(crash)));
}

#[test]
fn a_rank_that_leaves_mpi_unfinished_fails_the_step() {
    let mut rig = started(2);
    rig.servers[1].on_pmix_connected(2, rig.now);
    rig.exit(2, Exit::SUCCESS);
    let outcome = rig.finish();
    assert_eq!((outcome.status(), outcome), (1, rank_failed(2, None, RankFault::NotFinalized)));
}

#[test]
fn a_rank_that_ignores_an_interrupt_is_killed_after_the_grace_or_a_second_interrupt() {
    for impatient in [false, true] {
        let mut rig = started(2);
        let began = rig.now;
        rig.ranks[3].stubborn = true;
        rig.conductor.interrupt(SIGINT, rig.now);
        rig.pass(SECOND);
        if impatient {
            rig.conductor.interrupt(SIGINT, rig.now);
        }
        assert_eq!(
            rig.finish(),
            failed(Some(Exit::Signal(SIGINT)), StepFailure::Interrupted { signal: SIGINT })
        );
        assert_eq!(rig.ranks[3].signals, [SIGINT, SIGKILL]);
        assert_eq!(rig.now - began, if impatient { SECOND } else { GRACE });
    }
}

#[test]
fn ranks_that_take_an_interrupt_well_have_succeeded() {
    let mut rig = started(1);
    rig.ranks.iter_mut().for_each(|rank| rank.stubborn = true);
    rig.conductor.interrupt(SIGINT, rig.now);
    rig.pass(SECOND);
    rig.exit_all();
    assert_eq!(rig.finish(), SUCCESS);
}

#[test]
fn a_time_limit_stops_the_ranks() {
    let (limit, mut rig) = (90 * SECOND, Rig::new(2, Some(90 * SECOND)));
    let began = rig.now;
    assert_eq!(rig.finish(), failed(Some(Exit::Signal(SIGTERM)), StepFailure::TimedOut { limit }));
    assert_eq!(rig.now - began, limit);
}

#[test]
fn a_host_that_never_answers_is_launched_again_mentioned_and_given_up() {
    let mut rig = Rig::new(2, None);
    rig.cut_off = Some(1);
    assert_eq!(
        rig.finish(),
        failed(None, StepFailure::NoAnswer { hosts: vec![name(1)], after: 120 * SECOND })
    );
    assert!(rig.launches > 1 && rig.ranks[0].exited);
    assert_eq!(rig.unanswered, [name(1)]);
}

#[test]
fn a_host_that_is_cut_off_for_a_while_loses_nothing() {
    let mut rig = started(2);
    rig.cut_off = Some(1);
    rig.write(2, b"still here");
    rig.exit_all();
    rig.pass(300 * SECOND);
    assert_eq!(rig.unanswered, [name(1)]);
    rig.cut_off = None;
    assert_eq!(rig.finish(), SUCCESS);
    assert_eq!(rig.output[&2], b"still here");
}

#[test]
fn a_host_that_is_cut_off_does_not_keep_a_failed_step_from_ending() {
    let mut rig = started(2);
    let began = rig.now;
    rig.cut_off = Some(1);
    rig.exit(0, Exit::Code(1));
    assert_eq!(rig.finish().exit, Some(Exit::Code(1)));
    assert!(rig.now - began < 10 * SECOND);
    assert_eq!(rig.unanswered, [name(1)]);
}

#[test]
fn a_server_that_dies_fails_the_step() {
    let mut rig = started(2);
    rig.cut_off = Some(1);
    rig.conductor.on_note(1, Note::Gone(None), Bytes::new(), rig.now);
    assert_eq!(rig.finish(), failed(None, StepFailure::ServerGone { host: name(1), error: None }));
    assert_eq!(rig.ranks[0].signals, [SIGTERM]);
}

#[test]
fn a_server_whose_conductor_is_gone_ends_its_ranks_and_itself() {
    let mut rig = started(1);
    (rig.cut_off, rig.ranks[0].stubborn) = (Some(0), true);
    flood(&mut rig, 0);
    rig.servers[0].on_note(Party::Conductor, Note::Gone(None), Bytes::new(), rig.now);
    assert!(rig.servers[0].wants_output(), "a full pipe must not keep a rank from exiting");
    rig.pass(2 * SECOND);
    assert_eq!(rig.ranks[0].signals, [SIGTERM, SIGKILL]);
    assert!(rig.servers[0].is_done());
}

#[test]
fn a_server_stays_for_its_peers_until_it_is_told_to_go() {
    let mut rig = started(2);
    rig.exit_all();
    assert_eq!(rig.finish(), SUCCESS);
    assert!(!rig.servers.iter().any(Server::is_done));
    rig.servers[0].on_terminate(rig.now);
    assert!(rig.servers[0].is_done());
}

#[test]
fn the_keeper_and_the_conductor_make_one_term_between_them() {
    let mut rig = started(1);
    rig.ranks[0].stubborn = true;
    rig.conductor.interrupt(SIGTERM, rig.now);
    rig.servers[0].on_terminate(rig.now);
    rig.finish();
    assert_eq!(rig.ranks[0].signals, [SIGTERM, SIGKILL]);
}

#[test]
fn a_time_limit_spares_a_step_that_only_waits_for_its_reader() {
    let mut rig = Rig::new(1, Some(SECOND));
    rig.reader_is_stuck = true;
    rig.write(0, b"late\n");
    rig.exit_all();
    rig.pass(60 * SECOND);
    rig.reader_is_stuck = false;
    assert_eq!(rig.finish(), SUCCESS);
}
