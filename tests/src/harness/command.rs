//! A command with a deadline, and what it printed.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;

use super::wait::{DEADLINE, poll};

pub use nix::unistd::User;

/// Its output goes to files, so it never blocks on the test, and can be read while it runs.
#[must_use]
pub struct Command {
    inner: std::process::Command,
    stdout: File,
    stderr: File,
}

impl Command {
    /// With this process's environment. [`super::Sandbox::command`] gives it a clean one.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let mut inner = std::process::Command::new(program);
        inner.stdin(Stdio::null()).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        Self { inner, stdout, stderr }
    }

    /// For what has no method here.
    pub fn with(
        mut self,
        change: impl FnOnce(&mut std::process::Command) -> &mut std::process::Command,
    ) -> Self {
        change(&mut self.inner);
        self
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.with(|command| command.arg(argument))
    }

    /// One argument for each word. There is no quoting.
    pub fn words(self, words: impl AsRef<str>) -> Self {
        self.with(|command| command.args(words.as_ref().split_whitespace()))
    }

    /// Appends `-- sh -c SCRIPT`, for `run`, `submit` and `local`.
    pub fn sh(self, script: impl AsRef<OsStr>) -> Self {
        self.words("-- sh -c").arg(script)
    }

    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.with(|command| command.env(name, value))
    }

    pub fn folder(self, folder: impl AsRef<Path>) -> Self {
        self.with(|command| command.current_dir(folder))
    }

    /// Needs root.
    pub fn user(self, user: &User) -> Self {
        self.with(|command| command.uid(user.uid.as_raw()).gid(user.gid.as_raw()))
    }

    pub fn input(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).and_then(|()| file.rewind()).unwrap();
        self.with(|command| command.stdin(file))
    }

    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let words = [self.inner.get_program()].into_iter().chain(self.inner.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let child = self.inner.spawn().unwrap_or_else(|error| panic!("cannot start `{line}`: {error}"));
        Running { line, child, stdout: self.stdout, stderr: self.stderr }
    }

    #[track_caller]
    pub fn run(self) -> Finished {
        self.spawn().finish()
    }

    /// Runs it, insists on success, and returns its stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        self.run().ok()
    }

    #[track_caller]
    pub fn json<T: DeserializeOwned>(self) -> T {
        let text = self.arg("--json").ok();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text}"))
    }

    /// Runs a `fairing submit`, which must print an id and nothing else.
    #[track_caller]
    pub fn id(self) -> u64 {
        let text = self.ok();
        let id = text.strip_suffix('\n').and_then(|id| id.parse().ok());
        id.unwrap_or_else(|| panic!("{text:?} is not a job's id"))
    }
}

/// Dropping it kills the process.
pub struct Running {
    line: String,
    child: Child,
    stdout: File,
    stderr: File,
}

/// Leaves the offset alone, since the process shares it.
fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been reaped, its number may be somebody else's.
        if self.is_running() {
            kill(self.pid(), signal).unwrap();
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stdout)).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stderr)).into()
    }

    /// Like [`super::wait_for`], but gives up as soon as the process has ended.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: impl fmt::Display, mut look: impl FnMut(&Self) -> Option<T>) -> T {
        let found = poll(DEADLINE, || {
            let has_ended = !self.is_running();
            look(self).map(Some).or(has_ended.then_some(None))
        });
        let Some(found) = found.flatten() else { panic!("waited in vain for {what}\n{}", self.kill()) };
        found
    }

    /// Waits until this many lines of stdout contain the text.
    #[track_caller]
    pub fn await_lines(&mut self, text: &str, count: usize) {
        self.wait_for(format!("{count} lines with {text:?}"), |running| {
            (running.stdout().lines().filter(|line| line.contains(text)).count() >= count).then_some(())
        });
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let has_ended = poll(DEADLINE, || self.child.try_wait().unwrap()).is_some();
        let finished = self.kill();
        assert!(has_ended, "still running after {DEADLINE:?}\n{finished}");
        finished
    }

    /// `kill -9`, unless it has ended.
    pub fn kill(&mut self) -> Finished {
        let status = self.child.kill().and_then(|()| self.child.wait()).unwrap();
        Finished {
            line: self.line.clone(),
            status: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap(),
            bytes: contents(&self.stdout),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub struct Finished {
    line: String,
    /// As a shell gives it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// `stdout`, exactly.
    pub bytes: Vec<u8>,
}

impl Finished {
    /// Insists on success, and returns its stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status}\n{self}");
        self
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(self.status != 0, "expected a failure\n{self}");
        self
    }

    /// Its stderr must contain the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr\n{self}");
        self
    }

    /// It must have failed, and printed one line that contains the text, and nothing else.
    #[track_caller]
    pub fn complains(self, text: &str) -> Self {
        let is_one_message = self.stderr.starts_with("fairing: ") && self.stderr.lines().count() == 1;
        assert!(is_one_message && self.stdout.is_empty(), "expected one message and no output\n{self}");
        self.fails().says(text)
    }

    /// The lines of stdout, sorted, since ranks print in any order.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

/// The end of a text that may be long.
pub(super) fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(4000))..]
}

impl fmt::Display for Finished {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { line, status, stdout, stderr, .. } = self;
        write!(out, "$ {line}\nstatus {status}\n-- stdout\n{}-- stderr\n{}", tail(stdout), tail(stderr))
    }
}
