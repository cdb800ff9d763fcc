//! A site's program, run as the agent's own user.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use fairing_messages::HostName;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tracing::warn;

use crate::keeper::check_hook;

const MAX_LINE_BYTES: u64 = 4096;

pub struct Program {
    pub child: Child,
    pub output: Output<ChildStdout>,
    pub group: Group,
}

impl Program {
    pub async fn start(path: PathBuf, host: &HostName) -> io::Result<Self> {
        let mut command = Command::new(&path);
        command.env("FAIRING_HOST", host.as_str()).current_dir("/").process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Its file system may hang.
        let start =
            move || check_hook(&path).and_then(|()| command.spawn()).map(|child| Self::of(child, path));
        tokio::task::spawn_blocking(start).await?
    }

    fn of(mut child: Child, path: PathBuf) -> Self {
        let group = Group::of(&child);
        tokio::spawn(log(path, Output(BufReader::new(child.stderr.take().expect("it is piped")))));
        let output = Output(BufReader::new(child.stdout.take().expect("it is piped")));
        Self { child, group, output }
    }
}

/// So that the agent's log stays in one format, and says whose line it is.
async fn log(program: PathBuf, mut errors: Output<ChildStderr>) {
    while let Ok(Some(line)) = errors.line().await {
        warn!(?program, line, "a site's program wrote to stderr");
    }
}

/// Dropping it kills the program and all that it has started, and so does the agent's death.
pub struct Group {
    leader: Option<Pid>,
    /// A member that waits for its input to close, and then kills the group.
    _sentry: Option<Child>,
}

impl Group {
    fn of(leader: &Child) -> Self {
        let leader = leader.id().and_then(|id| Pid::from_raw(id as i32));
        let sentry = leader.and_then(|leader| {
            let mut sentry = Command::new("/bin/sh");
            sentry.args(["-c", "read -r nothing; kill -s KILL 0"]).process_group(leader.as_raw_pid());
            sentry.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
        });
        Self { leader, _sentry: sentry }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.leader.map(|group| kill_process_group(group, Signal::KILL));
    }
}

pub struct Output<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Output<R> {
    /// Without the space around it. A long line counts as several.
    pub async fn line(&mut self) -> io::Result<Option<String>> {
        let mut line = Vec::new();
        let length = (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
        Ok((length > 0).then(|| String::from_utf8_lossy(&line).trim().into()))
    }
}

pub fn check_path(path: &Path) -> Result<(), String> {
    path.is_absolute().then_some(()).ok_or_else(|| format!("{} must be an absolute path", path.display()))
}
