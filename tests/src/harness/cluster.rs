//! Agents that were started one by one and joined by token, as an administrator would.

use std::ops::Deref;

use super::command::tail;
use super::wait::{DEADLINE, poll};
use super::{Agent, Command, Finished, Host, HostRow, Job, Process, Sandbox, wait_for, wait_until};

const IDLE_GAUGES: [&str; 5] = [
    "fairing_jobs_live",
    "fairing_steps",
    "fairing_fence_contexts",
    "fairing_fence_unexpected_frames",
    "fairing_pool_loans",
];

/// The first host is the manager. Dropping it leaves no process, cgroup or file behind.
pub struct Cluster {
    agents: Vec<Agent>,
    sandbox: Sandbox,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    /// Hosts `n1` to `nN`.
    #[track_caller]
    pub fn start(hosts: u32, slots: u32) -> Self {
        Self::start_with(hosts, slots, |host| host)
    }

    #[track_caller]
    pub fn start_with(hosts: u32, slots: u32, adjust: impl FnMut(Host) -> Host) -> Self {
        Self::of((1..=hosts).map(|number| Host::new(format!("n{number}"), slots)).map(adjust))
    }

    /// Returns once every host takes work.
    #[track_caller]
    pub fn of(hosts: impl IntoIterator<Item = Host>) -> Self {
        let mut cluster = Self { agents: Vec::new(), sandbox: Sandbox::default() };
        hosts.into_iter().for_each(|host| cluster.launch(host));
        cluster.await_up();
        cluster
    }

    #[track_caller]
    pub fn add(&mut self, host: Host) {
        self.launch(host);
        self.await_up();
    }

    fn launch(&mut self, host: Host) {
        let token = (!self.agents.is_empty()).then(|| self.fairing("token").ok());
        let agent = self.agents.push_mut(Agent::new(host, &self.sandbox));
        agent.spawn(&self.sandbox, token.as_deref());
        agent.await_socket();
    }

    pub fn agents(&self) -> &[Agent] {
        &self.agents
    }

    #[track_caller]
    fn position(&self, name: &str) -> usize {
        self.agents.iter().position(|agent| agent.name() == name).expect("there is no such host")
    }

    #[track_caller]
    pub fn agent(&self, name: &str) -> &Agent {
        &self.agents[self.position(name)]
    }

    #[track_caller]
    pub fn agent_mut(&mut self, name: &str) -> &mut Agent {
        let position = self.position(name);
        &mut self.agents[position]
    }

    /// Kills the agent if it is running, and starts a new one in its folder. Returns once that
    /// accepts clients, which is before the manager has heard from it.
    #[track_caller]
    pub fn restart(&mut self, name: &str) {
        self.start_again(name, None);
    }

    /// Like [`Self::restart`], with a new token.
    #[track_caller]
    pub fn rejoin(&mut self, name: &str) {
        self.start_again(name, Some(&self.fairing("token").ok()));
    }

    #[track_caller]
    fn start_again(&mut self, name: &str, token: Option<&str>) {
        let position = self.position(name);
        let agent = &mut self.agents[position];
        agent.kill();
        agent.spawn(&self.sandbox, token);
        agent.await_socket();
    }

    /// A client on the manager's host.
    pub fn fairing(&self, words: impl AsRef<str>) -> Command {
        self.agents[0].client(self).words(words)
    }

    /// A line for bash, on the manager's host, with the agent's commands ahead of any real scheduler's.
    pub fn shell(&self, line: impl AsRef<str>) -> Command {
        let script = format!("PATH=$FAIRING_DIR/bin:$PATH\n{}", line.as_ref());
        self.command("bash").words("-o pipefail -c").arg(script).env("FAIRING_DIR", self.agents[0].folder())
    }

    /// Root may submit there only if the manager has that host in `admin_hosts`.
    pub fn fairing_on(&self, name: &str, words: impl AsRef<str>) -> Command {
        self.agent(name).client(self).words(words)
    }

    #[track_caller]
    pub fn hosts(&self) -> Vec<HostRow> {
        self.fairing("hosts").json()
    }

