//! Peers that misbehave. In each, rank 1 is the trouble, and ranks 0 and 2 must get on regardless.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::Path;

use fairing_messages::rank::Caller;
use fairing_messages::{codec, frame};
use fairing_node::rank::{Blocking, Completion, Error, Filter, Sent};
use nix::sys::signal::{Signal, raise};

use crate::{await_go, census, go, pattern, resident_mib, until};

fn exchange_with_bystander(rank: &Blocking) {
    let (peer, message) = (2 - rank.rank(), pattern(9, 1 << 20));
    let answer = rank.as_async().receive(Filter::tag(9).from(peer), vec![0; 1 << 20]);
    rank.send(peer, 9, &message).unwrap();
    assert_eq!(rank.wait(answer).unwrap().data(), message);
}

/// Waits without touching the library, as a rank that computes does.
fn await_file(name: &str) {
    while !Path::new(name).exists() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

pub fn killed(rank: &Blocking) {
    const LEN: usize = 64 << 20;
    if rank.rank() == 1 {
        let done = Completion::new();
        assert_eq!(rank.try_send(0, 1, &pattern(0, LEN), Some(&done)).unwrap(), Sent::InProgress);
        // This follows the pull, and rank 0 reads no further. So the data has begun, and cannot end.
        await_go(rank, 0);
        rank.progress();
        std::fs::write("dying", "").unwrap();
        raise(Signal::SIGKILL).unwrap();
    }
    if rank.rank() == 0 {
        let (cut, never) = (
            rank.next(Filter::tag(1)).unwrap().receive_all(),
            rank.as_async().receive(Filter::tag(2).from(1), Vec::new()),
        );
        let unanswered = Completion::new();
        assert_eq!(rank.try_send(1, 3, &pattern(0, 1 << 20), Some(&unanswered)).unwrap(), Sent::InProgress);
        go(rank, 1);
        await_file("dying");
        assert!(matches!(rank.wait(cut), Err(Error::Peer { rank: 1, .. })));
        assert!(matches!(rank.wait(never), Err(Error::Peer { rank: 1, .. })));
        assert!(rank.wait(unanswered).is_err());
        assert!(rank.close(1).is_err());
        assert!(rank.send(1, 4, b"anyone?").is_err());
    }
    exchange_with_bystander(rank);
    // A rank that never had a link to the dead one finds out too.
    assert!(matches!(rank.receive(Filter::ANY.from(1), Vec::new()), Err(Error::Peer { rank: 1, .. })));
}

pub fn deaf(rank: &Blocking) {
    let (header, before) = (pattern(0, 10_000), resident_mib());
    match rank.rank() {
        1 => {
            await_go(rank, 0);
            await_file("listen");
            let sent = u64::from_le_bytes(
                rank.receive(Filter::tag(1), vec![0; 8]).unwrap().data().try_into().unwrap(),
            );
            assert_eq!(census(rank).unhandled_messages, sent);
        }
        0 => {
            go(rank, 1);
            let mut sent = 0u64;
            for _ in 0..50_000 {
                sent += u64::from(rank.try_send_active(1, 0, &header, &[], None).unwrap() == Sent::Done);
            }
            assert!(sent < 2000 && resident_mib() < before + 16, "{sent} sent, and {} MiB", resident_mib());
            exchange_with_bystander(rank);
            std::fs::write("listen", "").unwrap();
            rank.send(1, 1, &sent.to_le_bytes()).unwrap();
        }
        _ => exchange_with_bystander(rank),
    }
}

pub fn flood(rank: &Blocking) {
    const LEN: usize = 8000;
    let (limits, message, before) = (rank.limits(), pattern(0, LEN), resident_mib());
    if rank.rank() == 1 {
        let (done, mut sent) = (Completion::new(), 0);
        while done.outstanding() < limits.announcements {
            match rank.try_send(0, sent, &message, Some(&done)).unwrap() {
                Sent::NoResource => rank.wait(rank.progress_towards(0)),
                _ => sent += 1,
            }
        }
        assert_eq!(rank.try_send(0, sent, &message, Some(&done)).unwrap(), Sent::NoResource);
        rank.flush(0).unwrap();
        rank.allgather(&sent.to_le_bytes()).unwrap();
        return rank.wait(done).unwrap();
    }
    let sent = u64::from_le_bytes(rank.allgather(&[]).unwrap()[1][..].try_into().unwrap());
    exchange_with_bystander(rank);
    if rank.rank() == 0 {
        // The last message is not starved by the half a gigabyte before it, of which little is here.
        assert_eq!(rank.receive(Filter::tag(sent - 1).from(1), vec![0; LEN]).unwrap().data(), message);
        assert_eq!(census(rank).unexpected_messages as u64, sent - 1);
        assert!(
            resident_mib() < before + (limits.unexpected >> 20) + 40,
            "from {before} to {} MiB",
            resident_mib()
        );
        assert!((0..sent - 1).all(|tag| rank.discard(Filter::ANY.from(1)).unwrap().tag == tag));
    }
}

/// Rank 2 plays the stranger at rank 1's door, with rubbish and with a wrong password.
pub fn strangers(rank: &Blocking) {
    let listening = |table: &str, column: usize| {
        let own: Vec<_> = std::fs::read_dir("/proc/self/fd")
            .unwrap()
            .filter_map(|fd| std::fs::read_link(fd.unwrap().path()).ok())
            .collect();
        let is_own =
            |row: &Vec<&str>| own.iter().any(|fd| fd.to_str() == Some(&format!("socket:[{}]", row[column])));
        let table = std::fs::read_to_string(table).unwrap();
        table.lines().map(|row| row.split_whitespace().collect()).find(is_own).map(|row| row[1].to_owned())
    };
    let port =
        listening("/proc/self/net/tcp", 9).map(|address| u16::from_str_radix(&address[9..], 16).unwrap());
    let port = u16::from_le_bytes(
        rank.allgather(&port.unwrap_or(0).to_le_bytes()).unwrap()[1][..].try_into().unwrap(),
    );
    if rank.rank() == 2 {
        let claim = codec::encode(&Caller { rank: 0, password: [0; 16] });
        let impostor = [&frame::preamble()[..], &(claim.len() as u32).to_le_bytes(), &claim].concat();
        let false_length = [&frame::preamble()[..], &[0xff; 4]].concat();
        for bytes in [&impostor[..], &false_length, b"GET / HTTP/1.1\r\n\r\n"] {
            if port != 0 {
                is_turned_away(TcpStream::connect(("127.0.0.1", port)).unwrap(), bytes);
            }
            let scratch = Path::new(&std::env::var_os("FAIRING_STEP_SOCKET").unwrap()).with_file_name("");
            for door in scratch
                .read_dir()
                .unwrap()
                .map(|entry| entry.unwrap().path().join("door"))
                .filter(|door| door.exists())
            {
                // Its own door has nobody behind it while it is doing this.
                let stream = UnixStream::connect(door).unwrap();
                if nix::sys::socket::getsockopt(&stream, nix::sys::socket::sockopt::PeerCredentials)
                    .unwrap()
                    .pid() as u32
                    != std::process::id()
                {
                    is_turned_away(stream, bytes);
                }
            }
        }
    }
    rank.barrier().unwrap();
    assert_eq!(census(rank).endpoints, 0);
    rank.barrier().unwrap();
    rank.send((rank.rank() + 1) % 3, 1, b"still here").unwrap();
    until(rank, || rank.discard(Filter::tag(1)).is_some());
}

fn is_turned_away(mut stream: impl Read + Write, bytes: &[u8]) {
    stream.write_all(bytes).unwrap();
    // This ends only if the other side closes.
    let _ = stream.read_to_end(&mut Vec::new());
}
