//! The socket on which ranks call fences themselves. Only the job's user can reach its folder.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::Instant;

use bytes::Bytes;
use fairing_actors::collective::Lobby;
use fairing_actors::collective::lobby::Call;
use fairing_actors::exec::step::server::Caller;
use fairing_messages::fence::{FenceError, NativeAnswer, NativeCall, Protocol};
use fairing_messages::keeper::Briefing;
use rustix::event::{PollFd, PollFlags};

use crate::link::Wire;

const MAX_CALLERS: usize = 8192;

pub fn socket_path(briefing: &Briefing) -> PathBuf {
    briefing.scratch.as_path().join("step.sock")
}

#[derive(Clone, Copy)]
pub enum Source {
    Listener,
    Caller(u64),
}

pub struct NativeCallers {
    listener: UnixListener,
    ranks: Range<u32>,
    callers: HashMap<u64, Wire<NativeCall>>,
    accepted: u64,
}

impl NativeCallers {
    pub fn listen(briefing: &Briefing, host: u32) -> io::Result<Self> {
        let listener = crate::home::listen(&socket_path(briefing), 0o600)?;
        Ok(Self {
            listener,
            ranks: briefing.plan.outline.layout.ranks(host),
            callers: HashMap::new(),
            accepted: 0,
        })
    }

    pub fn sources(&mut self) -> impl Iterator<Item = (Source, PollFd<'_>)> {
        let listener = (self.callers.len() < MAX_CALLERS)
            .then(|| (Source::Listener, PollFd::new(&self.listener, PollFlags::IN)));
        self.callers.iter_mut().map(|(&id, wire)| (Source::Caller(id), wire.prepare())).chain(listener)
    }

    pub fn serve(&mut self, source: Source, lobby: &mut Lobby<Caller>, now: Instant) {
        let Source::Caller(id) = source else {
            self.accepted += 1;
            return self.callers.extend(
                self.listener
                    .accept()
                    .and_then(|(stream, _)| Wire::new(stream))
                    .map(|wire| (self.accepted, wire)),
            );
        };
        let Some(wire) = self.callers.get_mut(&id) else { return };
        wire.read();
        loop {
            match wire.next_message() {
                Ok(Some((NativeCall { rank, timeout }, data))) if self.ranks.contains(&rank) => {
                    lobby.call(
                        lobby.world(Protocol::Native),
                        Call { caller: Caller::Native(id), rank: Some(rank), data, timeout },
                        now,
                    );
                }
                Ok(None) => return,
                _ => break,
            }
        }
        self.callers.remove(&id);
    }

    pub fn answer(&self, caller: u64, sequence: u32, result: Result<Bytes, FenceError>) {
        if let Some(wire) = self.callers.get(&caller) {
            wire.send(&NativeAnswer { sequence, error: result.clone().err() }, &[result.unwrap_or_default()]);
        }
    }
}
