//! The links between the manager, the agents and the keepers, and what faults do to them.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fairing_actors::exec::custody;
use fairing_actors::exec::reporting::{Effect, Reporting};
use fairing_messages::host::{HostRecord, HostState, Load};
use fairing_messages::job::{JobSpec, Program, Standing, TaskRecord};
use fairing_messages::keeper::{FromKeeper, ToKeeper};
use fairing_messages::report::{FromHost, ToHost};
use fairing_messages::request::{HostChange, JobRequest, Submission, Target};
use fairing_messages::{HostName, JobKey, TaskId, Uptime};

use super::disk::Disk;
use super::keeper::Keeper;
use super::manager::Manager;
use super::referee::{Referee, Report, Violation};
use super::scenario::{Act, Fault, HOSTS, SECOND, SLOTS, Scenario, every_job, profile, spread};
use crate::sim::agenda::{self, Hop};
use crate::sim::host_name;

pub type Agenda = agenda::Agenda<Event>;

/// From the end of the last fault.
const CALM_WITHIN: Duration = Duration::from_secs(600);
/// Longer than a host may be silent.
const STAYS_CALM_FOR: Duration = Duration::from_secs(5);

/// A message waits in its queue, and its event takes whichever is first. So queues keep their order, and a
/// crash empties them.
pub enum Event {
    Act(Act),
    Heal(Fault),
    Letter,
    Commit,
    Carry(usize, Path),
    Keeper(usize, u32, custody::Event),
    Alarm,
    /// Hosts that have no link call again, and so do clients that have no answer.
    Retry,
}

#[derive(Clone, Copy)]
pub enum Path {
    Up,
    Down,
    ToKeeper,
    FromKeeper,
}

struct Host {
    name: HostName,
    agent: Option<Reporting>,
    keeper: Option<Keeper>,
    link: Option<(VecDeque<FromHost>, VecDeque<ToHost>)>,
    socket: Option<(VecDeque<ToKeeper>, VecDeque<FromKeeper>)>,
}

