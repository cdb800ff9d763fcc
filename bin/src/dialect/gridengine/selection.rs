//! Finding the jobs that a list of ids, names and patterns means.

use anyhow::{Result, ensure};
use fairing_messages::job::{After, Dependency, JobRecord};
use fairing_messages::request::{Filter, Listing, Page, Scope};
use fairing_messages::{IndexSet, JobId};
use fairing_node::client::Client;

use super::values::{any_matches, is_pattern, matches, parse_tasks};

/// One item of such a list.
pub struct Mention {
    pub job: String,
    pub id: Option<JobId>,
    pub tasks: Option<IndexSet>,
}

impl Mention {
    /// As in `12`, `12.3-9:2` or `align*`.
    pub fn parse(text: &str) -> Result<Self> {
        let (job, tasks) = text.split_once('.').map_or((text, None), |(job, tasks)| (job, Some(tasks)));
        Ok(match job.parse() {
            Ok(id) if tasks.is_none_or(|tasks| tasks.starts_with(|c: char| c.is_ascii_digit())) => {
                Self { job: job.into(), id: Some(JobId(id)), tasks: tasks.map(parse_tasks).transpose()? }
            }
            _ => Self { job: text.into(), id: None, tasks: None },
        })
    }

    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>> {
        texts.iter().map(|text| Self::parse(text)).collect()
    }

    pub fn means(&self, record: &JobRecord) -> bool {
        self.id.map_or_else(|| matches(&self.job, &record.spec.name), |id| id == record.id)
    }
}

/// The manager picks out plain names, and patterns are left to this side.
pub fn search(client: &mut Client, scope: Scope, mut filter: Filter, summary: bool) -> Result<Page> {
    let take_patterns =
        |list: &mut Vec<String>| list.iter().any(|item| is_pattern(item)).then(|| std::mem::take(list));
    let (users, names) = (take_patterns(&mut filter.users), take_patterns(&mut filter.names));
    let mut page = client.search(scope, filter, summary)?;
    page.jobs.retain(|Listing { record, .. }| {
        users.iter().all(|users| any_matches(users, &record.owner.name))
            && names.iter().all(|names| any_matches(names, &record.spec.name))
    });
    Ok(page)
}

/// The mentioned jobs that have not ended, in order. Names count only for these owners' jobs.
pub fn live(client: &mut Client, mentions: &[Mention], owners: &[String]) -> Result<Page> {
    let mut page = client.list_jobs(mentions.iter().filter_map(|mention| mention.id), true)?;
    page.jobs.retain(|listing| listing.standing.ended.is_none());
    // Without the summary, an ended array would be read in full.
    page = client.list_jobs(page.jobs.iter().map(|listing| listing.record.id), false)?;
    let names: Vec<String> =
        mentions.iter().filter(|mention| mention.id.is_none()).map(|mention| mention.job.clone()).collect();
    if !names.is_empty() {
        let named =
            search(client, Scope::Queue, Filter { users: owners.into(), names, ..Filter::default() }, false)?;
        page.jobs.extend(named.jobs);
        page.jobs.sort_by_key(|listing| listing.record.id);
        page.jobs.dedup_by_key(|listing| listing.record.id);
    }
    page.jobs.retain(|listing| listing.standing.ended.is_none());
    Ok(page)
}

/// The jobs of a page from [`live`] that one mention means.
pub fn meant<'a>(page: &'a Page, mention: &Mention, owners: &[String]) -> Vec<&'a Listing> {
    match mention.id {
        Some(id) => {
            Vec::from_iter(page.jobs.binary_search_by_key(&id, |job| job.record.id).map(|at| &page.jobs[at]))
        }
        None => (page.jobs.iter())
            .filter(|job| mention.means(&job.record) && any_matches(owners, &job.record.owner.name))
            .collect(),
    }
}

/// What `-hold_jid` and `-hold_jid_ad` wait for. A name means the user's own jobs, and must have meant one.
pub fn predecessors(client: &mut Client, whole: &[String], each_task: &[String]) -> Result<Vec<Dependency>> {
    let mut all = Vec::new();
    for (texts, after) in [(whole, After::Any), (each_task, After::EachTaskEnd)] {
        for Mention { job: name, id, .. } in Mention::parse_all(texts)? {
            let mut find = |scope| {
                let filter =
                    Filter { users: vec![super::user()], names: vec![name.clone()], ..Filter::default() };
                search(client, scope, filter, true)
                    .map(|page| Vec::from_iter(page.jobs.iter().map(|job| job.record.id)))
            };
            let ids = id.map_or_else(|| find(Scope::Queue), |id| Ok(vec![id]))?;
            ensure!(
                !ids.is_empty() || !find(Scope::All)?.is_empty(),
                "it is to wait for \"{name}\", and you have never had such a job"
            );
            all.extend(ids.into_iter().map(|id| Dependency { on: id.into(), after }));
        }
    }
    Ok(all)
}
