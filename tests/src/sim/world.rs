//! The event loop, and all that outlives an agent: ranks, lobbies and the network.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairing_actors::collective::Lobby;
use fairing_actors::collective::context::Input;
use fairing_actors::collective::lobby::{Call, Effect};
use fairing_actors::collective::supervisor::Event::{LinkLost, LinkUp, Local, Peer};
use fairing_messages::fence::{FromSupervisor, Group, Protocol, ToSupervisor};
use fairing_messages::step::{Departure, Outline};
use fairing_messages::{AttemptId, IndexSet, JobId, StepId, TaskId};

use super::agenda::{Agenda, Fifo, Hop};
use super::agent::{Address, Agent, Message};
use super::loans::Loans;
use super::network::{Network, Parcel};
use super::referee::{Caller, Referee};
use super::{Fault, Report, Sabotage, Scenario, Violation, host_name};

/// Far beyond every fault and deadline.
const END_OF_TIME: Duration = Duration::from_secs(3600);
/// How long the conductor takes to tell the hosts of an exit.
const DEPARTURE_DELAY: Duration = Duration::from_millis(100);

pub enum Event {
    Call(Caller),
    Departed(u32, Departure),
    Lobby(Address, Group, FromSupervisor, Bytes),
    Agent(Address, Message),
    /// The agent takes calls.
    Boot(Address),
    /// The step server finds the agent.
    Connect(Address),
    /// With the connection that it left on.
    Arrival(Option<u64>, Parcel),
    Notice {
        host: u32,
        peer: u32,
    },
    LinkUp {
        host: u32,
        peer: u32,
    },
    Fault(Fault),
}

/// What every host shares.
pub struct Surroundings<'a> {
    pub scenario: &'a Scenario,
    pub outline: Arc<Outline>,
    pub agenda: Agenda<Event>,
    pub network: Network,
    pub referee: Referee<'a>,
}

impl Surroundings<'_> {
    pub fn breaks(&self, rule: Sabotage) -> bool {
        self.scenario.sabotage == Some(rule)
    }
}

struct Host {
    lobby: Lobby<Caller>,
    /// Absent while the step server has no agent.
    to_agent: Option<Fifo>,
    agent: Agent,
}

