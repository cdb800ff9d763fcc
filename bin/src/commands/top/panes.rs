//! A snapshot as rows of text.

use fairing_messages::host::{HostState, HostView};
use fairing_messages::job::State;
use fairing_messages::request::Page;
use fairing_messages::share;
use ratatui::style::Color;

use super::watch::{STUCK_AFTER, Snapshot};
use crate::commands::shares;
use crate::{rows, wording};

const BAR_CELLS: u64 = 8;
const STATE: &str = "STATE";

#[derive(Default)]
pub struct Pane {
    pub title: String,
    pub header: &'static [&'static str],
    /// The colour is that of the row's state, or of the whole row if it has none.
    pub rows: Vec<(Color, Vec<String>)>,
    /// In the place of no rows.
    pub otherwise: String,
}

impl Pane {
    pub fn is_coloured(&self, column: usize) -> bool {
        self.header[column] == STATE || !self.header.contains(&STATE)
    }
}

pub fn all(snapshot: &Snapshot) -> [Pane; 4] {
    [hosts(&snapshot.hosts), shares(&snapshot.shares), queue(&snapshot.queue), fences(snapshot)]
}

pub fn summary(Snapshot { hosts, shares, .. }: &Snapshot) -> String {
    let up = hosts.iter().filter(|host| host.state == HostState::Up).count();
    let sum = |of: fn(&HostView) -> u32| hosts.iter().map(|host| u64::from(of(host))).sum::<u64>();
    let (running, ready) = shares.first().map_or((0, 0), |root| (root.running, root.pending));
    let (used, all) = (sum(|host| host.used_slots), sum(slots));
    format!(
        "{up}/{} hosts up   {used}/{all} slots used   {running} running   {ready} ready to start",
        hosts.len()
    )
}

fn slots(host: &HostView) -> u32 {
    host.profile.as_ref().map_or(0, |profile| profile.hardware.capacity.slots)
}

/// Those in trouble come first.
fn hosts(hosts: &[HostView]) -> Pane {
    let row = |host: &HostView| {
        let (used, all) = (u64::from(host.used_slots), u64::from(slots(host)));
        let filled = (used * BAR_CELLS).div_ceil(all.max(1)).min(BAR_CELLS);
        let bar = "■".repeat(filled as usize) + &"·".repeat((BAR_CELLS - filled) as usize);
        let colour = match host.state {
            HostState::Up => Color::Green,
            HostState::Draining => Color::Yellow,
            HostState::Unknown | HostState::Removed => Color::Red,
        };
        let cells = vec![
            host.name.to_string(),
            host.state.name().into(),
            format!("{used}/{all}"),
            host.load.get("load_1").map(|load| format!("{load:.1}")).unwrap_or_default(),
            if all == 0 { String::new() } else { bar },
            wording::host_note(host).unwrap_or_default(),
        ];
        (colour, cells)
    };
    let mut rows: Vec<_> = hosts.iter().map(row).collect();
    rows.sort_by_key(|&(colour, _)| (colour != Color::Red, colour != Color::Yellow));
    Pane { title: "Hosts".into(), header: &["NAME", STATE, "SLOTS", "LOAD", "", ""], rows, ..Pane::default() }
}

/// Only the nodes with jobs or with usage to speak of, and their parents, which have no less.
fn shares(all: &[share::Row]) -> Pane {
    let is_active = |row: &share::Row| row.running + row.pending > 0;
    let shown: Vec<_> =
        all.iter().filter(|row| is_active(row) || row.actual_share >= 0.005).cloned().collect();
    let percent = |fraction: f64| format!("{:3.0}%", 100.0 * fraction);
    let row = |(row, name): (&share::Row, String)| {
        let target = if is_active(row) { percent(row.short_target) } else { String::new() };
        (
            Color::Reset,
            vec![name, row.running.to_string(), percent(row.total), percent(row.actual_share), target],
        )
    };
    Pane {
        title: "Shares".into(),
        header: &["NODE", "RUN", "SHARE", "USED", "TARGET"],
        rows: shown.iter().zip(shares::labels(&shown)).skip(1).map(row).collect(),
        otherwise: "no usage yet".into(),
    }
}

/// What has started comes first.
fn queue(page: &Page) -> Pane {
    let now = fairing_actors::store::timestamp();
    let mut jobs = rows::of(page, &[], false);
    jobs.sort_by_key(|job| job.record.is_none());
    let row = |job: &rows::Row<'_>| {
        let colour = match job.state {
            State::Running => Color::Green,
            State::Pending => Color::Reset,
            State::Unknown => Color::Red,
            _ => Color::Yellow,
        };
        let cells = vec![
            job.label(),
            job.name.into(),
            job.user.into(),
            job.state.name().into(),
            job.elapsed(now),
            job.reason.clone().unwrap_or_else(|| wording::hosts(job.hosts.iter().copied())),
        ];
        (colour, cells)
    };
    Pane {
        title: if page.next.is_some() { "Queue, oldest part" } else { "Queue" }.into(),
        header: &["ID", "NAME", "USER", STATE, "TIME", "HOSTS OR REASON"],
        rows: jobs.iter().map(row).collect(),
        otherwise: "no jobs".into(),
    }
}

fn fences(snapshot: &Snapshot) -> Pane {
    let rows = snapshot.stuck.iter().map(|(target, fence)| {
        let open = wording::duration(std::time::Duration::from_secs(fence.waited.as_secs()));
        (
            Color::Red,
            vec![wording::target(*target), fence.sequence.to_string(), open, wording::holdup(&fence.holdup)],
        )
    });
    Pane {
        title: "Stuck fences".into(),
        header: &["JOB", "FENCE", "OPEN", "CAUSE"],
        rows: rows.collect(),
        otherwise: format!("none has been open for {}", wording::duration(STUCK_AFTER)),
    }
}
