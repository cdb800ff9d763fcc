//! The keeper: the parent of all of a host's jobs, which outlives the agent.
//!
//! Its main thread talks to the agent, reaps, and keeps time. Launches, clearing up and looking at
//! processes run on other threads, since they can block on the user's file system.

mod binding;
mod cgroup;
mod chores;
mod folders;
pub mod greeting;
pub mod guard;
mod hooks;
mod inspection;
mod launch;
mod leaders;
mod legacy;
mod log;
mod meter;
pub mod notice;
mod quarters;
mod scratch;
mod segments;
mod spawners;
mod steward;
mod suspension;
mod units;

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fairing_actors::endpoint::LinkError;
use fairing_actors::exec::custody::{Custody, Effect, Event, Now};
use fairing_messages::frame::FrameError;
use fairing_messages::job::User;
use fairing_messages::keeper::ToKeeper;
use nix::sys::signal::Signal::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGTERM};
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;

pub use self::inspection::check_hook;
use self::legacy::Legacy;
use self::scratch::Scratch;
use self::steward::Steward;
use crate::Wording;
use crate::home::{self, Home};
use crate::link::Wire;
use crate::sys::boot_clock::Alarm;
use crate::sys::{self, Signals};

pub const NAME: &str = "fairing-keeper";
/// Ends the names of the cgroups and notes of jobs that must end with the lease, so that the guard can tell them.
const LEASED: &str = ".leased";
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
    let mut keeper = keeper.stdin(listener).stdout(Stdio::null()).stderr(log::open(home)?).spawn()?;
    actix::spawn(async move { keeper.wait().await });
    Ok(connection)
}

