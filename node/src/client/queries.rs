//! Reading jobs, hosts and fences.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fairing_actors::collective::{WaitingFence, waiting_fences};
use fairing_messages::host::{ClusterView, HostView};
use fairing_messages::job::TaskRecord;
use fairing_messages::local::{FromAgent, StepCall, ToAgent};
use fairing_messages::request::{Filter, PAGE, Page, Query, Reply, Request, Scope, Target};
use fairing_messages::{HostName, JobId, TaskId};

use super::{Client, ClientError, Result};

const INSPECT_WITHIN: Duration = Duration::from_secs(2);

impl Client {
    pub fn list(&mut self, scope: Scope, summary: bool) -> Result<Page> {
        self.search(scope, Filter::default(), summary)
    }

    /// The jobs with these ids that exist, in order.
    pub fn list_jobs(&mut self, ids: impl IntoIterator<Item = JobId>, summary: bool) -> Result<Page> {
        self.list(Scope::Jobs(ids.into_iter().collect()), summary)
    }

    /// The targets' jobs that exist, in order, with only the tasks that are named.
    pub fn list_targets(&mut self, targets: &[Target], summary: bool) -> Result<Page> {
        let whole: BTreeSet<JobId> =
            targets.iter().filter(|target| target.index.is_none()).map(|target| target.job).collect();
        let partial = targets.iter().filter(|target| !whole.contains(&target.job));
        let tasks =
            partial.filter_map(|&Target { job, index }| Some(TaskId { job, index: index? })).collect();
        let scope = Scope::Jobs(targets.iter().map(|target| target.job).collect());
        self.search(scope, Filter { tasks, ..Filter::default() }, summary)
    }

    /// Reads every page, and joins them into one. Here the scope may name any number of jobs, in any order.
    pub fn search(&mut self, scope: Scope, filter: Filter, summary: bool) -> Result<Page> {
        let (mut whole, mut query) = (Page::default(), Query { scope, filter, summary, from: None });
        let Scope::Jobs(ids) = &query.scope else {
            return self.read_pages(query, &mut whole).map(|()| whole);
        };
        for ids in Vec::from_iter(BTreeSet::from_iter(ids.iter().copied())).chunks(PAGE) {
            query.scope = Scope::Jobs(ids.to_vec());
            self.read_pages(query.clone(), &mut whole)?;
        }
        Ok(whole)
    }

    fn read_pages(&mut self, mut query: Query, whole: &mut Page) -> Result<()> {
        loop {
            let Reply::Page(page) = self.ask(Request::List(query.clone()))? else {
                return Err(ClientError::Unexpected);
            };
            for listing in page.jobs {
                match whole.jobs.last_mut().filter(|last| last.record.id == listing.record.id) {
                    Some(last) => last.tasks.extend(listing.tasks),
                    None => whole.jobs.push(listing),
                }
            }
            (whole.silent, query.from) = (page.silent, page.next);
            if query.from.is_none() {
                return Ok(());
            }
        }
    }

    pub fn hosts(&mut self) -> Result<Vec<HostView>> {
        let Reply::Hosts(mut hosts) = self.ask(Request::Hosts)? else { return Err(ClientError::Unexpected) };
        hosts.sort_by(|a, b| a.name.natural_order().cmp(&b.name.natural_order()));
        Ok(hosts)
    }

    pub fn cluster(&mut self) -> Result<ClusterView> {
        let Reply::Cluster(mut cluster) = self.ask(Request::Cluster)? else {
            return Err(ClientError::Unexpected);
        };
        cluster.hosts.sort_by(|(a, _), (b, _)| a.name.natural_order().cmp(&b.name.natural_order()));
        Ok(cluster)
    }

    /// Asks a running task's hosts which of its fences are waiting, and for whom.
    pub fn waiting_fences(&mut self, task: &TaskRecord) -> Vec<WaitingFence> {
        let hosts: Vec<HostName> = task.seats.iter().map(|seat| seat.host.clone()).collect();
        self.link.send(&ToAgent::Step(StepCall::Inspect(task.attempt.task, hosts.clone())), &[]);
        let (mut answers, deadline) =
            (std::collections::HashMap::new(), Some(Instant::now() + INSPECT_WITHIN));
        while answers.len() < hosts.len()
            && let Some(Ok(Some((message, _)))) = self.link.wire.as_mut().map(|wire| wire.wait(deadline))
        {
            if let FromAgent::Inspected(host, steps) = message {
                answers.insert(host, steps);
            }
        }
        waiting_fences(
            &hosts.into_iter().map(|host| (host.clone(), answers.remove(&host))).collect::<Vec<_>>(),
        )
    }
}