    #[track_caller]
    pub fn host(&self, name: &str) -> HostRow {
        self.hosts().into_iter().find(|host| host.name == name).expect("there is no such host")
    }

    /// Waits until the host is in this state, with this in its reason.
    #[track_caller]
    pub fn await_host(&self, name: &str, state: &str, reason: &str) {
        let fits =
            |host: &HostRow| host.state == state && host.reason.as_deref().unwrap_or("").contains(reason);
        let found = poll(DEADLINE, || Some(self.host(name)).filter(fits));
        assert!(found.is_some(), "expected {state} with {reason:?}: {:?}", self.host(name));
    }

    /// Replaces the manager's file, and has it read again.
    pub fn reconfigure(&self, text: impl AsRef<[u8]>) -> Finished {
        std::fs::write(self.agents[0].folder().join("config.toml"), text).unwrap();
        self.fairing("config reload").run()
    }

    /// Every job, ended or not.
    #[track_caller]
    pub fn jobs(&self) -> Vec<Job> {
        self.fairing("jobs --all").json()
    }

    /// A row for each task that has started, and one for those that have not.
    #[track_caller]
    pub fn tasks(&self, id: u64) -> Vec<Job> {
        self.fairing(format!("jobs {id}")).json()
    }

    /// For a job that is not an array.
    #[track_caller]
    pub fn job(&self, id: u64) -> Job {
        let [job] = self.tasks(id).try_into().expect("the job should have one row");
        job
    }

    #[track_caller]
    pub fn await_state(&self, id: u64, state: &str) -> Job {
        let job = wait_for(format!("job {id} to be {state}"), || {
            Some(self.job(id)).filter(|job| job.state == state || job.ended.is_some())
        });
        assert_eq!(job.state, state, "{job:?}");
        job
    }

    /// Waits until `fairing why` says this about the job, and returns all that it says.
    #[track_caller]
    pub fn await_why(&self, id: u64, text: &str) -> String {
        let mut said = String::new();
        poll(DEADLINE, || {
            said = self.fairing(format!("why {id}")).ok();
            said.contains(text).then_some(())
        });
        assert!(said.contains(text), "expected {text:?} in {said:?}");
        said
    }

    /// Waits until the manager calls every running agent up.
    #[track_caller]
    pub fn await_up(&self) {
        wait_until("the hosts to be up", || {
            let hosts = self.hosts();
            let is_up = |agent: &Agent| hosts.iter().any(|row| row.name == agent.name() && row.state == "up");
            self.agents.iter().filter(|agent| agent.is_running()).all(is_up)
        });
    }

    /// The processes, cgroups and files that jobs have on any host.
    pub fn traces_of_jobs(&self) -> Vec<String> {
        let processes = self.processes().into_iter().filter(|process| process.job.is_some());
        let files = self.agents.iter().flat_map(Agent::job_files).map(|path| path.display().to_string());
        processes.map(|Process { pid, arguments, .. }| format!("{pid} {arguments:?}")).chain(files).collect()
    }

    /// Waits until no trace of a job is left, no slot is in use, and no agent holds a step or a buffer.
    #[track_caller]
    pub fn await_idle(&self) {
        let mut left = Vec::new();
        poll(DEADLINE, || {
            left = self.traces_of_jobs();
            left.extend(self.hosts().iter().filter(|row| row.used > 0).map(|row| format!("{row:?}")));
            for agent in self.agents.iter().filter(|agent| agent.is_running()) {
                let metrics = agent.metrics();
                let raised = IDLE_GAUGES.iter().filter(|gauge| metrics.get(gauge) != 0.0);
                left.extend(
                    raised.map(|gauge| format!("{gauge} {} on {}", metrics.get(gauge), agent.name())),
                );
            }
            left.is_empty().then_some(())
        });
        assert!(left.is_empty(), "the cluster is not idle: {left:#?}");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Agents go first, or they would start new keepers.
        self.agents.iter_mut().for_each(Agent::kill);
        self.sandbox.end_processes();
        for agent in &self.agents {
            agent.clear();
            if std::thread::panicking() {
                eprintln!("-- {}\n{}{}", agent.name(), tail(&agent.log()), tail(&agent.keeper_log()));
            }
        }
    }
}
