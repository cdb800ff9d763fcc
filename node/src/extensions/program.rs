//! A site's program, run as the agent's own user.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use fairing_messages::HostName;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use crate::keeper::check_hook;

const MAX_LINE_BYTES: u64 = 4096;

pub struct Program {
    pub child: Child,
    pub output: Output,
    pub group: Group,
}

impl Program {
    pub async fn start(path: PathBuf, host: &HostName) -> io::Result<Self> {
        let mut command = Command::new(&path);
        command.env("FAIRING_HOST", host.as_str()).current_dir("/").process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        // Its file system may hang.
        tokio::task::spawn_blocking(move || check_hook(&path).and_then(|()| command.spawn()).map(Self::of))
            .await?
    }

    fn of(mut child: Child) -> Self {
        let group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let output = Output(BufReader::new(child.stdout.take().expect("it is piped")));
        Self { child, group, output }
    }
}

/// Dropping it kills the program and all that it has started.
pub struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

pub struct Output(BufReader<ChildStdout>);

impl Output {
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