pub struct World<'a> {
    hosts: Vec<Host>,
    loans: Loans,
    around: Surroundings<'a>,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let outline = Arc::new(Outline {
            id: StepId(1),
            attempt: AttemptId { task: TaskId { job: JobId(1), index: 0 }, number: 1 },
            origin: host_name(0),
            layout: scenario.layout.clone(),
            fence: scenario.options,
        });
        let mut agenda = Agenda::new(scenario.seed, scenario.jitter);
        let mut hosts = Vec::new();
        for host in 0..scenario.layout.host_count() {
            let address = Address { host, life: 0 };
            let lobby = Lobby::new(outline.clone(), host);
            hosts.push(Host { lobby, to_agent: None, agent: Agent::new(address) });
            agenda.after(Duration::ZERO, Event::Boot(address));
        }
        let referee = Referee::new(scenario, &mut agenda.rng);
        let around = Surroundings { scenario, outline, agenda, network: Network::default(), referee };
        Self { hosts, loans: Loans::default(), around }
    }

    pub fn run(mut self) -> Result<Report, Violation> {
        (0..self.around.scenario.layout.size()).for_each(|rank| self.go_on(rank, 0));
        while let Some(event) = self.around.agenda.advance() {
            if self.around.agenda.now > END_OF_TIME {
                return Err(Violation::Restless);
            }
            self.around.referee.counts.events += 1;
            self.handle(event)?;
        }
        let report = self.around.referee.finish()?;
        match (self.hosts.iter().map(|host| host.agent.contexts_alive()).sum(), self.loans.outstanding()) {
            (0, 0) => Ok(report),
            (0, loans) => Err(Violation::BuffersOnLoan(loans)),
            (contexts, _) => Err(Violation::ContextsAlive(contexts)),
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), Violation> {
        match event {
            Event::Lobby(agent, ..) | Event::Agent(agent, _) | Event::Boot(agent) | Event::Connect(agent)
                if self.hosts[agent.host as usize].agent.address != agent => {}
            Event::Call(caller) => return self.call(caller),
            Event::Departed(host, departure) => {
                return self.in_lobby(host, |lobby| lobby.departed(departure));
            }
            Event::Lobby(agent, group, message, payload) => {
                return self.in_lobby(agent.host, |lobby| lobby.on_supervisor(group, message, payload));
            }
            Event::Agent(agent, message) => return self.in_agent(agent.host, message),
            Event::Boot(agent) => {
                self.around.network.bring_up(agent.host);
                // Long enough for frames to arrive first.
                let delay = 10 * self.around.agenda.delay(Hop::Mailbox);
                self.around.agenda.after(delay, Event::Connect(agent));
            }
            Event::Connect(agent) => {
                let host = &mut self.hosts[agent.host as usize];
                let attach = Event::Agent(agent, Message::Attach(host.lobby.resume()));
                self.around.agenda.through(host.to_agent.insert(Fifo::default()), Hop::Socket, attach);
                return self.in_lobby(agent.host, |_| ());
            }
            Event::Arrival(connection, parcel) if self.around.network.carries(connection, &parcel) => {
                let Parcel { from, to, group, signal, mut payload, .. } = parcel;
                // Sharing what is forwarded whole keeps a ring of thousands within memory.
                let payload = if payload.len() == 1 { payload.remove(0) } else { self.loans.lend(&payload) };
                if self.around.breaks(Sabotage::KeepBuffers) {
                    std::mem::forget(payload.clone());
                }
                return self.in_agent(to, Message::Supervisor(Peer(from, group, signal, Ok(payload))));
            }
            Event::Arrival(..) => {}
            Event::Notice { host, peer } => return self.notice(host, peer),
            Event::LinkUp { host, peer } => return self.in_agent(host, Message::Supervisor(LinkUp(peer))),
            Event::Fault(fault) => self.strike(fault),
        }
        Ok(())
    }

    /// Sends `rank` on to its first fence from `from` on, or to its exit.
    fn go_on(&mut self, rank: u32, from: usize) {
        let Surroundings { scenario, agenda, referee, .. } = &mut self.around;
        let exit = scenario.exits.get(&rank).copied();
        let mut fences = scenario.fences.iter().enumerate().take(exit.unwrap_or(usize::MAX)).skip(from);
        if let Some((fence, plan)) = fences.find(|(_, fence)| fence.ranks.contains(rank)) {
            let delay = agenda.delay(Hop::Socket) + plan.late.get(&rank).copied().unwrap_or_default();
            agenda.after(delay, Event::Call(Caller { rank, fence }));
        } else if let Some(home) = exit.and(scenario.layout.host_of(rank)) {
            referee.on_exit(rank, agenda.now);
            let departure = self.hosts[home as usize].lobby.departure(rank, false);
            for host in 0..scenario.layout.host_count() {
                let delay = DEPARTURE_DELAY + agenda.delay(Hop::Network);
                agenda.after(delay, Event::Departed(host, departure.clone()));
            }
        }
    }

    fn call(&mut self, caller: Caller) -> Result<(), Violation> {
        let Surroundings { scenario, agenda, referee, .. } = &mut self.around;
        let (fence, now) = (&scenario.fences[caller.fence], agenda.instant());
        let (data, is_first) = referee.on_call(caller, agenda.now);
        if is_first {
            fence.faults.iter().for_each(|&(after, fault)| agenda.after(after, Event::Fault(fault)));
        }
        let group = Group { protocol: Protocol::Native, ranks: fence.ranks.clone() };
        let call = Call { caller, rank: Some(caller.rank), data, timeout: fence.timeout };
        let host = scenario.layout.host_of(caller.rank).expect("a rank of the step");
        self.in_lobby(host, |lobby| lobby.call(group, call, now))
    }

    fn in_lobby(&mut self, host: u32, act: impl FnOnce(&mut Lobby<Caller>)) -> Result<(), Violation> {
        let lobby = &mut self.hosts[host as usize].lobby;
        act(lobby);
        lobby.flush(self.around.agenda.instant());
        for effect in std::mem::take(&mut lobby.effects) {
            match effect {
                Effect::Supervisor(group, mut call, payload) => {
                    let Host { to_agent: Some(path), agent, .. } = &mut self.hosts[host as usize] else {
                        continue;
                    };
                    if let ToSupervisor::Wait(wait) = &mut call
                        && self.around.breaks(Sabotage::IgnoreMissingRanks)
                    {
                        wait.missing = IndexSet::default();
                    }
                    let message = Message::Supervisor(Local(group, call, Ok(self.loans.lend(&payload))));
                    self.around.agenda.through(path, Hop::Socket, Event::Agent(agent.address, message));
                }
                Effect::Answer(caller, sequence, result) => {
                    self.around.referee.on_answer(caller, sequence, result, self.around.agenda.now)?;
                    self.go_on(caller.rank, caller.fence + 1);
                }
                Effect::Fatal(_, error) => return Err(Violation::Fatal(error)),
            }
        }
        Ok(())
    }

    fn in_agent(&mut self, host: u32, message: Message) -> Result<(), Violation> {
        self.hosts[host as usize].agent.handle(message, &mut self.around)
    }

    fn notice(&mut self, host: u32, peer: u32) -> Result<(), Violation> {
        let Some(unsent) = self.around.network.notice(host, peer) else { return Ok(()) };
        self.around.referee.counts.links_lost += 1;
        let agent = self.hosts[host as usize].agent.address;
        for id in unsent.into_iter().filter_map(|parcel| parcel.context) {
            self.around.agenda.across(Hop::Mailbox, Event::Agent(agent, Message::Feed(id, Input::Sent)));
        }
        self.in_agent(host, Message::Supervisor(LinkLost(peer)))
    }

    fn strike(&mut self, fault: Fault) {
        let Surroundings { agenda, network, .. } = &mut self.around;
        match fault {
            Fault::Cut { hosts, lasts } => network.cut(hosts, lasts, agenda),
            Fault::Restart { host, lasts } => {
                let Host { to_agent, agent, .. } = &mut self.hosts[host as usize];
                (*to_agent, *agent) = (None, Agent::new(Address { host, life: agent.address.life + 1 }));
                network.take_down(host, agenda);
                agenda.after(lasts, Event::Boot(agent.address));
            }
            Fault::Panic { host } => self.hosts[host as usize].agent.kill_a_context(&mut self.around),
        }
    }
}
