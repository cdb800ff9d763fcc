//! Input, output and terminals.

use std::io::{self, BufRead, BufReader, Read};

use fairing_tests::harness::{Cluster, Host, wait_until};

fn two_hosts_and_a_login_host() -> Cluster {
    Cluster::of([Host::new("login", 0), Host::new("n1", 2), Host::new("n2", 2)])
}

#[test]
fn input_goes_to_rank_0_alone_and_comes_back_unchanged() {
    let cluster = two_hosts_and_a_login_host();
    let counts = cluster.fairing("run -N 2 --label wc -c").input("12345").run().exits(0);
    assert_eq!(counts.sorted_lines(), ["0: 5", "1: 0"]);

    let mut noise = vec![0; 8 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    for options in ["", "-N 2"] {
        let echoed = cluster.fairing(format!("run {options} cat")).input(&noise).run().exits(0).bytes;
        assert!(echoed == noise, "{} of {} bytes with {options:?}", echoed.len(), noise.len());
    }
    cluster.fairing("run true").input(&noise).ok();
}

#[test]
fn labels_mark_every_line_of_both_streams() {
    let cluster = two_hosts_and_a_login_host();
    let script = "printf 'a\\n\\nunfinished'; [ $FAIRING_RANK = 0 ] || echo oops >&2";
    let run = cluster.fairing("run -N 2 --label").sh(script).run().exits(0);
    assert_eq!(run.sorted_lines(), ["0: ", "0: a", "0: unfinished", "1: ", "1: a", "1: unfinished"]);
    assert_eq!(run.stderr, "1: oops\n");
}

#[test]
fn lines_of_different_ranks_never_interleave() {
    let cluster = two_hosts_and_a_login_host();
    // Each line takes several writes, and is longer than a pipe writes in one piece.
    let script = "part=$(printf %03000d 0 | tr 0 $FAIRING_RANK)
        for line in $(seq 300); do printf $part; printf $part; echo $part; done";
    let run = cluster.fairing("run -N 2 -n 4").sh(script).run().exits(0);
    let expected = (0..4).flat_map(|rank| vec![rank.to_string().repeat(9000); 300]);
    assert!(run.sorted_lines().into_iter().eq(expected));
}

#[test]
fn a_slow_reader_slows_the_ranks_and_loses_nothing() {
    const LINES: u32 = 200_000;
    let cluster = two_hosts_and_a_login_host();
    let (reader, writer) = io::pipe().unwrap();
    let script = format!("seq -f \"$FAIRING_RANK %0100.0f\" {LINES}; touch done");
    let run = cluster.fairing("run -N 2").sh(script).with(|command| command.stdout(writer)).spawn();

    // Each rank has 20 MB to write. Wait until the flow has begun and has stopped again.
    let mut received = Vec::new();
    wait_until("the output to back up", || {
        received
            .push(cluster.agent("login").metrics().get("fairing_endpoint_received_bytes_total") as u64 >> 16);
        received.last_chunk::<20>().is_some_and(|last| last[0] > 16 && last[0] == last[19])
    });
    assert!(!cluster.path("done").exists(), "a rank has finished, though nobody reads");

    let reading = std::thread::spawn(|| {
        let mut last = [0; 2];
        for line in BufReader::new(reader).lines().map(Result::unwrap) {
            let (rank, number) = line.split_once(' ').unwrap();
            let last = &mut last[rank.parse::<usize>().unwrap()];
            *last += 1;
            assert_eq!(number.parse(), Ok(*last));
        }
        last
    });
    run.finish().ok();
    assert_eq!(reading.join().unwrap(), [LINES; 2]);
    cluster.await_idle();
}

#[test]
fn a_reader_that_has_had_enough_ends_the_step_quietly() {
    let cluster = two_hosts_and_a_login_host();
    let (reader, writer) = io::pipe().unwrap();
    let run = cluster.fairing("run -N 2 yes").with(|command| command.stdout(writer)).spawn();
    std::thread::spawn(|| io::copy(&mut reader.take(100), &mut io::sink()));
    assert_eq!(run.finish().exits(141).stderr, "");
    cluster.await_idle();
}

#[test]
fn pty_gives_rank_0_a_terminal() {
    let cluster = two_hosts_and_a_login_host();
    let script = "test -t 0 && test -t 1 && test -t 2 && read word </dev/tty && echo \"got $word\"; exit 5";
    let run = cluster.fairing("run --pty").sh(script).input("this\n").run().exits(5);
    assert!(run.stdout.ends_with("got this\r\n"), "{run}");
    assert_eq!(cluster.fairing("run tty").run().exits(1).stdout, "not a tty\n");
}

#[test]
fn pty_passes_on_the_size_and_the_keys_of_a_real_terminal() {
    let cluster = two_hosts_and_a_login_host();
    let size = nix::pty::Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    let settings = || nix::sys::termios::tcgetattr(&terminal.slave).unwrap();
    let before = settings();
    let run = cluster.fairing("run --pty").sh("trap 'exit 6' INT; stty size; await never");
    let mut run = run.with(|command| command.stdin(terminal.slave.try_clone().unwrap())).spawn();
    run.await_lines("31 97", 1);
    nix::unistd::write(&terminal.master, b"\x03").unwrap();
    run.finish().exits(6);
    assert_eq!(settings(), before);
}
