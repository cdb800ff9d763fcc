//! Whether this host can start jobs: noticing that it cannot, and finding out when it can again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_messages::job::{JobRecord, JobSpec, LaunchError, Program, User};
use fairing_messages::keeper::Definition;
use fairing_messages::{AttemptId, HostName, JobId, JobKey, TaskId, Timestamp};

use super::Role;

/// A probe is a seat like any other, of which the manager never hears. No job has its id.
pub const PROBE: AttemptId = AttemptId { task: TaskId { job: JobId(0), index: 0 }, number: 1 };

const IN_A_ROW: u64 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const FAILURES_KEPT: usize = 256;

/// A launch's place among those of its kind. Each kind has a row of its own, or else a prolog that
/// works would hide that no program starts.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    kind: usize,
    number: u64,
}

#[derive(Default)]
struct Row {
    launches: u64,
    /// Launches overlap, so they need not fail in order.
    failed: BTreeSet<u64>,
}

#[derive(Default)]
pub struct Health {
    rows: [Row; 5],
    fault: Option<LaunchError>,
    pause: Duration,
    probe_at: Option<Instant>,
}

impl Health {
    pub fn ticket(&mut self, role: Role) -> Ticket {
        let kind = match role {
            Role::Prolog => 0,
            Role::Program => 1,
            Role::Step(_) => 2,
            Role::Notice => 3,
            Role::Epilog => 4,
        };
        self.rows[kind].launches += 1;
        Ticket { kind, number: self.rows[kind].launches }
    }

    pub fn on_failure(&mut self, Ticket { kind, number }: Ticket, error: &LaunchError, now: Instant) {
        if !error.is_hosts_fault() {
            return;
        }
        let failed = &mut self.rows[kind].failed;
        failed.insert(number);
        let has_failed = |number: &u64| failed.contains(number);
        let run = (0..number).rev().take_while(has_failed).chain((number..).take_while(has_failed)).count();
        if failed.len() > FAILURES_KEPT {
            failed.pop_first();
        }
        if run as u64 >= IN_A_ROW && self.fault.replace(error.clone()).is_none() {
            (self.pause, self.probe_at) = (FIRST_PAUSE, Some(now + FIRST_PAUSE));
        }
    }

    pub fn on_probed(&mut self, error: Option<LaunchError>, now: Instant) {
        self.fault = error;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        self.probe_at = self.fault.as_ref().map(|_| now + self.pause);
        self.rows.iter_mut().for_each(|row| row.failed.clear());
    }

    /// New settings may have been the cure.
    pub fn probe_now(&mut self, now: Instant) {
        self.probe_at = self.probe_at.map(|_| now);
    }

    pub fn take_due_probe(&mut self, now: Instant) -> bool {
        self.probe_at.take_if(|at| *at <= now).is_some()
    }

    pub fn fault(&self) -> Option<&LaunchError> {
        self.fault.as_ref()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.probe_at
    }
}

/// An empty script of the keeper's own user.
pub fn probe_job(owner: User, origin: HostName) -> Arc<Definition> {
    let spec = JobSpec { name: "probe".into(), ..JobSpec::default() };
    let program = Program { script: Some(Arc::default()), directory: "/".into(), ..Program::default() };
    Arc::new(Definition {
        record: JobRecord { id: PROBE.task.job, owner, origin, submitted: Timestamp::default(), spec },
        key: JobKey([0; 16]),
        program: Some(Arc::new(program)),
    })
}
