//! One host: its agent's process, and what its keeper keeps on the machine.

use std::ffi::OsString;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use serde::Deserialize;

use super::{Command, Metrics, Namespace, Process, Running, Sandbox, User, wait_for};

/// How to start an agent.
#[derive(Clone)]
pub struct Host {
    name: String,
    slots: u32,
    config: String,
    environment: Vec<(String, OsString)>,
    user: Option<User>,
    namespace: Option<Namespace>,
    keeps_mounts: bool,
    names_machine: bool,
    mounts: Option<String>,
    program: PathBuf,
}

impl Host {
    pub fn new(name: impl Into<String>, slots: u32) -> Self {
        let (config, environment, user, namespace, keeps_mounts, names_machine, mounts) = Default::default();
        let (name, program) = (name.into(), "fairing".into());
        Self {
            name,
            slots,
            config,
            environment,
            user,
            namespace,
            keeps_mounts,
            names_machine,
            mounts,
            program,
        }
    }

    /// A binary that has been built with extensions.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..self }
    }

    /// Adds a line to its configuration file.
    pub fn config(self, line: impl AsRef<str>) -> Self {
        Self { config: self.config + line.as_ref() + "\n", ..self }
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Needs root.
    pub fn user(self, user: &User) -> Self {
        Self { user: Some(user.clone()), ..self }
    }

    /// Runs this script first, in a mount namespace that is the host's own. Needs root.
    pub fn mounting(self, script: &str) -> Self {
        Self { mounts: Some(script.into()), ..self }
    }

    /// It cannot tell that other tests' agents share its machine. Needs root.
    pub fn alone(self) -> Self {
        self.mounting("mount -t tmpfs none /dev/shm")
    }

    /// `ip netns exec` also hides the cgroup file system, so such a host tracks jobs as their subreaper.
    pub fn namespace(self, namespace: &Namespace) -> Self {
        Self { namespace: Some(namespace.clone()), ..self }
    }

    /// Like [`Self::namespace`], and its processes take its name for the machine's.
    pub fn machine(self, namespace: &Namespace) -> Self {
        Self { names_machine: true, ..self.namespace(namespace) }
    }

    /// Like [`Self::namespace`], but it keeps its cgroups, and the machine's `/etc/hosts`.
    pub fn network_of(self, namespace: &Namespace) -> Self {
        Self { keeps_mounts: true, ..self.namespace(namespace) }
    }
}

pub struct Agent {
    host: Host,
    folder: PathBuf,
    process: Option<Running>,
    earlier_log: String,
}

/// What a keeper notes about itself, for its successor.
#[derive(Deserialize)]
struct KeeperNote {
    cgroup: Option<PathBuf>,
    memory_cgroup: Option<PathBuf>,
    cpu_cgroup: Option<PathBuf>,
    stems: Vec<PathBuf>,
}

impl KeeperNote {
    fn cgroups(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.cgroup, &self.memory_cgroup, &self.cpu_cgroup].into_iter().flatten()
    }
}

impl Agent {
    pub(super) fn new(host: Host, sandbox: &Sandbox) -> Self {
        let folder = sandbox.root().join("hosts").join(&host.name);
        Command::new("install").words("-d -m 755").arg(&folder).ok();
        fs::write(folder.join("config.toml"), &host.config).unwrap();
        std::os::unix::fs::chown(&folder, host.user.as_ref().map(|user| user.uid.as_raw()), None).unwrap();
        Self { host, folder, process: None, earlier_log: String::new() }
    }

    pub fn name(&self) -> &str {
        &self.host.name
    }

    /// Its `FAIRING_DIR`.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A client on this host, run by the agent's own user.
    pub(super) fn client(&self, sandbox: &Sandbox) -> Command {
        self.on_host(sandbox.command("fairing"))
    }

    fn on_host(&self, command: Command) -> Command {
        let command = self.host.user.iter().fold(command, Command::user).env("FAIRING_DIR", &self.folder);
        if self.host.namespace.is_none() {
            return command;
        }
        // These hosts use their real interfaces, and cannot know that they share their processors.
        command
            .with(|command| command.env_remove("UCX_NET_DEVICES").env_remove("FI_TCP_IFACE"))
            .env("OMPI_MCA_mpi_yield_when_idle", "1")
    }

