//! Checking a job against the cluster and its rules, when it is submitted and when it is changed.

use std::sync::Arc;

use fairing_messages::job::{Cause, JobRecord};
use fairing_messages::keeper::Definition;
use fairing_messages::request::{Alteration, Invalid, Refusal, Target};
use fairing_messages::{TaskId, Timestamp};

use super::Queue;
use crate::job::{Caller, admission};
use crate::schedule::{Quotas, Want};
use crate::share::Projects;
use crate::store::Change;

impl Queue {
    pub(super) fn projects(&self) -> Projects<'_> {
        Projects { shares: &self.shares, configured: &self.cluster.rules().projects }
    }

    /// Fills in the site's defaults, and refuses what could never start.
    /// The project that a job has been `accepted` with stays its own, whatever has become of it since.
    pub(super) fn vet(&self, job: &mut JobRecord, accepted: Option<&str>) -> Result<(), Refusal> {
        let rules = self.cluster.rules();
        let project =
            job.spec.project.as_deref().map(|name| match self.projects().check(&job.owner.name, name) {
                Err(_) if accepted == Some(name) => Ok(false),
                verdict => verdict,
            });
        rules.apply(&mut job.spec, &job.owner, project.transpose()? == Some(true))?;
        admission::check_spec(&job.spec)?;
        let lists = job.spec.needs.iter().flat_map(|needs| &needs.hosts);
        if let Some(stranger) = lists.flat_map(|list| list.names()).find(|name| !self.cluster.knows(name)) {
            return Err(Refusal::UnknownHost(stranger.clone()));
        }
        let want = Want::of(job, rules);
        let over_quota = || Quotas::check_alone(job, &rules.limits, || self.cluster.footprints(&want));
        let impossible = self.cluster.shortfall(&want).map(Refusal::Impossible);
        impossible.or_else(|| over_quota().map(Refusal::OverQuota)).map_or(Ok(()), Err)
    }

    pub(super) fn alter(
        &mut self,
        target: Target,
        alteration: &Alteration,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let id = target.index.map_or(Ok(target.job), |_| Err(Refusal::WholeJobsOnly))?;
        let job = self.jobs.get(&id).filter(|job| job.has_waiting_tasks()).ok_or(Refusal::NotWaiting)?;
        let (old, mut record) = (job.definition.clone(), job.definition.record.clone());
        if alteration.array_limit.is_some() && record.spec.array.is_none() {
            return Err(Refusal::Invalid(Invalid::ArrayLimit));
        }
        alteration.apply(&mut record.spec);
        let [before, after] = [&old.record.spec, &record.spec]
            .map(|spec| (spec.resources, &spec.needs, &spec.queue, &spec.project));
        if before == after {
            admission::check_spec(&record.spec)?;
        } else if job.running.is_empty() {
            self.vet(&mut record, old.record.spec.project.as_deref())?;
        } else {
            return Err(Refusal::PartlyRunning);
        }

        self.quotas.count_job(&old.record, false);
        let changes_project = record.spec.project != old.record.spec.project;
        if changes_project
            && let Some(excess) = self.quotas.check_submission(&record, &self.cluster.rules().limits)
        {
            self.quotas.count_job(&old.record, true);
            return Err(Refusal::OverQuota(excess));
        }
        self.quotas.count_job(&record, true);
        self.leave_line(id);
        old.record.spec.begin.map(|at| self.beginnings.remove(&(at, id)));
        self.beginnings.extend(record.spec.begin.map(|at| (at, id)));
        let account = self.shares.account(&record.owner.name, record.spec.project.as_deref());
        let family = self.namesakes.family(&record);
        self.leave_family(self.namesakes.family(&old.record), id, now);
        let definition = Arc::new(Definition { record, key: old.key, program: old.program.clone() });
        self.batch.changes.push(Change::Altered(definition.clone()));
        self.jobs.entry(id).and_modify(|job| {
            (job.definition, job.account, job.family) = (definition.into(), account, family)
        });
        self.join_family(id, now);
        self.line_up(id, now);
        Ok(())
    }

    /// Stops the target's running tasks, to run them again. Only its owner can allow that.
    pub(super) fn requeue(
        &mut self,
        caller: &Caller,
        Target { job: id, index }: Target,
    ) -> Result<(), Refusal> {
        let job = self.jobs.get(&id).ok_or(Refusal::NothingRunning)?;
        if job.definition.program.is_none()
            || !job.spec().rerun && caller.must_own(&job.definition.record).is_err()
        {
            return Err(Refusal::MayNotRerun);
        }
        let running = job.running.range(index.unwrap_or(0)..=index.unwrap_or(u32::MAX));
        let indexes: Vec<u32> = running.map(|(&index, _)| index).collect();
        indexes.iter().for_each(|&index| self.stop(TaskId { job: id, index }, Cause::Requeued.into()));
        if indexes.is_empty() { Err(Refusal::NothingRunning) } else { Ok(()) }
    }
}
