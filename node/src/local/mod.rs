//! A private cluster of real agent processes, which ends with the process that made it.

mod allocation;

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fairing_messages::host::{HostState, HostView};
use fairing_messages::request::{Reply, Request};
use nix::sys::signal::Signal::{self, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use tempfile::TempDir;

pub use self::allocation::allocated_node;
use crate::client::Client;
use crate::config::Config;
use crate::gpus;
use crate::home::{self, Home};
use crate::sys::{self, Signals};

pub const MAX_HOSTS: u32 = 1024;
const READY_WITHIN: Duration = Duration::from_secs(120);
/// For an `srun` whose input has ended. One that has not got its step yet would wait on.
const SRUN_ENDS_WITHIN: Duration = Duration::from_secs(20);

pub struct LocalCluster {
    /// The first is the manager.
    agents: Vec<(Home, Child)>,
    /// It stands for the agents on the nodes of an allocation.
    srun: Option<Child>,
    ready_by: Instant,
    folder: TempDir,
}

impl LocalCluster {
    /// Starts agents `n1` to `nN` from this binary, and returns once all of them have reported.
    pub fn start(hosts: u32, slots: Option<u32>, config: Option<&Path>) -> Result<Self> {
        ensure!((1..=MAX_HOSTS).contains(&hosts), "a private cluster has between 1 and {MAX_HOSTS} hosts");
        let settings = config.map(Config::read).transpose()?.unwrap_or_default();
        let slots = slots.or(settings.slots).unwrap_or_else(crate::hardware::processors);
        let all_gpus = gpus::of_machine(settings.gpus.map(|each| each * hosts))?;
        let host = |index: u32| Host {
            name: format!("n{}", index + 1),
            slots,
            gpus: all_gpus.as_ref().map(|all| gpus::share(all, index as usize, hosts as usize)),
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            config,
        };
        let (mut cluster, mut client) = Self::found(host(0))?;
        if hosts > 1 {
            let token_file = cluster.home().private().join("token");
            home::write_file(&token_file, token(&mut client, hosts - 1)?.as_bytes(), 0o600)?;
            (1..hosts).try_for_each(|index| cluster.add_agent(host(index), Some(&token_file)))?;
        }
        cluster.with_hosts_up(hosts, client)
    }

    /// An agent on each node of this process's Slurm allocation, and here a manager that runs no jobs.
    pub fn in_allocation(config: Option<&Path>) -> Result<Self> {
        let settings = config.map(Config::read).transpose()?.unwrap_or_default();
        let nodes = allocation::node_count()?;
        let mut srun = allocation::srun(nodes, &settings)?;
        let listen = settings.listen.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        let manager = Host { name: "manager".into(), slots: 0, gpus: Some(String::new()), listen, config };
        let (mut cluster, mut client) = Self::found(manager)?;
        let srun = spawn(&mut srun, &cluster.srun_log()).context("cannot start srun")?;
        let token = token(&mut client, nodes)?;
        // An srun that has failed already will be asked why.
        let _ = cluster.srun.insert(srun).stdin.as_ref().map(|mut input| writeln!(input, "{token}"));
        cluster.with_hosts_up(nodes + 1, client)
    }

    fn found(manager: Host<'_>) -> Result<(Self, Client)> {
        let ready_by = Instant::now() + READY_WITHIN;
        let mut cluster = Self { agents: Vec::new(), srun: None, ready_by, folder: temporary_folder()? };
        cluster.add_agent(manager, None)?;
        let client = cluster.wait_for(|cluster| Ok(Client::connect(cluster.home(), drop).ok()))?;
        Ok((cluster, client))
    }

    fn with_hosts_up(mut self, hosts: u32, mut client: Client) -> Result<Self> {
        // A load threshold or a health check can keep a host draining for any length of time.
        let is_up = |host: &&HostView| matches!(host.state, HostState::Up | HostState::Draining);
        let mut hosts_up = || anyhow::Ok(client.hosts()?.iter().filter(is_up).count());
        self.wait_for(|_| Ok((hosts_up()? == hosts as usize).then_some(())))?;
        Ok(self)
    }

    /// The manager's folder.
    pub fn home(&self) -> Home {
        self.agents[0].0.clone()
    }

    /// This process's `PATH`, with this very binary first on it as `fairing` and under its other names.
    pub fn search_path(&self) -> std::io::Result<OsString> {
        let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        std::env::join_paths([self.home().commands()].into_iter().chain(std::env::split_paths(&inherited)))
            .map_err(std::io::Error::other)
    }

    /// Runs a command with this cluster as its own, and passes signals on to it. Also says whether
    /// the command died of Ctrl-C.
    pub fn run(&mut self, program: &OsString, arguments: &[OsString]) -> std::io::Result<(ExitStatus, bool)> {
        let mut command = Command::new(program);
        command.args(arguments).env("PATH", self.search_path()?).env(home::VARIABLE, self.home().path());
        if self.srun.is_some() {
            allocation::hide_from(&mut command);
        }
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
            if !self.is_abandoned() && self.srun_has_ended()? {
                // No job can run any more, and the manager's end is what tells every client.
                drop(self.agents[0].1.stdin.take());
                send(SIGTERM, &child);
            }
            sys::poll(&mut [signals.poll_fd()], None)?;
            let next = signals.next_signal();
            has_seen_ctrl_c |= next == Some((SIGINT, true));
            // What a terminal sends, the command gets for itself.
            if let Some((signal, false)) = next.filter(|&(signal, _)| signal != SIGCHLD) {
                send(signal, &child);
            }
        }
    }

    /// Whether the allocation has ended under the command.
    pub fn is_abandoned(&self) -> bool {
        self.agents[0].1.stdin.is_none()
    }

    fn srun_has_ended(&mut self) -> std::io::Result<bool> {
        self.srun.as_mut().map_or(Ok(false), |srun| Ok(srun.try_wait()?.is_some()))
    }

    fn add_agent(&mut self, host: Host<'_>, token: Option<&Path>) -> Result<()> {
        let Host { name, slots, gpus, listen, config } = host;
        let home = make_home(self.folder.path(), &name)?;
        let mut agent = Command::new(std::env::current_exe()?);
        agent.args(["agent", "--private", "--name", &name, "--slots", &slots.to_string()]);
        agent.args(["--listen", &listen.to_string(), "--metrics", "127.0.0.1:0", "--dir"]).arg(home.path());
        agent.envs(gpus.map(|devices| (gpus::VISIBLE, devices)));
        for (option, path) in [("--config", config), ("--join", token)] {
            path.into_iter().for_each(|path| _ = agent.arg(option).arg(path));
        }
        let agent = spawn(&mut agent, &log_path(&home)).context("cannot start an agent")?;
        self.agents.push((home, agent));
        Ok(())
    }

    /// In the manager's folder, which goes even if this process is killed.
    fn srun_log(&self) -> PathBuf {
        self.home().path().join("srun.log")
    }

    /// srun stays for as long as one of its tasks does, and only says that another has failed.
    fn check_srun(&mut self) -> Result<()> {
        let path = self.srun_log();
        let log = || String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        if self.srun.is_none() || !self.srun_has_ended()? && !log().contains("srun: error: ") {
            return Ok(());
        }
        // A task's own last words can arrive after the news of its exit, and they say more.
        self.end_srun();
        let log = log();
        let mut errors: Vec<&str> =
            log.lines().filter(|line| line.starts_with("fairing: ") || line.contains("error: ")).collect();
        errors.sort_by_key(|line| line.starts_with("srun: "));
        errors.dedup();
        errors.truncate(3);
        bail!("srun could not start an agent on every node: {}", errors.join("; "))
    }

    fn end_srun(&mut self) {
        let (Some(mut srun), began) = (self.srun.take(), Instant::now()) else { return };
        drop(srun.stdin.take());
        while let Ok(None) = srun.try_wait() {
            if began.elapsed() >= SRUN_ENDS_WITHIN {
                return send(SIGTERM, &srun);
            }
            pause(began);
        }
    }

    fn wait_for<T>(&mut self, mut condition: impl FnMut(&Self) -> Result<Option<T>>) -> Result<T> {
        let began = Instant::now();
        loop {
            self.check_srun()?;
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
                Instant::now() < self.ready_by,
                "the private cluster was not ready within {} s",
                READY_WITHIN.as_secs()
            );
            pause(began);
        }
    }
}