pub struct World<'a> {
    scenario: &'a Scenario,
    agenda: Agenda,
    uptime: Rc<Cell<Uptime>>,
    alarm: Option<Instant>,
    disk: Disk,
    manager: Option<Manager>,
    hosts: Vec<Host>,
    keepers_started: u32,
    /// Those in force, and how many times over.
    faults: BTreeMap<Fault, u32>,
    /// Each with whether it has been answered.
    requests: Vec<(JobRequest, bool)>,
    referee: Referee,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let (mut agenda, mut disk) = (Agenda::new(scenario.seed, true), Disk::default());
        scenario.acts.iter().for_each(|(at, act)| agenda.after(*at, Event::Act(act.clone())));
        agenda.after(Duration::ZERO, Event::Retry);
        let host = |name| Host { name, agent: None, keeper: None, link: None, socket: None };
        let hosts: Vec<_> = (0..HOSTS as u32).map(host_name).map(host).collect();
        for Host { name, .. } in &hosts {
            let record = HostRecord { profile: Some(profile()), ..HostRecord::new(name.clone(), Vec::new()) };
            disk.hosts.insert(name.clone(), record);
        }
        let (uptime, alarm, manager, keepers_started, faults, requests) = Default::default();
        let referee = Referee::new(scenario);
        Self {
            scenario,
            agenda,
            uptime,
            alarm,
            disk,
            manager,
            hosts,
            keepers_started,
            faults,
            requests,
            referee,
        }
    }

    pub fn run(mut self) -> Result<Report, Violation> {
        let last_act = self.scenario.acts.last().map_or(Duration::ZERO, |&(at, _)| at);
        while self.agenda.now <= last_act || !self.faults.is_empty() || self.manager.is_none() {
            self.step()?;
        }
        self.ask(JobRequest::Resume(every_job()));
        self.await_calm()?;
        // A slot that the scheduler has not got back would keep this waiting.
        let members = self.disk.hosts.len() as u32;
        self.submit(spread(members * SLOTS, members));
        self.await_calm()?;
        let until = self.agenda.now + STAYS_CALM_FOR;
        while self.agenda.now < until {
            self.pass_a_second()?;
            self.leftover().map(Violation::Relapse).map_or(Ok(()), Err)?;
        }
        Ok(Report { length: self.agenda.now, ..self.referee.report })
    }

    fn await_calm(&mut self) -> Result<(), Violation> {
        let give_up = self.agenda.now + CALM_WITHIN;
        while let Some(left) = self.leftover() {
            if self.agenda.now > give_up {
                return Err(Violation::Left(left));
            }
            let is_set_aside =
                |standing: &Standing| standing.requeued.values().any(|tries| tries.set_aside_by.is_some());
            if self.disk.jobs.values().any(|(_, standing)| is_set_aside(standing)) {
                self.ask(JobRequest::Release(every_job()));
            }
            self.pass_a_second()?;
        }
        Ok(())
    }

    fn pass_a_second(&mut self) -> Result<(), Violation> {
        let until = self.agenda.now + SECOND;
        while self.agenda.now < until {
            self.step()?;
        }
        Ok(())
    }

    fn leftover(&self) -> Option<String> {
        let manager = self.manager.as_ref().expect("faults are over");
        let job = self.disk.jobs.iter().find(|(_, (_, standing))| standing.ended.is_none());
        let job = job.map(|(&id, _)| format!("job {id}: {:?}", Vec::from_iter(self.disk.tasks_of(id))));
        let is_busy = manager.queue.live_jobs() > 0 || !manager.commits.is_empty();
        let is_asked = self.requests.iter().any(|(_, is_answered)| !is_answered);
        let mut records = manager.hosts.iter();
        let record = records.find(|(_, host)| !host.is_empty() || host.view().state != HostState::Up);
        let keeper =
            self.hosts.iter().find(|host| host.keeper.as_ref().is_some_and(|keeper| !keeper.is_empty()));
        job.or((is_busy || is_asked).then(|| "the queue".into()))
            .or(record.map(|(name, _)| format!("the manager's view of {name}")))
            .or(keeper.map(|host| format!("the keeper of {}", host.name)))
    }

    fn step(&mut self) -> Result<(), Violation> {
        let event = self.agenda.advance().expect("retries never end");
        self.uptime.set(Uptime(self.agenda.now));
        let (hosts, is_managers) = match event {
            Event::Letter | Event::Commit | Event::Carry(_, Path::Up) => (0..0, true),
            Event::Carry(host, _) | Event::Keeper(host, ..) => (host..host + 1, false),
            _ => (0..HOSTS, true),
        };
        match event {
            Event::Act(act) => self.act(act),
            Event::Heal(fault) => self.heal(fault),
            Event::Letter => self.manager.iter_mut().for_each(|manager| manager.deliver_letter(&self.agenda)),
            Event::Commit => self.commit(),
            Event::Carry(host, path) => _ = self.carry(host, path),
            Event::Keeper(host, life, event) => {
                if let Some(keeper) = &mut self.hosts[host].keeper {
                    keeper.on_event(life, event, &mut self.referee, &mut self.agenda);
                }
            }
            Event::Alarm => self.ring(),
            Event::Retry => self.retry(),
        }
        self.settle(hosts, is_managers);
        self.referee.violation.take().map_or(Ok(()), Err)
    }

    fn act(&mut self, act: Act) {
        match act {
            Act::Submit(spec) => self.submit(*spec),
            Act::Ask(host, request) => {
                let is_there = |task: &&TaskRecord| {
                    task.ended.is_none() && task.seats.iter().any(|seat| seat.host == self.hosts[host].name)
                };
                let there: Vec<_> =
                    self.disk.tasks.values().filter(is_there).map(|task| task.attempt.task).collect();
                let Some(TaskId { job, index }) = self.agenda.rng.choice(there) else { return };
                let is_one_task =
                    self.disk.jobs[&job].0.record.spec.array.is_some() && self.agenda.rng.bool();
                self.ask(request(vec![Target { job, index: is_one_task.then_some(index) }]));
            }
            Act::Remove(host) => {
                // It may be refused, as busy.
                self.exec_host(host).map(|record| record.change(HostChange::Remove, "root"));
            }
            Act::Suffer(fault, length) => {
                *self.faults.entry(fault).or_default() += 1;
                self.agenda.after(length, Event::Heal(fault));
                self.strike(fault);
            }
        }
    }

    fn submit(&mut self, spec: JobSpec) {
        let program = Program { arguments: vec!["work".into()], directory: "/".into(), ..Program::default() };
        let key = JobKey([self.requests.len() as u8; 16]);
        self.ask(JobRequest::Submit(
            Submission { key, spec, program: Some(program.into()), held: false }.into(),
        ));
    }

    fn ask(&mut self, request: JobRequest) {
        self.requests.push((request, false));
        self.send(self.requests.len() - 1);
    }

    fn send(&mut self, number: usize) {
        if let (Some(manager), (request, false)) = (&mut self.manager, &self.requests[number]) {
            self.referee.asked(request);
            manager.ask(number, request.clone(), &self.agenda);
        }
    }

    fn exec_host(&mut self, host: usize) -> Option<&mut fairing_actors::host::ExecHost> {
        self.manager.as_mut()?.hosts.get_mut(&self.hosts[host].name)
    }

    fn suffers(&self, faults: &[Fault]) -> bool {
        faults.iter().any(|fault| self.faults.contains_key(fault))
    }

    fn strike(&mut self, fault: Fault) {
        match fault {
            Fault::KilledManager => {
                self.manager = None;
                (0..HOSTS).for_each(|host| self.break_link(host));
            }
            Fault::BrokenLink(host) => self.break_link(host),
            Fault::KilledAgent(host) => {
                (self.hosts[host].agent, self.hosts[host].socket) = (None, None);
                self.break_link(host);
            }
            Fault::KilledKeeper(index) => {
                let host = &mut self.hosts[index];
                (host.keeper, host.socket) = (None, None);
                host.agent.iter_mut().for_each(|agent| agent.on_keeper_link(false));
                self.referee.wiped(index);
            }
            Fault::Reboot(host) => {
                // The manager is not told.
                self.hosts[host].link = None;
                [Fault::KilledAgent, Fault::KilledKeeper]
                    .into_iter()
                    .for_each(|part| self.strike(part(host)));
            }
            Fault::StalledDisk | Fault::Partition(_) | Fault::StoppedAgent(_) | Fault::FailingProlog(_) => {}
        }
    }

    fn break_link(&mut self, host: usize) {
        if self.hosts[host].link.take().is_some() {
            self.hosts[host].agent.iter_mut().for_each(|agent| agent.on_manager_link(false));
            self.exec_host(host).into_iter().for_each(|record| record.on_link_lost());
        }
    }

    fn heal(&mut self, fault: Fault) {
        self.faults.entry(fault).and_modify(|count| *count -= 1);
        self.faults.retain(|_, count| *count > 0);
        let commits = self.manager.as_ref().map_or(0, |manager| manager.commits.len());
        (0..commits).for_each(|_| self.agenda.across(Hop::Socket, Event::Commit));
        for (index, Host { link, socket, .. }) in self.hosts.iter().enumerate() {
            let link = link.iter().flat_map(|(up, down)| [(Path::Up, up.len()), (Path::Down, down.len())]);
            for (path, waiting) in link.chain(socket.iter().map(|(_, told)| (Path::FromKeeper, told.len()))) {
                (0..waiting).for_each(|_| self.agenda.across(Hop::Network, Event::Carry(index, path)));
            }
        }
    }

    fn retry(&mut self) {
        self.agenda.after(SECOND / 2, Event::Retry);
        if self.manager.is_none() && !self.suffers(&[Fault::KilledManager]) {
            self.manager = Some(Manager::start(self.scenario, &self.disk, &mut self.agenda));
            (0..self.requests.len()).for_each(|number| self.send(number));
        }
        (0..HOSTS).for_each(|host| self.revive(host));
    }

    fn revive(&mut self, index: usize) {
        use Fault::*;
        if self.suffers(&[KilledAgent(index), StoppedAgent(index), Reboot(index)]) {
            return;
        }
        let may_call = self.manager.is_some() && !self.suffers(&[BrokenLink(index), Partition(index)]);
        if !self.disk.is_member(&self.hosts[index].name) {
            // It learns of its removal when it calls, and ends its jobs.
            return if may_call { self.strike(Reboot(index)) } else { self.break_link(index) };
        }
        let (may_keep, uptime) = (!self.suffers(&[KilledKeeper(index)]), self.uptime.clone());
        let host = &mut self.hosts[index];
        let agent = host.agent.get_or_insert_with(|| {
            Reporting::new(host.name.clone(), profile(), move || uptime.get(), self.agenda.instant())
        });
        if may_keep && host.socket.is_none() {
            self.keepers_started += 1;
            let place = (index, host.name.clone());
            host.keeper.get_or_insert_with(|| {
                Keeper::start(self.scenario, place, self.keepers_started, &self.agenda)
            });
            host.socket = Some(Default::default());
            agent.on_keeper_link(true);
        }
        if may_call && host.link.is_none() {
            host.link = Some(Default::default());
            agent.on_manager_link(true);
            self.exec_host(index).into_iter().for_each(|record| record.on_link_lost());
        }
    }

    fn commit(&mut self) {
        let is_stalled = self.suffers(&[Fault::StalledDisk]);
        let Some(manager) = self.manager.as_mut().filter(|_| !is_stalled) else { return };
        let Some((changes, effects)) = manager.commits.pop_front() else { return };
        for change in changes {
            self.referee.stored(&change, &self.disk);
            self.disk.apply(change);
        }
        manager.perform(effects.unwrap_or_default(), &mut self.agenda);
    }

    fn carry(&mut self, index: usize, path: Path) -> Option<()> {
        let (is_cut, is_stopped) =
            (self.suffers(&[Fault::Partition(index)]), self.suffers(&[Fault::StoppedAgent(index)]));
        let (host, now) = (&mut self.hosts[index], self.agenda.instant());
        match path {
            Path::Up | Path::Down if is_cut => {}
            Path::Down | Path::FromKeeper if is_stopped => {}
            Path::Up => {
                let message = host.link.as_mut()?.0.pop_front()?;
                self.exec_host(index)?.on_message(message, now);
            }
            Path::Down => host.agent.as_mut()?.on_manager(host.link.as_mut()?.1.pop_front()?, now),
            Path::ToKeeper => {
                host.keeper.as_mut()?.on_message(host.socket.as_mut()?.0.pop_front()?, &self.agenda)
            }
            Path::FromKeeper => host.agent.as_mut()?.on_keeper(host.socket.as_mut()?.1.pop_front()?),
        }
        Some(())
    }

    fn ring(&mut self) {
        self.alarm.take_if(|at| *at <= self.agenda.instant());
        self.manager.iter_mut().for_each(|manager| manager.tick(&self.agenda));
        for (index, host) in self.hosts.iter_mut().enumerate() {
            host.keeper.iter_mut().for_each(|keeper| keeper.tick(&self.agenda));
            let agent =
                host.agent.as_mut().filter(|_| !self.faults.contains_key(&Fault::StoppedAgent(index)));
            agent.into_iter().for_each(|agent| agent.tick(self.agenda.instant()));
        }
    }

    /// Passes on what the state machines have left, and sets the alarm by their own deadlines.
    fn settle(&mut self, hosts: Range<usize>, is_managers: bool) {
        let deadlines = hosts.filter_map(|host| self.settle_host(host)).min();
        let deadline =
            deadlines.into_iter().chain(is_managers.then(|| self.settle_manager()).flatten()).min();
        if let Some(at) = deadline.filter(|&at| self.alarm.is_none_or(|set| at < set)) {
            self.alarm = Some(at);
            self.agenda.after(at.saturating_duration_since(self.agenda.instant()), Event::Alarm);
        }
    }

    fn settle_manager(&mut self) -> Option<Instant> {
        let manager = self.manager.as_mut()?;
        for (name, message) in manager.settle(&mut self.agenda) {
            let index = self.hosts.iter().position(|host| host.name == name).unwrap();
            self.hosts[index].link.iter_mut().for_each(|(_, down)| down.push_back(message.clone()));
            self.agenda.across(Hop::Network, Event::Carry(index, Path::Down));
        }
        for (number, answer) in manager.answers.drain(..) {
            self.referee.answered(number, &self.requests[number].0, &answer, &self.disk);
            self.requests[number].1 = true;
        }
        manager.deadline(&self.agenda)
    }

    fn settle_host(&mut self, index: usize) -> Option<Instant> {
        let (prolog_fails, is_stopped) =
            (self.suffers(&[Fault::FailingProlog(index)]), self.suffers(&[Fault::StoppedAgent(index)]));
        let (Host { agent, keeper, link, socket, .. }, agenda) = (&mut self.hosts[index], &mut self.agenda);
        if let Some(keeper) = keeper {
            for message in keeper.settle(prolog_fails, &mut self.referee, agenda) {
                socket.iter_mut().for_each(|(_, told)| told.push_back(message.clone()));
                agenda.across(Hop::Socket, Event::Carry(index, Path::FromKeeper));
            }
        }
        let mut agent = agent.as_mut().filter(|_| !is_stopped);
        while let Some(agent) = &mut agent
            && let effects = agent.take_effects()
            && !effects.is_empty()
        {
            for effect in effects {
                match effect {
                    Effect::TellManager(message) => {
                        link.iter_mut().for_each(|(up, _)| up.push_back(message.clone()));
                        agenda.across(Hop::Network, Event::Carry(index, Path::Up));
                    }
                    Effect::TellKeeper(message) => {
                        socket.iter_mut().for_each(|(orders, _)| orders.push_back(message.clone()));
                        agenda.across(Hop::Socket, Event::Carry(index, Path::ToKeeper));
                    }
                    Effect::Sense => agent.on_reading(Load::new(), profile().hardware),
                    Effect::StepGone(..) => {}
                }
            }
        }
        let keeper = keeper.as_ref().and_then(|keeper| keeper.deadline(agenda));
        agent.and_then(|agent| agent.deadline()).into_iter().chain(keeper).min()
    }
}
