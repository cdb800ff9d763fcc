//! A test's own folder, and the commands that run in it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGTERM};
use tempfile::TempDir;

use super::programs::fairing_binary;
use super::wait::poll;
use super::{Command, Process, wait_until};

/// On every command's `PATH`. `await FILE` is how a job waits for the test's [`Sandbox::touch`].
const AWAIT: &str = "#!/bin/sh\nuntil [ -e \"$1\" ]; do sleep 0.05; done\n";
const END_WITHIN: Duration = Duration::from_secs(30);

/// Dropping it ends every process that descends from its commands, and removes the folder.
pub struct Sandbox {
    root: TempDir,
}

impl Default for Sandbox {
    fn default() -> Self {
        let sandbox = Self { root: tempfile::Builder::new().prefix("fairing-test-").tempdir().unwrap() };
        // Some tests run commands as other users.
        for (name, mode) in [("", 0o755), ("bin", 0o755), ("work", 0o777), ("tmp", 0o1777)] {
            fs::create_dir_all(sandbox.root().join(name)).unwrap();
            fs::set_permissions(sandbox.root().join(name), Permissions::from_mode(mode)).unwrap();
        }
        let script = sandbox.root().join("bin/await");
        fs::write(&script, AWAIT).unwrap();
        fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
        sandbox.install(&fairing_binary());
        sandbox
    }
}

impl Sandbox {
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Puts a program on the commands' `PATH`, where every user can reach it.
    pub fn install(&self, program: &Path) {
        let installed = self.root().join("bin").join(program.file_name().unwrap());
        if fs::hard_link(program, &installed).is_err() {
            // A file that this process wrote could be held open by another thread's fork, and not be run.
            Command::new("install").arg(program).arg(installed).ok();
        }
    }

    /// It starts in the working folder, with nothing of the environment that the tests were started in.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let path = format!("{}/bin:/usr/bin:/bin:/usr/sbin:/sbin", self.root().display());
        let inherited = ["RUST_LOG", "RUST_BACKTRACE"].map(|name| Some((name, std::env::var_os(name)?)));
        Command::new(program)
            .with(|command| command.env_clear().envs(inherited.into_iter().flatten()))
            .folder(self.path(""))
            .env("PATH", path)
            .env("HOME", self.path(""))
            .env("TMPDIR", self.root().join("tmp"))
            // MPI libraries would otherwise listen on every interface of the machine.
            .env("UCX_NET_DEVICES", "lo")
            .env("FI_TCP_IFACE", "lo")
    }

    /// With no `FAIRING_DIR`. [`super::Cluster::fairing`] has one.
    pub fn fairing(&self, words: impl AsRef<str>) -> Command {
        self.command("fairing").words(words)
    }

    /// A path in the working folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root().join("work").join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.path(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    }

    pub fn touch(&self, name: impl AsRef<Path>) {
        self.write(name, "");
    }

    #[track_caller]
    pub fn await_file(&self, name: impl AsRef<Path>) {
        let path = self.path(name);
        wait_until(path.display(), || path.exists());
    }

    /// Agents, keepers, clients, step servers and jobs.
    pub fn processes(&self) -> Vec<Process> {
        Process::all_under(self.root())
    }

    /// Keepers are asked and not killed, so that they remove their cgroups and shared memory.
    pub(super) fn end_processes(&self) {
        let signal_all = |for_keepers| {
            let processes = self.processes();
            for process in &processes {
                process.signal(if process.is_keeper() { for_keepers } else { SIGKILL });
                process.signal(SIGCONT);
            }
            processes.is_empty().then_some(())
        };
        poll(END_WITHIN, || signal_all(SIGTERM)).or_else(|| poll(END_WITHIN, || signal_all(SIGKILL)));
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end_processes();
    }
}
