//! One attempt's life on this host, from its prolog to its epilog.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_messages::job::{
    Cause, Exit, JobSignal, LaunchError, LaunchStage, Outcome, Reach, Resources, Usage,
};
use fairing_messages::keeper::{FromKeeper, JobsReport};
use fairing_messages::step::Plan;
use fairing_messages::{HostName, OsText, StepId};

use super::health::{Health, Ticket};
use super::{Effect, Grant, Role, Unit, Work, cores};

/// A job's stderr may be a FIFO that nobody reads.
const NOTICE_WITHIN: Duration = Duration::from_secs(5);
/// A script ends as soon as its step has failed, which is before the manager can have heard that a rank on
/// another host ran out of memory. So its seat waits this long for word of that.
const WORD_WITHIN: Duration = Duration::from_secs(1);
const ETIMEDOUT: i32 = 110;

/// What all seats share.
#[derive(Default)]
pub struct Commons {
    pub effects: Vec<Effect>,
    pub news: JobsReport,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    New,
    Prolog,
    Furnishing,
    /// Only being suspended keeps it here.
    Ready,
    Running,
    Vacating,
    Vacated,
    Epilog,
    Ended,
}

struct Launched {
    ticket: Ticket,
    cores: Vec<u32>,
}

pub struct Seat {
    pub grant: Arc<Grant>,
    first: bool,
    phase: Phase,
    was_seated: bool,
    /// It has been furnished, or will be once that or its program's launch is done.
    has_quarters: bool,
    furnishing: Option<Ticket>,
    units: BTreeMap<Role, Launched>,
    steps_seen: HashSet<StepId>,
    /// Steps that came while it was suspended.
    deferred: Vec<Arc<Plan>>,
    suspended_at: Option<Instant>,
    warn_at: Option<Instant>,
    limit_at: Option<Instant>,
    /// The end of the grace period, or of the time for a hook or the notice.
    kill_at: Option<Instant>,
    await_word_until: Option<Instant>,
    is_overdue: bool,
    has_had_notice: bool,
    /// Present once the seat has begun to end.
    pub outcome: Option<Outcome>,
    pub usage: Usage,
    /// The latest thing that went wrong through the host's fault.
    pub fault: Option<LaunchError>,
}

impl Seat {
    pub fn new(grant: Grant, first: bool) -> Self {
        Self {
            grant: Arc::new(grant),
            first,
            phase: Phase::New,
            was_seated: false,
            has_quarters: false,
            furnishing: None,
            units: BTreeMap::new(),
            steps_seen: HashSet::new(),
            deferred: Vec::new(),
            suspended_at: None,
            warn_at: None,
            limit_at: None,
            kill_at: None,
            await_word_until: None,
            is_overdue: false,
            has_had_notice: false,
            outcome: None,
            usage: Usage::default(),
            fault: None,
        }
    }

    pub fn was_seated(&self) -> bool {
        self.was_seated
    }

    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    pub fn is_in_prolog(&self) -> bool {
        self.phase == Phase::Prolog
    }

    fn runs_program(&self) -> bool {
        self.first && self.grant.definition.program.is_some()
    }

