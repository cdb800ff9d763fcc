//! Reading jobs, hosts and fences.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fairing_actors::collective::{WaitingFence, waiting_fences};
use fairing_messages::accounts::{Grouping, Heading, Totals, UsageQuery};
use fairing_messages::host::{ClusterView, HostView};
use fairing_messages::job::TaskRecord;
use fairing_messages::local::{FromAgent, StepCall, ToAgent};
use fairing_messages::request::{Filter, Listing, PAGE, Page, Query, Reply, Request, Scope, Target};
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

    /// Only the first page, which has the oldest jobs.
    pub fn head_of_queue(&mut self) -> Result<Page> {
        let query = Query { scope: Scope::Queue, filter: Filter::default(), summary: false, from: None };
        let Reply::Page(packed) = self.ask(Request::List(query))? else {
            return Err(ClientError::Unexpected);
        };
        packed.unpack().map_err(|_| ClientError::Unexpected)
    }

    /// Reads every page, and joins them into one.
    pub fn search(&mut self, scope: Scope, filter: Filter, summary: bool) -> Result<Page> {
        let mut whole = Page::default();
        self.each_page(scope, filter, summary, |mut page| {
            whole.jobs.append(&mut page.jobs);
            whole.silent = page.silent;
        })?;
        Ok(whole)
    }

    /// For listings that may be long. Each job is whole in one page, and the next page is read meanwhile.
    ///
    /// Here the scope may name any number of jobs, in any order.
    pub fn each_page(
        &mut self,
        scope: Scope,
        filter: Filter,
        summary: bool,
        mut take: impl FnMut(Page),
    ) -> Result<()> {
        let mut query = Query { scope, filter, summary, from: None };
        let Scope::Jobs(ids) = &query.scope else { return self.read_pages(query, &mut take) };
        for ids in Vec::from_iter(BTreeSet::from_iter(ids.iter().copied())).chunks(PAGE) {
            query.scope = Scope::Jobs(ids.to_vec());
            self.read_pages(query.clone(), &mut take)?;
        }
        Ok(())
    }

    fn read_pages(&mut self, query: Query, take: &mut impl FnMut(Page)) -> Result<()> {
        let mut asked = Some(self.ask_ahead(Request::List(query.clone())));
        let mut unfinished: Option<Listing> = None;
        while let Some(open) = asked {
            let Reply::Page(packed) = self.await_answer(open)? else { return Err(ClientError::Unexpected) };
            let from = packed.next;
            asked = from.map(|_| self.ask_ahead(Request::List(Query { from, ..query.clone() })));
            let mut page = packed.unpack().map_err(|_| ClientError::Unexpected)?;
            if let Some(mut begun) = unfinished.take() {
                match page.jobs.first_mut().filter(|rest| rest.record.id == begun.record.id) {
                    Some(rest) => {
                        begun.tasks.append(&mut rest.tasks);
                        *rest = begun;
                    }
                    None => page.jobs.insert(0, begun),
                }
            }
            unfinished = page.jobs.pop_if(|last| from.is_some_and(|next| next.job == last.record.id));
            take(page);
        }
        Ok(())
    }

    /// What the attempts of these jobs have asked for and used, running ones included.
    pub fn usage(&mut self, filter: Filter, grouping: Grouping) -> Result<BTreeMap<Heading, Totals>> {
        let (mut query, mut sums) = (UsageQuery { filter, grouping, from: None }, BTreeMap::new());
        loop {
            let Reply::Statement(statement) = self.ask(Request::Usage(query.clone()))? else {
                return Err(ClientError::Unexpected);
            };
            statement
                .totals
                .into_iter()
                .for_each(|(heading, totals)| *sums.entry(heading).or_default() += totals);
            query.from = statement.next;
            if query.from.is_none() {
                return Ok(sums);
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
