//! What `top` asks the cluster. The cost of one look does not grow with the queue.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use fairing_actors::collective::WaitingFence;
use fairing_messages::TaskId;
use fairing_messages::host::HostView;
use fairing_messages::job::State;
use fairing_messages::request::{Page, Target};
use fairing_messages::share;
use fairing_node::client::Client;

use crate::commands::shares::Manager;
use crate::rows;

/// A fence that has been open for this long is stuck.
pub const STUCK_AFTER: Duration = Duration::from_secs(3);
/// For each look. The jobs that it does not get to come first in the next.
const INSPECT_FOR: Duration = Duration::from_millis(200);

pub struct Snapshot {
    pub hosts: Vec<HostView>,
    pub queue: Page,
    pub shares: Vec<share::Row>,
    pub stuck: Vec<(Target, WaitingFence)>,
}

pub struct Watch {
    client: Client,
    shares: Manager,
    /// When each parallel task's hosts were last asked, and what was stuck then.
    fences: BTreeMap<TaskId, (Instant, Vec<WaitingFence>)>,
}

impl Watch {
    pub fn connect() -> Result<Self> {
        let client = crate::commands::connect()?;
        Ok(Self { client, shares: Manager::connect()?, fences: BTreeMap::new() })
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let (hosts, queue) = (self.client.hosts()?, self.client.head_of_queue()?);
        let shares = self.shares.report()?.rows;
        Ok(Snapshot { stuck: self.stuck_fences(&queue), hosts, queue, shares })
    }

    fn stuck_fences(&mut self, queue: &Page) -> Vec<(Target, WaitingFence)> {
        let (rows, began) = (rows::of(queue, &[], false), Instant::now());
        let mut parallel: Vec<_> = rows
            .iter()
            .filter(|row| {
                row.ranks > 1 && !row.simulated && matches!(row.state, State::Running | State::Unknown)
            })
            .filter_map(|row| Some((row, row.record?, self.fences.get(&row.record?.attempt.task).cloned())))
            .collect();
        parallel.sort_by_key(|(.., last)| last.as_ref().map(|&(asked, _)| asked));
        self.fences.clear();
        let mut stuck = Vec::new();
        for (row, task, last) in parallel {
            let latest = match began.elapsed() < INSPECT_FOR {
                true => Some((Instant::now(), self.client.waiting_fences(task))),
                false => last,
            };
            let Some((asked, mut fences)) = latest else { continue };
            fences.retain(|fence| fence.waited >= STUCK_AFTER);
            stuck.extend(fences.iter().map(|fence| (Target { job: row.id, index: row.task }, fence.clone())));
            self.fences.insert(task.attempt.task, (asked, fences));
        }
        stuck.sort_by_key(|(target, fence)| (*target, fence.sequence));
        stuck
    }
}
