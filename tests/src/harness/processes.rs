//! Finding the processes that descend from a test, wherever they have been reparented.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub arguments: Vec<String>,
    /// The `FAIRING_JOB_ID` that it started with.
    pub job: Option<u64>,
}

impl Process {
    /// Every live process whose environment names something in this folder, which only its test knows.
    pub(super) fn all_under(folder: &Path) -> Vec<Self> {
        let mark = [b"=", folder.as_os_str().as_bytes(), b"/"].concat();
        let examine = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
            let environment = fs::read(entry.path().join("environ")).ok()?;
            environment.windows(mark.len()).find(|window| *window == mark)?;
            let job =
                strings(&environment).find_map(|entry| entry.strip_prefix("FAIRING_JOB_ID=")?.parse().ok());
            let arguments = strings(&fs::read(entry.path().join("cmdline")).ok()?).collect();
            let status = fs::read_to_string(entry.path().join("status")).ok()?;
            let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?;
            Some(Self { pid, parent: Pid::from_raw(parent), arguments, job })
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(examine).collect()
    }

    pub fn is_keeper(&self) -> bool {
        self.arguments.first().is_some_and(|name| name == "fairing-keeper")
    }

    pub fn is_step_server(&self) -> bool {
        self.arguments.first().is_some_and(|name| name == "fairing-step")
    }

    /// Does nothing if it has ended.
    pub fn signal(&self, signal: Signal) {
        let _ = kill(self.pid, signal);
    }
}

fn strings(bytes: &[u8]) -> impl Iterator<Item = String> {
    let bytes = bytes.strip_suffix(b"\0").unwrap_or(bytes);
    bytes.split(|&byte| byte == 0).map(|string| String::from_utf8_lossy(string).into())
}
