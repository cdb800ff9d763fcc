//! A private cluster of real agent processes on this machine, which ends with the process that made it.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fairing_messages::host::HostState;
use fairing_messages::request::{Reply, Request};
use nix::sys::signal::Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use tempfile::TempDir;

use crate::client::Client;
use crate::config::Config;
use crate::gpus;
use crate::home::{self, Home};
use crate::sys::{self, Signals};

pub const MAX_HOSTS: u32 = 1024;
const READY_WITHIN: Duration = Duration::from_secs(120);
const LOOK_EVERY: Duration = Duration::from_millis(2);

pub struct LocalCluster {
    agents: Vec<(Home, Child)>,
    folder: TempDir,
}

impl LocalCluster {
    /// Starts agents `n1` to `nN` from this binary, and returns once all of them take work.
    pub fn start(hosts: u32, slots: Option<u32>, config: Option<&Path>) -> Result<Self> {
        ensure!((1..=MAX_HOSTS).contains(&hosts), "a private cluster has between 1 and {MAX_HOSTS} hosts");
        let folder = tempfile::Builder::new()
            .prefix("fairing-")
            .tempdir()
            .context("cannot make a temporary folder")?;
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755))?;
        let (mut cluster, deadline) = (Self { agents: Vec::new(), folder }, Instant::now() + READY_WITHIN);
        let settings = config.map(Config::read).transpose()?.unwrap_or_default();
        let slots = slots.or(settings.slots).unwrap_or_else(crate::hardware::processors);
        let all_gpus = gpus::of_machine(settings.gpus.map(|each| each * hosts))?;
        let gpus = |host: u32| all_gpus.as_ref().map(|all| gpus::share(all, host as usize, hosts as usize));
        cluster.add_agent(slots, gpus(0), config, None)?;
        let mut client =
            cluster.wait_for(deadline, |cluster| Ok(Client::connect(cluster.home(), drop).ok()))?;
        if hosts > 1 {
            let Reply::Token(token) =
                client.ask(Request::Token { uses: hosts - 1, lifetime: READY_WITHIN })?
            else {
                bail!("no token")
            };
            let token_file = cluster.home().private().join("token");
            home::write_file(&token_file, crate::token::to_text(&token).as_bytes(), 0o600)?;
            (1..hosts)
                .try_for_each(|host| cluster.add_agent(slots, gpus(host), config, Some(&token_file)))?;
        }
        let mut hosts_up =
            || anyhow::Ok(client.hosts()?.iter().filter(|host| host.state == HostState::Up).count());
        cluster.wait_for(deadline, |_| Ok((hosts_up()? == hosts as usize).then_some(())))?;
        Ok(cluster)
    }

    /// The manager's folder.
    pub fn home(&self) -> Home {
        Home::new(self.folder.path().join("n1"))
    }

    /// This process's `PATH`, with this very binary first on it as `fairing` and under its other names.
    pub fn search_path(&self) -> std::io::Result<OsString> {
        let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        std::env::join_paths([self.home().commands()].into_iter().chain(std::env::split_paths(&inherited)))
            .map_err(std::io::Error::other)
    }

    /// Runs a command with this cluster as its own, and passes signals on to it. Also says whether
    /// the command died of Ctrl-C.
    pub fn run(&self, program: &OsString, arguments: &[OsString]) -> std::io::Result<(ExitStatus, bool)> {
        let mut command = Command::new(program);
        command.args(arguments).env("PATH", self.search_path()?).env(home::VARIABLE, self.home().path());
        // A job of another cluster means nothing to this one.
        let mut child = command.env_remove(crate::job_environment::JOB_ID).spawn()?;
        // Only now, or the command would inherit them blocked.
        let signals =
            Signals::catch_unless_nohup(&[SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2])?;
        let mut has_seen_ctrl_c = false;
        loop {
            if let Some(status) = child.try_wait()? {
                has_seen_ctrl_c |=
                    std::iter::from_fn(|| signals.next_signal()).any(|next| next == (SIGINT, true));
                return Ok((status, has_seen_ctrl_c && status.signal() == Some(libc::SIGINT)));
            }
            sys::poll(&mut [signals.poll_fd()], None)?;
            let next = signals.next_signal();
            has_seen_ctrl_c |= next == Some((SIGINT, true));
            // What a terminal sends, the command gets for itself.
            if let Some((signal, false)) = next.filter(|&(signal, _)| signal != SIGCHLD) {
                let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), signal);
            }
        }
    }

    fn add_agent(
        &mut self,
        slots: u32,
        gpus: Option<String>,
        config: Option<&Path>,
        token: Option<&Path>,
    ) -> Result<()> {
        let name = format!("n{}", self.agents.len() + 1);
        let home = Home::new(self.folder.path().join(&name));
        fs::create_dir(home.path())?;
        fs::set_permissions(home.path(), Permissions::from_mode(0o755))?;
        let mut agent = Command::new(std::env::current_exe()?);
        agent.args(["agent", "--private", "--name", &name, "--slots", &slots.to_string()]);
        agent.args(["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--dir"]).arg(home.path());
        agent.envs(gpus.map(|devices| (gpus::VISIBLE, devices)));
        for (option, path) in [("--config", config), ("--join", token)] {
            path.into_iter().for_each(|path| _ = agent.arg(option).arg(path));
        }
        let log = if std::env::var_os("RUST_LOG").is_some() {
            Stdio::inherit()
        } else {
            File::create(log_path(&home))?.into()
        };
        // In a process group of its own, so that Ctrl-C reaches the command and not the cluster under it.
        agent.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        self.agents.push((home, agent.spawn().context("cannot start an agent")?));
        Ok(())
    }

    fn wait_for<T>(
        &mut self,
        deadline: Instant,
        mut condition: impl FnMut(&Self) -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            for (home, agent) in &mut self.agents {
                if agent.try_wait()?.is_some() {
                    let log = fs::read_to_string(log_path(home)).unwrap_or_default();
                    bail!(
                        "an agent could not start: {}",
                        log.lines().last().unwrap_or_default().trim_start_matches("fairing: ")
                    );
                }
            }
            if let Some(value) = condition(self)? {
                return Ok(value);
            }
            ensure!(
                Instant::now() < deadline,
                "the private cluster was not ready within {} s",
                READY_WITHIN.as_secs()
            );
            std::thread::sleep(LOOK_EVERY);
        }
    }
}

fn log_path(home: &Home) -> PathBuf {
    home.path().join("agent.log")
}

impl Drop for LocalCluster {
    fn drop(&mut self) {
        for (_, agent) in &mut self.agents {
            drop(agent.stdin.take());
            // One that the command has stopped could never notice.
            if let Ok(None) = agent.try_wait() {
                let _ = nix::sys::signal::kill(
                    nix::unistd::Pid::from_raw(agent.id() as i32),
                    nix::sys::signal::SIGCONT,
                );
            }
        }
        for (home, agent) in &mut self.agents {
            let _ = (agent.wait(), crate::keeper::wait_until_gone(home));
        }
    }
}

/// Each agent removes its own folder, and the last the cluster's, in case their maker was killed.
pub(crate) fn remove_home(home: &Home) {
    let _ = fs::remove_dir_all(home.path());
    let _ = home.path().parent().map(fs::remove_dir);
}