    pub(super) fn spawn(&mut self, sandbox: &Sandbox, token: Option<&str>) {
        assert!(self.process.is_none(), "{} is running already", self.name());
        let Host { name, slots, namespace, environment, mounts, .. } = &self.host;
        let (command, address) = match (namespace, mounts) {
            (Some(namespace), _) if self.host.keeps_mounts => {
                (namespace.command_with_mounts(sandbox).arg("fairing"), namespace.address())
            }
            (Some(namespace), _) if self.host.names_machine => {
                let unshare = namespace.command(sandbox).words("unshare --uts sh -ec");
                (unshare.arg("hostname $0; exec fairing \"$@\"").arg(name), namespace.address())
            }
            (Some(namespace), _) => (namespace.command(sandbox).arg("fairing"), namespace.address()),
            (None, Some(script)) => {
                let unshare = sandbox.command("unshare").words("-m sh -ec");
                (unshare.arg(format!("{script}; exec fairing \"$@\"")).arg("sh"), Ipv4Addr::LOCALHOST)
            }
            (None, None) => (sandbox.command(&self.host.program), Ipv4Addr::LOCALHOST),
        };
        let mut command = self
            .on_host(command)
            .words(format!("agent --name {name} --slots {slots} --listen {address}:0 --metrics 127.0.0.1:0"))
            .arg("--config")
            .arg(self.folder.join("config.toml"))
            .with(|command| command.envs(environment.iter().cloned()));
        if let Some(token) = token {
            fs::write(self.folder.join("token"), token).unwrap();
            command = command.arg("--join").arg(self.folder.join("token"));
        }
        self.process = Some(command.spawn());
    }

    #[track_caller]
    pub(super) fn await_socket(&mut self) {
        let socket = self.folder.join("agent.sock");
        self.process().wait_for("the agent's socket", |_| UnixStream::connect(&socket).ok());
    }

    #[track_caller]
    fn process(&mut self) -> &mut Running {
        self.process.as_mut().expect("the agent is not running")
    }

    /// For `SIGSTOP` and `SIGCONT`.
    pub fn signal(&mut self, signal: Signal) {
        self.process().signal(signal);
    }

    /// `kill -9`. Its keeper and its jobs run on.
    pub fn kill(&mut self) {
        self.earlier_log.extend(self.process.take().map(|mut process| process.kill().stderr));
    }

    /// Asks it to stop, which it must do with success.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        self.earlier_log.extend(self.process.take().map(|process| process.finish().exits(0).stderr));
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// What every agent of this host has logged.
    pub fn log(&self) -> String {
        self.earlier_log.clone() + &self.process.as_ref().map(Running::stderr).unwrap_or_default()
    }

    pub fn keeper_log(&self) -> String {
        fs::read_to_string(self.folder.join("private/keeper.log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn keeper(&self) -> Process {
        let folder = self.folder.to_str().unwrap();
        let is_ours = |process: &Process| process.is_keeper() && process.arguments[1] == folder;
        let hosts = self.folder.parent().unwrap();
        // A child that has yet to start its program looks like its keeper.
        wait_for("a keeper", || {
            let found: Vec<_> = Process::all_under(hosts).into_iter().filter(is_ours).collect();
            found.iter().find(|process| found.iter().all(|other| other.pid != process.parent)).cloned()
        })
    }

    /// Those that the agent and its keeper have open.
    #[track_caller]
    pub fn descriptors(&self) -> usize {
        let pids = self.process.iter().map(Running::pid).chain([self.keeper().pid]);
        pids.map(|pid| entries(Path::new(&format!("/proc/{pid}/fd"))).count()).sum()
    }

    #[track_caller]
    pub fn metrics_address(&self) -> SocketAddr {
        // The manager knows the address too, but may be down, or not have heard of a restart.
        let log = self.log();
        let logged = log.split_whitespace().rev().find_map(|field| field.strip_prefix("metrics="));
        logged.expect("RUST_LOG must let `info` through").parse().unwrap()
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let address = self.metrics_address();
        match &self.host.namespace {
            Some(namespace) => namespace.enter(|| Metrics::scrape(address)),
            None => Metrics::scrape(address),
        }
    }

    fn keeper_note(&self) -> Option<KeeperNote> {
        serde_json::from_slice(&fs::read(self.folder.join("private/keeper.json")).ok()?).ok()
    }

    /// The cgroups, private folders and spooled scripts of its jobs.
    pub fn job_files(&self) -> Vec<PathBuf> {
        let Some(note) = self.keeper_note() else { return Vec::new() };
        let cgroups = note.cgroups().flat_map(|cgroup| entries(cgroup)).filter(|path| path.is_dir());
        let scratch = note.stems.iter().flat_map(|stem| {
            entries(stem.parent().unwrap()).filter(move |path| path.with_extension("") == *stem)
        });
        cgroups.chain(scratch).chain(entries(&self.folder.join("spool"))).collect()
    }

    /// Removes what a killed keeper could not. All processes must have ended.
    pub(super) fn clear(&self) {
        let note = self.keeper_note();
        self.job_files()
            .iter()
            .chain(note.iter().flat_map(KeeperNote::cgroups))
            .for_each(|path| remove(path));
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// `remove_dir_all` gives up on a cgroup, whose files cannot be removed and need not be.
fn remove(path: &Path) {
    if fs::remove_file(path).is_err() {
        entries(path).for_each(|entry| remove(&entry));
        let _ = fs::remove_dir(path);
    }
}
