//! The measurements. Rank 0 leads and keeps the time, and rank 1 follows.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fairing_node::rank::{Blocking, Bytes, Completion, Filter, Received, Sent};

const DATA: u64 = 1 << 60;
const PLAN: u64 = 2 << 60;
const DONE: u64 = 3 << 60;
/// Streamed messages carry their number in the tag.
const NUMBERED: Filter = Filter::tag(DATA).ignoring(DATA - 1).from(0);
const MEASURE_FOR: Duration = Duration::from_millis(400);
const UNEXPECTED: u64 = 10_000;
/// Larger payloads are checked at both ends and at a few places between, so that the check does not
/// become what is measured. The warm-up checks every byte.
const CHECK_WHOLE_UP_TO: usize = 256;

fn pattern(size: usize) -> Bytes {
    (0..size).map(|at| (at % 251) as u8 + 1).collect()
}

/// Spoils what it has checked, so that the buffer cannot pass again without a new message.
#[inline(always)]
fn check(received: Received, expected: &[u8], whole: bool) -> Result<Vec<u8>> {
    let Received { len, mut buffer, .. } = received;
    let mut intact = len == expected.len();
    if whole || len <= CHECK_WHOLE_UP_TO {
        intact &= buffer == expected;
        buffer.fill(0);
    } else {
        for at in (0..=16).map(|part| part * (expected.len() - 1) / 16) {
            intact &= std::mem::take(&mut buffer[at]) == expected[at];
        }
    }
    ensure!(intact, "a message arrived damaged");
    Ok(buffer)
}

#[inline(always)]
fn in_turn(received: Received, number: u64) -> Result<Received> {
    ensure!(received.tag == DATA | number, "a message arrived out of turn");
    Ok(received)
}

/// Runs ever longer rounds, until one is long enough. Returns that round's seconds for each repetition.
fn calibrated(rank: &Blocking, mut round: impl FnMut(u64, bool) -> Result<Duration>) -> Result<f64> {
    let (mut count, mut took) = (2, round(2, true)?);
    loop {
        let scale = (1.2 * MEASURE_FOR.as_secs_f64() / took.as_secs_f64()).min(20.0);
        let mut next =
            if took >= MEASURE_FOR && count > 2 { 0 } else { ((count as f64 * scale) as u64).max(3) };
        match rank.rank() {
            0 => rank.send(1, PLAN, &next.to_le_bytes())?,
            _ => {
                next = u64::from_le_bytes(
                    rank.receive(Filter::tag(PLAN).from(0), vec![0; 8])?.data().try_into()?,
                )
            }
        }
        if next == 0 {
            return Ok(took.as_secs_f64() / count as f64);
        }
        (count, took) = (next, round(next, false)?);
    }
}

/// Half a round trip, in seconds.
pub fn latency(rank: &Blocking, size: usize) -> Result<f64> {
    let (peer, payload) = (1 - rank.rank(), pattern(size));
    let round_trip = calibrated(rank, |count, warm_up| {
        let (mut buffer, began) = (vec![0; size], Instant::now());
        for _ in 0..count {
            if peer == 1 {
                rank.send(peer, DATA, &payload)?;
            }
            let received = rank.receive(Filter::tag(DATA).from(peer), buffer)?;
            if peer == 0 {
                rank.send(peer, DATA, &payload)?;
            }
            buffer = check(received, &payload, warm_up)?;
        }
        Ok(began.elapsed())
    })?;
    Ok(round_trip / 2.0)
}

/// Messages a second from rank 0 to rank 1, timed until rank 1 has confirmed the last.
pub fn rate(rank: &Blocking, size: usize) -> Result<f64> {
    let (payload, is_large) = (pattern(size), size > rank.limits().eager);
    // Receives for large messages are posted ahead, so that one is pulled while another arrives.
    let ahead = if is_large { ((2 << 20) / size).clamp(2, 32) as u64 } else { 1 };
    let seconds_each = calibrated(rank, |count, warm_up| {
        let began = Instant::now();
        if rank.rank() == 0 {
            let mut sent = 0;
            while sent < count {
                // A small message is in progress only when the receiver has fallen behind.
                let (done, window) = (Completion::new(), if is_large { 1024 } else { 1 });
                let mut in_progress = 0;
                while sent < count && in_progress < window {
                    match rank.try_send(1, DATA | sent, &payload, Some(&done))? {
                        Sent::Done => sent += 1,
                        Sent::InProgress => (sent, in_progress) = (sent + 1, in_progress + 1),
                        Sent::NoResource => rank.wait(rank.progress_towards(1)),
                    }
                }
                rank.wait(done)?;
            }
            rank.receive(Filter::tag(DONE).from(1), Vec::new())?;
        } else if is_large {
            let post = |buffer| rank.as_async().receive(NUMBERED, buffer);
            let mut posted: VecDeque<_> = (0..ahead.min(count)).map(|_| post(vec![0; size])).collect();
            let mut to_post = count - posted.len() as u64;
            for number in 0.. {
                let Some(receive) = posted.pop_front() else { break };
                let buffer = check(in_turn(rank.wait(receive)?, number)?, &payload, warm_up)?;
                posted.extend((to_post > 0).then(|| post(buffer)));
                to_post = to_post.saturating_sub(1);
            }
            rank.send(0, DONE, &[])?;
        } else {
            let mut buffer = vec![0; size];
            for number in 0..count {
                buffer = check(in_turn(rank.receive(NUMBERED, buffer)?, number)?, &payload, warm_up)?;
            }
            rank.send(0, DONE, &[])?;
        }
        Ok(began.elapsed())
    })?;
    Ok(1.0 / seconds_each)
}

/// Seconds for each receive, when 10,000 messages are waiting and the newest is wanted first.
pub fn matching(rank: &Blocking, size: usize, ignore: u64) -> Result<f64> {
    let payload = pattern(size);
    let all = calibrated(rank, |count, _| {
        let mut took = Duration::ZERO;
        for _ in 0..count {
            if rank.rank() == 1 {
                let done = Completion::new();
                for tag in (0..UNEXPECTED).chain([DONE]) {
                    while rank.try_send(0, tag | ignore & tag << 32, &payload, Some(&done))?
                        == Sent::NoResource
                    {
                        rank.wait(rank.progress_towards(0));
                    }
                }
                rank.wait(done)?;
                rank.receive(Filter::tag(DONE).from(0), Vec::new())?;
                continue;
            }
            // The last message says that all the others are there. The timed part builds its own index.
            let mut buffer = rank.receive(Filter::tag(DONE), vec![0; size])?.buffer;
            let began = Instant::now();
            for tag in (0..UNEXPECTED).rev() {
                buffer =
                    check(rank.receive(Filter::tag(tag).ignoring(ignore).from(1), buffer)?, &payload, false)?;
            }
            took += began.elapsed();
            rank.send(1, DONE, &[])?;
        }
        Ok(took.max(Duration::from_nanos(1)))
    })?;
    Ok(all / UNEXPECTED as f64)
}
