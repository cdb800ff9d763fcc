//! Adds attempts up into a statement.

use fairing_messages::accounts::{Grouping, Heading, Statement, Totals};
use fairing_messages::job::{JobRecord, Seat, TaskRecord};
use fairing_messages::request::Period;
use fairing_messages::{TaskId, Timestamp};

pub struct Tally {
    grouping: Grouping,
    period: Period,
    statement: Statement,
    /// Only the queue knows what these have used so far.
    running: Vec<(Heading, TaskRecord)>,
}

impl Tally {
    pub fn new(grouping: Grouping, period: Period) -> Self {
        Self { grouping, period, statement: Statement::default(), running: Vec::new() }
    }

    pub fn add(&mut self, job: &JobRecord, attempt: TaskRecord) {
        let heading = Heading {
            period: None,
            user: self.grouping.by_user.then(|| job.owner.name.clone()),
            project: job.spec.project.clone().filter(|_| self.grouping.by_project),
        };
        match attempt.ended {
            Some(ended) => self.count(heading, &attempt, ended),
            None => self.running.push((heading, attempt)),
        }
    }

    /// The most headings that its statement can have.
    pub fn size(&self) -> usize {
        self.statement.totals.len() + self.running.len() * self.grouping.periods.len().max(1)
    }

    pub fn go_on_at(&mut self, task: TaskId) {
        self.statement.next = Some(task);
    }

    pub fn finish(mut self, now: Timestamp, mut refresh: impl FnMut(&mut TaskRecord)) -> Statement {
        for (heading, mut attempt) in std::mem::take(&mut self.running) {
            refresh(&mut attempt);
            self.count(heading, &attempt, now);
        }
        self.statement
    }

    /// CPU time is spread evenly over the attempt, since only its sum is known.
    fn count(&mut self, heading: Heading, attempt: &TaskRecord, ended: Timestamp) {
        let Some(started) = attempt.started else { return };
        // However short it was, it lies somewhere.
        let ended = ended.max(Timestamp(started.0 + 1));
        let from = started.max(self.period.since.unwrap_or_default());
        let to = ended.min(self.period.until.unwrap_or(ended));
        let sum = |of: fn(&Seat) -> u64| attempt.seats.iter().map(|seat| of(seat) as f64).sum::<f64>();
        let (memory, peaks) = (sum(|seat| seat.memory), sum(|seat| seat.usage.peak_memory));
        let periods = &self.grouping.periods;
        let (mut at, mut next) = (from, periods.partition_point(|&begin| begin <= from));
        while at < to {
            let end = periods.get(next).map_or(to, |&begin| begin.clamp(at, to));
            let (millis, period) = ((end.0 - at.0) as f64, periods[..next].last().copied());
            let seconds = millis / 1000.0;
            *self.statement.totals.entry(Heading { period, ..heading.clone() }).or_default() += Totals {
                attempts: 1,
                cpu_requested: sum(|seat| seat.slots.into()) * seconds,
                cpu_used: sum(|seat| seat.usage.cpu_micros) / 1e6 * millis / (ended.0 - started.0) as f64,
                memory_requested: memory * seconds,
                memory_used: peaks * seconds,
                memory_used_of_requested: if memory > 0.0 { peaks * seconds } else { 0.0 },
                gpu_requested: sum(|seat| seat.gpus.len() as u64) * seconds,
            };
            (at, next) = (end, next + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use fairing_messages::job::{JobSpec, Usage, User};
    use fairing_messages::{AttemptId, JobId, KeeperId};

    use super::*;

    #[test]
    fn an_attempt_is_cut_to_the_period_and_shared_among_its_parts() {
        let at = |seconds: u64| Timestamp(seconds * 1000);
        let (id, host) = (JobId(1), "n1".parse::<fairing_messages::HostName>().unwrap());
        let owner = User { uid: 1, gid: 1, name: "ada".into() };
        let job = JobRecord { id, owner, origin: host.clone(), submitted: at(0), spec: JobSpec::default() };
        let (keeper, usage) = (KeeperId(1, 1), Usage::default());
        let running = TaskRecord {
            attempt: AttemptId { task: TaskId { job: id, index: 0 }, number: 1 },
            seats: vec![Seat { host, keeper, ranks: 1, slots: 2, memory: 8, gpus: vec![3], usage }],
            earlier_runs: 0,
            started: Some(at(10)),
            is_suspended: false,
            outcome: None,
            ended: None,
        };
        let grouping = Grouping { by_user: true, by_project: false, periods: vec![at(0), at(50), at(200)] };
        let mut tally = Tally::new(grouping, Period { since: Some(at(20)), until: Some(at(90)) });
        tally.add(&job, running);
        let measured = Usage { cpu_micros: 100_000_000, peak_memory: 4, ..usage };
        let statement = tally.finish(at(110), |attempt| attempt.seats[0].usage = measured);

        let part = |begin, seconds: f64| {
            let totals = Totals {
                attempts: 1,
                cpu_requested: 2.0 * seconds,
                cpu_used: seconds,
                memory_requested: 8.0 * seconds,
                memory_used: 4.0 * seconds,
                memory_used_of_requested: 4.0 * seconds,
                gpu_requested: seconds,
            };
            (Heading { period: Some(at(begin)), user: Some("ada".into()), project: None }, totals)
        };
        assert_eq!(statement.totals, [part(0, 30.0), part(50, 40.0)].into());
    }
}
