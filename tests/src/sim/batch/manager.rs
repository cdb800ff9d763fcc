//! One life of the manager: the queue and the exec hosts, wired as their actors wire them.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use fairing_actors::host::{self, Assignment, ExecHost, HostEvent};
use fairing_actors::job::{Batch, Caller, Effect, Queue, Ticket};
use fairing_actors::store::Change;
use fairing_messages::peer::{RequestId, SessionId};
use fairing_messages::report::ToHost;
use fairing_messages::request::{Answer, JobRequest};
use fairing_messages::{HostName, Timestamp};

use super::disk::Disk;
use super::scenario::{Sabotage, Scenario, user};
use super::world::{Agenda, Event};
use crate::sim::agenda::{Hop, up_to};

const SLOWEST_COMMIT: Duration = Duration::from_millis(500);

enum Letter {
    ToQueue(HostName, Vec<HostEvent>),
    ToHost(HostName, Vec<Assignment>),
}

pub struct Manager {
    pub queue: Queue,
    pub hosts: BTreeMap<HostName, ExecHost>,
    letters: VecDeque<Letter>,
    /// The queue's own come with the effects that wait for them.
    pub commits: VecDeque<(Vec<Change>, Option<Vec<Effect>>)>,
    pub answers: Vec<(usize, Answer)>,
    needs_flush: bool,
    answers_early: bool,
}

fn timestamp(agenda: &Agenda) -> Timestamp {
    Timestamp::default().after(agenda.now)
}

impl Manager {
    pub fn start(scenario: &Scenario, disk: &Disk, agenda: &mut Agenda) -> Self {
        let (mut recovered, settings) = (disk.recover(), &scenario.settings);
        let queue = Queue::recover(&mut recovered, settings, timestamp(agenda));
        let hosts = recovered.hosts.into_iter();
        let hosts =
            hosts.map(|host| (host.name.clone(), ExecHost::new(host, settings.clone(), agenda.instant())));
        let (letters, commits, answers, needs_flush) = Default::default();
        let answers_early = scenario.sabotage == Some(Sabotage::AnswersOutrunTheDisk);
        let mut manager =
            Self { queue, hosts: hosts.collect(), letters, commits, answers, needs_flush, answers_early };
        // Hosts hear of their recovered jobs before any report can reach them.
        let Batch { changes, effects } = manager.queue.take_batch(timestamp(agenda));
        manager.commit(changes, None, agenda);
        manager.perform(effects, agenda);
        while !manager.letters.is_empty() {
            manager.deliver_letter(agenda);
        }
        manager
    }

    /// Its answer bears the same number.
    pub fn ask(&mut self, number: usize, request: JobRequest, agenda: &Agenda) {
        let (host, session) = (HostName::least(), SessionId(number as u64));
        let ticket = Ticket { host: host.clone(), request: RequestId { session, number: 0 } };
        let caller = Caller { user: user(), host, is_on_admin_host: true, is_admin: true };
        self.queue.on_request(ticket, &caller, request, timestamp(agenda), agenda.instant());
        self.needs_flush = true;
    }

    pub fn deliver_letter(&mut self, agenda: &Agenda) {
        match self.letters.pop_front() {
            Some(Letter::ToQueue(host, events)) => {
                events.into_iter().for_each(|event| self.queue.on_host(&host, event, timestamp(agenda)));
                self.needs_flush = true;
            }
            Some(Letter::ToHost(name, assignments)) => {
                self.hosts.entry(name).and_modify(|host| host.on_assignments(assignments));
            }
            None => {}
        }
    }

    pub fn perform(&mut self, effects: Vec<Effect>, agenda: &mut Agenda) {
        let mut assignments: BTreeMap<HostName, Vec<_>> = BTreeMap::new();
        for effect in effects {
            match effect {
                Effect::Answer(ticket, answer) => {
                    self.answers.push((ticket.request.session.0 as usize, answer))
                }
                Effect::Assign(host, assignment) => assignments.entry(host).or_default().push(assignment),
                Effect::Event(_) => {}
            }
        }
        assignments.into_iter().for_each(|(host, list)| self.post(Letter::ToHost(host, list), agenda));
    }

    fn post(&mut self, letter: Letter, agenda: &mut Agenda) {
        self.letters.push_back(letter);
        agenda.across(Hop::Mailbox, Event::Letter);
    }

    fn commit(&mut self, changes: Vec<Change>, effects: Option<Vec<Effect>>, agenda: &mut Agenda) {
        self.commits.push_back((changes, effects));
        let delay = up_to(SLOWEST_COMMIT, &mut agenda.rng);
        agenda.after(delay, Event::Commit);
    }

    /// Returns the messages for hosts.
    pub fn settle(&mut self, agenda: &mut Agenda) -> Vec<(HostName, ToHost)> {
        let mut mail = Vec::new();
        let effects: Vec<_> =
            self.hosts.iter_mut().map(|(name, host)| (name.clone(), host.take_effects())).collect();
        for (name, effects) in effects {
            let mut events = Vec::new();
            for effect in effects {
                match effect {
                    host::Effect::Send(message) => mail.push((name.clone(), message)),
                    host::Effect::Event(event) => events.push(event),
                    host::Effect::Store(record) => self.commit(vec![Change::Host(record)], None, agenda),
                    host::Effect::Report(_) => {}
                    host::Effect::Gone => {
                        self.hosts.remove(&name);
                        self.commit(vec![Change::HostGone(name.clone())], None, agenda);
                    }
                }
            }
            if !events.is_empty() {
                self.post(Letter::ToQueue(name, events), agenda);
            }
        }
        if self.commits.iter().all(|(_, effects)| effects.is_none()) && std::mem::take(&mut self.needs_flush)
        {
            self.flush(agenda);
        }
        mail
    }

    fn flush(&mut self, agenda: &mut Agenda) {
        let Batch { changes, mut effects } = self.queue.take_batch(timestamp(agenda));
        if changes.is_empty() || self.answers_early {
            self.perform(std::mem::take(&mut effects), agenda);
        }
        if !changes.is_empty() {
            self.needs_flush = true;
            self.commit(changes, Some(effects), agenda);
        }
    }

    pub fn deadline(&self, agenda: &Agenda) -> Option<Instant> {
        let wait = |at: Timestamp| Duration::from_millis(at.0.saturating_sub(timestamp(agenda).0));
        let batch =
            self.queue.next_batch().filter(|_| !self.needs_flush).map(|at| agenda.instant() + wait(at));
        self.hosts.values().filter_map(ExecHost::deadline).chain(batch).min()
    }

    pub fn tick(&mut self, agenda: &Agenda) {
        let now = agenda.instant();
        let due = self.hosts.values_mut().filter(|host| host.deadline().is_some_and(|at| at <= now));
        due.for_each(|host| host.tick(now));
        self.needs_flush |= self.queue.next_batch().is_some_and(|at| at <= timestamp(agenda));
    }
}
