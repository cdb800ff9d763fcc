//! The keeper: the parent of all of a host's jobs, which outlives the agent.
//!
//! Its main thread talks to the agent, reaps, and keeps time. Launches run on other threads, since a
//! launch can block on the user's file system.

mod cgroup;
mod launch;
mod leaders;
mod legacy;
mod spawners;
mod units;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fairing_actors::exec::custody::{Custody, Effect};
use fairing_messages::keeper::ToKeeper;
use nix::sys::signal::Signal::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGTERM};
use rustix::event::{PollFd, PollFlags};

use self::legacy::Legacy;
use self::units::Units;
use crate::home::{self, Home};
use crate::link::Wire;
use crate::sys::{self, Signals};

pub const NAME: &str = "fairing-keeper";
/// How long a keeper that is shutting down waits for processes that will not die.
const SHUT_DOWN_WITHIN: Duration = Duration::from_secs(10);

fn lock_path(home: &Home) -> PathBuf {
    home.private().join("keeper.lock")
}

/// A new keeper inherits its listener, so the connection can be made without waiting for it to start.
pub fn connect_or_start(home: &Home) -> Result<UnixStream> {
    let socket = home.private().join("keeper.sock");
    match home::connect(&socket) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {}
        connected => return Ok(connected?),
    }
    let listener = OwnedFd::from(home::listen(&socket, 0o600)?);
    let connection = home::connect(&socket)?;
    let mut keeper = tokio::process::Command::from(sys::helper(NAME));
    keeper.arg(home.path()).env_remove(crate::job_environment::JOB_ID).current_dir("/");
    let log = home::open_private(&home.private().join("keeper.log"))?;
    let mut keeper = keeper.stdin(listener).stdout(Stdio::null()).stderr(log).spawn()?;
    actix::spawn(async move { keeper.wait().await });
    Ok(connection)
}

/// Waits for a private cluster's keeper, and cleans up after it if it was killed.
pub fn wait_until_gone(home: &Home) -> Result<()> {
    let lock = home::open_private(&lock_path(home))?;
    lock.lock()?;
    Legacy::inherit(home);
    Ok(())
}

#[derive(Clone, Copy)]
enum Source {
    Agent,
    Listener,
    Signals,
    Spawners,
}

struct Keeper {
    listener: UnixListener,
    agent: Option<Wire<ToKeeper>>,
    signals: Signals,
    custody: Custody,
    units: Units,
    has_met_agent: bool,
    shut_down_by: Option<Instant>,
}

pub fn main() -> Result<()> {
    sys::spawn::close_inherited_descriptors();
    let signals = Signals::catch(&[SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGPIPE])?;
    sys::reset_signals(1..=libc::SIGRTMAX());
    let _ = rustix::process::setsid();
    nix::sys::prctl::set_child_subreaper(true)?;

    let home = Home::new(std::env::args_os().nth(1).context("the agent's folder is missing")?);
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let lock = home::open_private(&lock_path(&home))?;
    lock.lock()?;

    let mut legacy = Legacy::begin(&home)?;
    let units = Units::new(home.clone(), &legacy)?;
    let custody = Custody::new(legacy.id, units.tracking(), std::mem::take(&mut legacy.ended));
    let mut keeper =
        Keeper { listener, agent: None, signals, custody, units, has_met_agent: false, shut_down_by: None };
    keeper.run()?;
    legacy.end(&home, keeper.custody.outcomes(), keeper.units.is_empty())
}

impl Keeper {
    fn run(&mut self) -> Result<()> {
        loop {
            let always = [
                (Source::Listener, PollFd::new(&self.listener, PollFlags::IN)),
                (Source::Signals, self.signals.poll_fd()),
                (Source::Spawners, self.units.doorbell().poll_fd()),
            ];
            let sources =
                self.agent.as_mut().map(|agent| (Source::Agent, agent.prepare())).into_iter().chain(always);
            let ready =
                sys::wait(sources, &[self.custody.deadline(), self.units.deadline(), self.shut_down_by])?;
            let now = Instant::now();
            ready.into_iter().for_each(|source| self.serve(source, now));
            self.custody.tick(now);
            self.perform();
            for (unit, result) in self.units.advance(now) {
                self.custody.on_gone(unit, result, now);
            }
            self.perform();

            let is_needless = self.has_met_agent && self.agent.is_none() && self.custody.is_empty();
            if is_needless || self.shut_down_by.is_some_and(|by| by <= now || self.units.is_empty()) {
                // One last write, so that the agent hears how its jobs ended.
                self.agent.as_mut().map(Wire::prepare);
                return Ok(());
            }
        }
    }

    fn serve(&mut self, source: Source, now: Instant) {
        match source {
            Source::Agent => self.hear_agent(now),
            Source::Listener => {
                if let Ok(agent) = self.listener.accept().and_then(|(stream, _)| Wire::new(stream)) {
                    (self.agent, self.has_met_agent) = (Some(agent), true);
                }
            }
            Source::Signals => {
                if let Some((SIGTERM | SIGINT, _)) = self.signals.next_signal() {
                    self.shut_down(now);
                }
                self.units.reap();
            }
            Source::Spawners => self.units.doorbell().clear(),
        }
    }

    fn hear_agent(&mut self, now: Instant) {
        let Some(agent) = &mut self.agent else { return };
        agent.read();
        loop {
            match agent.next_message() {
                Ok(Some((message, _))) if self.shut_down_by.is_none() => {
                    self.custody.on_message(message, now)
                }
                Ok(Some(_)) => {}
                Ok(None) => return,
                Err(_) => break,
            }
        }
        self.agent = None;
        self.custody.forget_definitions();
        self.perform();
        if self.units.site().is_some_and(|site| site.private) {
            self.shut_down(now);
        }
    }

    fn shut_down(&mut self, now: Instant) {
        self.shut_down_by.get_or_insert(now + SHUT_DOWN_WITHIN);
        self.custody.shut_down(now);
    }

    fn perform(&mut self) {
        for effect in self.custody.take_effects() {
            match effect {
                Effect::Configure(site) => self.units.configure(site),
                Effect::Spawn { unit, definition, gpus, plan } => {
                    self.units.spawn(unit, definition, gpus, plan)
                }
                Effect::Terminate(unit) => self.units.terminate(unit),
                Effect::Kill(unit) => self.units.kill(unit),
                Effect::Forget(job) => self.units.forget(job),
                Effect::Tell(message) => self.agent.iter().for_each(|agent| agent.send(&message, &[])),
            }
        }
    }
}