/// Waits for a private cluster's keeper, and cleans up after it if it was killed.
pub fn wait_until_gone(home: &Home) -> Result<()> {
    let lock = home::open_private(&lock_path(home))?;
    lock.lock()?;
    if let Some(legacy) = Legacy::read(home) {
        legacy.clear(home);
        folders::remove_all(&legacy.stems);
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Agent,
    Listener,
    Signals,
    Chores,
    Lease,
}

struct Keeper {
    home: Home,
    listener: UnixListener,
    agent: Option<Wire<ToKeeper>>,
    signals: Signals,
    lease: Alarm,
    legacy: Legacy,
    custody: Custody,
    steward: Steward,
    has_met_agent: bool,
    /// The agent has been upgraded, and only the next keeper can tell it how the jobs have ended.
    is_outdated: bool,
    shut_down_by: Option<Instant>,
}

pub fn main(wording: Wording) -> Result<()> {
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

    if let Err(error) = cgroup::scope::leave_service() {
        let _ = writeln!(io::stderr(), "cgroups will not limit jobs: {error:#}");
    }
    let mut legacy = Legacy::succeed(&home);
    let (stale, scratch) = (legacy.stems.clone(), Scratch::new(&legacy.prefix));
    legacy.note_stems(&home, &[scratch.usual.clone(), scratch.shared_memory.clone()])?;
    let steward = Steward::new(home.clone(), &legacy, scratch, wording)?;
    if !stale.is_empty() {
        steward.chores.run(move || (folders::remove_all(&stale), None).1);
    }
    let custody = Custody::new(legacy.id, own_user(), steward.able(), legacy.take_endings());
    let lease = Alarm::new()?;
    let mut keeper = Keeper {
        home,
        listener,
        agent: None,
        signals,
        lease,
        legacy,
        custody,
        steward,
        has_met_agent: false,
        is_outdated: false,
        shut_down_by: None,
    };
    keeper.run()?;
    let Keeper { home, legacy, custody, mut steward, .. } = keeper;
    legacy.end(&home, custody.endings(), steward.units.is_empty())?;
    steward.guard.dismiss();
    Ok(())
}

fn own_user() -> User {
    let (uid, gid) = (nix::unistd::geteuid(), nix::unistd::getegid());
    let name =
        nix::unistd::User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
    User { uid: uid.as_raw(), gid: gid.as_raw(), name }
}

fn now() -> Now {
    Now { instant: Instant::now(), uptime: crate::hardware::uptime() }
}

impl Keeper {
    fn run(&mut self) -> Result<()> {
        loop {
            let deadlines =
                [self.custody.deadline(), self.steward.deadline(Instant::now()), self.shut_down_by];
            let always = [
                (Source::Listener, PollFd::new(&self.listener, PollFlags::IN)),
                (Source::Signals, self.signals.poll_fd()),
                (Source::Chores, self.steward.chores.doorbell.poll_fd()),
                (Source::Lease, self.lease.poll_fd()),
            ];
            let sources =
                self.agent.as_mut().map(|agent| (Source::Agent, agent.prepare())).into_iter().chain(always);
            let (ready, now) = (sys::wait(sources, &deadlines)?, now());
            ready.iter().try_for_each(|&source| self.serve(source, now))?;
            self.custody.tick(now);
            self.settle(now)?;
            // Only now that the jobs are killed, since the guard steps in while it rings. A renewal has set it anew.
            if ready.contains(&Source::Lease) && !self.custody.has_lease() {
                self.lease.clear();
            }
            // A private cluster's agent, or whoever started that, clears up after its keeper.
            self.steward.guard.tick(
                !self.custody.is_idle() && !self.steward.is_private(),
                &self.lease,
                now.instant,
            );

            let is_needless = self.has_met_agent
                && self.agent.is_none()
                && if self.is_outdated { self.custody.is_idle() } else { self.custody.is_empty() };
            if is_needless || self.shut_down_by.is_some_and(|by| by <= now.instant || self.custody.is_idle())
            {
                // One last write, so that the agent hears how its jobs ended.
                self.agent.as_mut().map(Wire::prepare);
                return Ok(());
            }
        }
    }

    /// Goes on until nothing more follows without waiting.
    fn settle(&mut self, now: Now) -> Result<()> {
        loop {
            self.perform()?;
            let events = self.steward.advance(now.instant);
            if events.is_empty() {
                return Ok(());
            }
            // This process may have been stopped since, and the guard have caused some of these.
            let now = Now { uptime: crate::hardware::uptime(), ..now };
            self.custody.check_lease(now);
            events.into_iter().for_each(|event| self.custody.on_event(event, now));
        }
    }

    fn serve(&mut self, source: Source, now: Now) -> Result<()> {
        match source {
            Source::Agent => self.hear_agent(now)?,
            Source::Listener => {
                if let Ok(agent) = self.listener.accept().and_then(|(stream, _)| Wire::new(stream)) {
                    (self.agent, self.has_met_agent) = (Some(agent), true);
                }
            }
            Source::Signals => {
                if let Some((SIGTERM | SIGINT, _)) = self.signals.next_signal() {
                    self.shut_down(now.instant);
                }
                self.steward.reap();
            }
            Source::Chores => self.steward.chores.doorbell.clear(),
            Source::Lease => {}
        }
        Ok(())
    }

    fn hear_agent(&mut self, now: Now) -> Result<()> {
        let Some(agent) = &mut self.agent else { return Ok(()) };
        agent.read();
        // Another agent may have come to share the machine.
        self.custody.on_event(Event::Able(self.steward.able()), now);
        let failure = loop {
            match agent.next_message() {
                Ok(Some((message, _))) if self.shut_down_by.is_none() => {
                    self.custody.on_message(message, now)
                }
                Ok(Some(_)) => {}
                Ok(None) => return Ok(()),
                Err(failure) => break failure,
            }
        };
        self.is_outdated = matches!(failure, LinkError::Frame(FrameError::Version(_)));
        self.agent = None;
        self.custody.forget_definitions();
        self.perform()?;
        if self.steward.is_private() {
            self.shut_down(now.instant);
        }
        Ok(())
    }

    fn shut_down(&mut self, now: Instant) {
        self.shut_down_by.get_or_insert(now + SHUT_DOWN_WITHIN);
        self.custody.shut_down(now);
    }

    fn perform(&mut self) -> Result<()> {
        let steward = &mut self.steward;
        for effect in self.custody.take_effects() {
            match effect {
                Effect::Configure(site) => {
                    steward.configure(site);
                    self.custody.on_event(Event::Able(steward.able()), now());
                }
                Effect::Check(settings) => {
                    // A full disk must not end the jobs. The worst that follows is a folder left after a crash.
                    let noted = self.legacy.note_stems(&self.home, &[steward.scratch.stem(&settings)]);
                    noted.unwrap_or_else(|error| _ = writeln!(io::stderr(), "{error:#}"));
                    steward.scratch.check(settings, &steward.chores);
                }
                Effect::Furnish(grant) => steward.furnish(&grant),
                Effect::Spawn(grant, work) => steward.spawn(grant, work),
                Effect::Terminate(unit) => steward.units.end(unit, Signal::TERM),
                Effect::Kill(unit) => steward.kill(unit),
                Effect::Signal(unit, signal) => steward.units.signal(unit, signal),
                Effect::Suspend(attempt, is_suspended) => steward.suspend(attempt, is_suspended),
                Effect::Vacate(attempt) => {
                    steward.vacate(attempt);
                    log::rotate_if_large(&self.home);
                }
                Effect::Sample => steward.sample(),
                Effect::WakeAt(uptime) => self.lease.set(uptime)?,
                Effect::Forget(job) => steward.forget(job),
                Effect::Tell(message) => self.agent.iter().for_each(|agent| agent.send(&message, &[])),
            }
        }
        Ok(())
    }
}