    /// Goes on for as long as there is nothing to wait for.
    pub fn advance(&mut self, commons: &mut Commons, now: Instant) {
        while self.units.is_empty() && self.furnishing.is_none() && self.await_word_until.is_none() {
            let (settings, outcome) = (&self.grant.settings, self.outcome.clone());
            self.phase = match (self.phase, outcome) {
                (Phase::New, None) if settings.prolog.is_some() => {
                    self.spawn_for(settings.hook_timeout, Work::Prolog, commons, now);
                    Phase::Prolog
                }
                (Phase::New | Phase::Prolog, None) if self.runs_program() => Phase::Ready,
                (Phase::New | Phase::Prolog, None) => {
                    (self.furnishing, self.has_quarters) = (Some(commons.health.ticket(Role::Program)), true);
                    commons.effects.push(Effect::Furnish(self.grant.clone()));
                    Phase::Furnishing
                }
                (Phase::Furnishing, None) => Phase::Ready,
                (Phase::Ready, None) if self.suspended_at.is_none() => {
                    self.begin(commons, now);
                    Phase::Running
                }
                (Phase::Vacating | Phase::Ended, _) | (_, None) => return,
                // Without a prolog there is nothing for an epilog to undo.
                (Phase::New | Phase::Epilog, Some(_)) => Phase::Ended,
                (Phase::Vacated, Some(Outcome { cause: Some(cause), .. })) if self.owes_notice(&cause) => {
                    self.has_had_notice = true;
                    self.spawn_for(NOTICE_WITHIN, Work::Notice(cause), commons, now);
                    Phase::Vacated
                }
                (Phase::Vacated, Some(outcome)) => {
                    if settings.epilog.is_some() {
                        self.spawn_for(settings.hook_timeout, Work::Epilog(outcome), commons, now);
                    }
                    Phase::Epilog
                }
                (_, Some(_)) if self.has_quarters => {
                    commons.effects.push(Effect::Vacate(self.grant.attempt));
                    Phase::Vacating
                }
                (_, Some(_)) => Phase::Vacated,
            };
        }
    }

    fn owes_notice(&self, cause: &Cause) -> bool {
        let is_limit = matches!(cause, Cause::Timeout { .. } | Cause::OutOfMemory { .. });
        is_limit && self.runs_program() && self.was_seated && !self.has_had_notice
    }

    fn begin(&mut self, commons: &mut Commons, now: Instant) {
        let (spec, settings) = (&self.grant.definition.record.spec, &self.grant.settings);
        if let Some(limit) = spec.resources.time {
            // The first seat's clock decides. The others act only if no word of it reaches them.
            let prolog = settings.prolog.as_ref().map_or(Duration::ZERO, |_| settings.hook_timeout);
            let slack = if self.first { Duration::ZERO } else { settings.kill_grace.saturating_add(prolog) };
            self.limit_at = now.checked_add(limit.saturating_add(slack));
            self.warn_at =
                spec.warning.and_then(|warning| now.checked_add(limit.saturating_sub(warning.before)));
        }
        if self.runs_program() {
            self.has_quarters = true;
            self.spawn(Work::Program, commons);
        }
        self.was_seated = true;
        commons.news.preparing.retain(|&attempt| attempt != self.grant.attempt);
        commons.news.seated.push(self.grant.attempt);
    }

    fn spawn(&mut self, work: Work, commons: &mut Commons) {
        let cores = if let Work::Step(_, cores) = &work { cores.concat() } else { Vec::new() };
        self.units.insert(work.role(), Launched { ticket: commons.health.ticket(work.role()), cores });
        commons.effects.push(Effect::Spawn(self.grant.clone(), work));
    }

    fn spawn_for(&mut self, time: Duration, work: Work, commons: &mut Commons, now: Instant) {
        (self.kill_at, self.is_overdue) = (now.checked_add(time), false);
        self.spawn(work, commons);
    }

    /// Says whether the step has a server here, or will get one.
    pub fn start_step(&mut self, plan: Arc<Plan>, host: &HostName, commons: &mut Commons) -> bool {
        let step = plan.outline.id;
        if self.units.contains_key(&Role::Step(step))
            || self.deferred.iter().any(|plan| plan.outline.id == step)
        {
            return true;
        }
        if self.phase != Phase::Running || self.outcome.is_some() || self.steps_seen.contains(&step) {
            return false;
        }
        if self.suspended_at.is_some() {
            self.deferred.push(plan);
            return true;
        }
        self.steps_seen.insert(step);
        let layout = &plan.outline.layout;
        let ranks = layout.position(host).map_or(0, |host| layout.ranks(host).len());
        let in_use = self.units.values().flat_map(|unit| &unit.cores);
        let cores = cores::for_step(&self.grant.cores, in_use, &plan, ranks);
        self.spawn(Work::Step(plan, cores), commons);
        true
    }