/// An agent on this machine.
struct Host<'a> {
    name: String,
    slots: u32,
    gpus: Option<String>,
    listen: SocketAddr,
    config: Option<&'a Path>,
}

/// Between two looks. It adds little to a short wait, and takes little from a long one.
fn pause(waiting_since: Instant) {
    let pause = waiting_since.elapsed() / 32;
    std::thread::sleep(pause.clamp(Duration::from_micros(200), Duration::from_millis(20)));
}

fn temporary_folder() -> Result<TempDir> {
    let folder =
        tempfile::Builder::new().prefix("fairing-").tempdir().context("cannot make a temporary folder")?;
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755))?;
    Ok(folder)
}

fn make_home(folder: &Path, name: &str) -> Result<Home> {
    let home = Home::new(folder.join(name));
    fs::create_dir(home.path())?;
    fs::set_permissions(home.path(), Permissions::from_mode(0o755))?;
    Ok(home)
}

fn token(manager: &mut Client, uses: u32) -> Result<String> {
    let Reply::Token(token) = manager.ask(Request::Token { uses, lifetime: READY_WITHIN })? else {
        bail!("no token")
    };
    Ok(crate::token::to_text(&token))
}

fn spawn(command: &mut Command, log: &Path) -> std::io::Result<Child> {
    let log =
        if std::env::var_os("RUST_LOG").is_some() { Stdio::inherit() } else { File::create(log)?.into() };
    // In a process group of its own, so that Ctrl-C reaches the command and not the cluster under it.
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn()
}

fn send(signal: Signal, child: &Child) {
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), signal);
}

fn log_path(home: &Home) -> PathBuf {
    home.path().join("agent.log")
}

impl Drop for LocalCluster {
    fn drop(&mut self) {
        for process in self.agents.iter_mut().map(|(_, agent)| agent).chain(&mut self.srun) {
            drop(process.stdin.take());
            // One that the command has stopped could never notice.
            if let Ok(None) = process.try_wait() {
                send(SIGCONT, process);
            }
        }
        for (home, agent) in &mut self.agents {
            let _ = (agent.wait(), crate::keeper::wait_until_gone(home));
        }
        self.end_srun();
    }
}

/// Each agent removes its own folder, and the last the cluster's, in case their maker was killed.
pub(crate) fn remove_home(home: &Home) {
    let _ = fs::remove_dir_all(home.path());
    let _ = home.path().parent().map(fs::remove_dir);
}