    fn each_unit(&self) -> impl Iterator<Item = Unit> + use<'_> {
        self.units.keys().map(|&role| Unit { attempt: self.grant.attempt, role })
    }

    pub fn signal(&self, signal: JobSignal, commons: &mut Commons) {
        let reached = self.each_unit().filter(|unit| match signal.reach {
            Reach::All => unit.role.is_tenant(),
            Reach::Shell => unit.role == Role::Program,
            Reach::Steps => matches!(unit.role, Role::Step(_)),
        });
        commons.effects.extend(reached.map(|unit| Effect::Signal(unit, signal)));
    }

    pub fn suspend(&mut self, commons: &mut Commons, now: Instant) {
        if self.outcome.is_none() && self.suspended_at.is_none() {
            self.suspended_at = Some(now);
            commons.effects.extend(self.was_seated.then_some(Effect::Suspend(self.grant.attempt, true)));
        }
    }

    /// Returns the steps that have waited for this.
    pub fn resume(&mut self, commons: &mut Commons, now: Instant) -> Vec<Arc<Plan>> {
        if let Some(since) = self.suspended_at.take() {
            for timer in [&mut self.warn_at, &mut self.limit_at] {
                *timer = timer.and_then(|at| at.checked_add(now - since));
            }
            commons.effects.extend(self.was_seated.then_some(Effect::Suspend(self.grant.attempt, false)));
        }
        std::mem::take(&mut self.deferred)
    }

    /// TERM, and KILL after the grace period.
    pub fn stop(&mut self, cause: Option<Cause>, commons: &mut Commons, now: Instant) {
        if self.end_with(cause, commons, now) {
            commons.effects.extend(self.each_unit().map(Effect::Terminate));
            (self.kill_at, self.is_overdue) = (now.checked_add(self.grant.settings.kill_grace), false);
        }
    }

    /// Leaves alone what runs after the job itself.
    pub fn kill(&mut self, cause: Option<Cause>, commons: &mut Commons, now: Instant) {
        self.end_with(cause, commons, now);
        if self.phase <= Phase::Running {
            self.kill_at = None;
            commons.effects.extend(self.each_unit().map(Effect::Kill));
        }
    }

    /// Says whether this is the beginning of the end. Later, only a limit can still explain a failure.
    fn end_with(&mut self, cause: Option<Cause>, commons: &mut Commons, now: Instant) -> bool {
        if let Some(outcome) = &mut self.outcome {
            let explains = match cause {
                Some(Cause::OutOfMemory { .. }) => true,
                Some(Cause::Timeout { .. }) => outcome.exit != Some(Exit::SUCCESS),
                _ => false,
            };
            if explains && outcome.cause.is_none() && self.phase != Phase::Ended {
                (outcome.cause, self.await_word_until) = (cause, None);
            }
            return false;
        }
        (self.outcome, self.warn_at, self.limit_at) = (Some(Outcome { exit: None, cause }), None, None);
        let refusals =
            self.resume(commons, now).into_iter().map(|plan| FromKeeper::StepGone(plan.outline.id, None));
        commons.effects.extend(refusals.map(Effect::Tell));
        true
    }

    pub fn on_furnished(&mut self, result: Result<(), LaunchError>, commons: &mut Commons, now: Instant) {
        if let (Some(ticket), Err(error)) = (self.furnishing.take(), result) {
            self.note_failure(ticket, &error, commons, now);
            self.fail(error, commons, now);
        }
    }

    pub fn fail(&mut self, error: LaunchError, commons: &mut Commons, now: Instant) {
        let exit = error.exit();
        self.end_with(Some(Cause::NotStarted(error)), commons, now);
        self.outcome.get_or_insert_default().exit = Some(exit);
    }

    fn note_failure(&mut self, ticket: Ticket, error: &LaunchError, commons: &mut Commons, now: Instant) {
        if error.is_hosts_fault() {
            self.fault = Some(error.clone());
        }
        commons.health.on_failure(ticket, error, now);
    }

    pub fn on_gone(
        &mut self,
        role: Role,
        result: Result<Exit, LaunchError>,
        commons: &mut Commons,
        now: Instant,
    ) {
        let Some(Launched { ticket, .. }) = self.units.remove(&role) else { return };
        let settings = &self.grant.settings;
        let result = match role {
            // One that was stopped with its job has not failed.
            Role::Prolog if self.outcome.is_some() => Ok(Exit::SUCCESS),
            Role::Prolog => self.judge_hook(&settings.prolog, result),
            Role::Epilog => self.judge_hook(&settings.epilog, result),
            Role::Notice => Ok(Exit::SUCCESS),
            Role::Program | Role::Step(_) => result,
        };
        // A job that has used up its own memory can make any launch fail.
        let is_starved = matches!(self.outcome, Some(Outcome { cause: Some(Cause::OutOfMemory { .. }), .. }));
        if let Err(error) = &result
            && !(is_starved && role.is_tenant())
        {
            self.note_failure(ticket, error, commons, now);
        }
        match (role, result) {
            (Role::Step(step), result) => {
                commons.effects.push(Effect::Tell(FromKeeper::StepGone(step, result.err())))
            }
            // Ranks that were started from outside have run, so another host must not run the job again.
            (Role::Program, Err(error)) if error.is_hosts_fault() && !self.steps_seen.is_empty() => {
                self.fail(LaunchError { stage: LaunchStage::Execute, ..error }, commons, now)
            }
            (Role::Prolog | Role::Program, Err(error)) => self.fail(error, commons, now),
            (Role::Program, Ok(exit)) => {
                let Resources { ranks, cpus, memory, .. } = self.grant.definition.record.spec.resources;
                let has_other_hosts = self.grant.slots < ranks.saturating_mul(cpus);
                if self.end_with(None, commons, now) && exit != Exit::SUCCESS && memory > 0 && has_other_hosts
                {
                    self.await_word_until = Some(now + WORD_WITHIN);
                }
                self.outcome.get_or_insert_default().exit = Some(exit);
            }
            _ => {}
        }
        if role == Role::Program {
            self.kill(None, commons, now);
        }
        self.kill_at.take_if(|_| self.units.is_empty());
    }

    fn judge_hook(
        &self,
        path: &Option<OsText>,
        result: Result<Exit, LaunchError>,
    ) -> Result<Exit, LaunchError> {
        let (exit, errno) = match result {
            Ok(Exit::SUCCESS) => return result,
            Ok(_) if self.is_overdue => (None, ETIMEDOUT),
            Ok(exit) => (Some(exit), 0),
            Err(error) => (None, error.errno),
        };
        let subject = path.iter().map(|path| path.as_path().to_string_lossy()).collect();
        Err(LaunchError { stage: LaunchStage::Hook(exit), subject, errno })
    }

    pub fn on_used(&mut self, usage: Usage) -> bool {
        let is_current = self.phase <= Phase::Vacating;
        if is_current {
            // A sample can miss a process as it ends, so figures only grow.
            self.usage = Usage {
                cpu_micros: usage.cpu_micros.max(self.usage.cpu_micros),
                peak_memory: usage.peak_memory.max(self.usage.peak_memory),
                read: usage.read.max(self.usage.read),
                written: usage.written.max(self.usage.written),
            };
        }
        is_current
    }

    pub fn on_vacated(&mut self, usage: Usage) {
        self.on_used(usage);
        self.phase = Phase::Vacated;
    }

    pub fn tick(&mut self, commons: &mut Commons, now: Instant) {
        let is_due = |timer: &mut Option<Instant>| timer.take_if(|at| *at <= now).is_some();
        let spec = &self.grant.definition.record.spec;
        let (warning, limit) = (spec.warning, spec.resources.time);
        if self.suspended_at.is_none() && is_due(&mut self.warn_at) {
            warning.into_iter().for_each(|warning| self.signal(warning.signal, commons));
        }
        if self.suspended_at.is_none() && is_due(&mut self.limit_at) {
            self.stop(limit.map(|limit| Cause::Timeout { limit }), commons, now);
        }
        is_due(&mut self.await_word_until);
        if is_due(&mut self.kill_at) {
            self.is_overdue = true;
            commons.effects.extend(self.each_unit().map(Effect::Kill));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let clock = self.warn_at.or(self.limit_at).filter(|_| self.suspended_at.is_none());
        clock.into_iter().chain(self.kill_at).chain(self.await_word_until).min()
    }
}
