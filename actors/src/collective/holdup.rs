//! From the peers' answers to the ranks and hosts that a fence is waiting for.

use std::collections::BTreeMap;
use std::time::Duration;

use fairing_messages::fence::{Attendance, Group, Holdup, StepView};
use fairing_messages::{HostName, IndexSet};

/// `None` stands for a host that did not answer.
pub(super) fn holdup<'a>(answers: impl IntoIterator<Item = (&'a HostName, Option<Attendance>)>) -> Holdup {
    let (mut ranks, mut holdup, mut cut_off) = (Vec::new(), Holdup::default(), Vec::new());
    for (host, answer) in answers {
        match answer {
            None => holdup.unreachable.push(host.clone()),
            Some(answer) => {
                holdup.hosts.extend((!answer.missing.is_empty()).then(|| host.clone()));
                ranks.extend(answer.missing.iter());
                cut_off.extend(answer.unreachable);
            }
        }
    }
    holdup.ranks = ranks.into_iter().collect();
    // Each end of a broken link blames the other, so that is the last explanation to give.
    if holdup == Holdup::default() {
        cut_off.sort();
        cut_off.dedup();
        holdup.unreachable = cut_off;
    }
    holdup
}

pub(super) fn members(group: &Group, ranks: impl IntoIterator<Item = u32>) -> IndexSet {
    ranks.into_iter().filter(|&rank| group.ranks.contains(rank)).collect()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitingFence {
    pub sequence: u32,
    pub waited: Duration,
    pub holdup: Holdup,
}

/// The fences that are waiting, given what each of a job's hosts said of its steps.
pub fn waiting_fences(answers: &[(HostName, Option<Vec<StepView>>)]) -> Vec<WaitingFence> {
    let mut waiting: BTreeMap<(u16, &Group), (u32, std::cmp::Reverse<Duration>)> = BTreeMap::new();
    for step in answers.iter().flat_map(|(_, steps)| steps.iter().flatten()) {
        for view in &step.collectives {
            if let Some(waited) = view.waited {
                let wait = (view.next, std::cmp::Reverse(waited));
                waiting
                    .entry((step.label, &view.group))
                    .and_modify(|first| *first = wait.min(*first))
                    .or_insert(wait);
            }
        }
    }
    let explain =
        |((label, group), (sequence, waited)): ((u16, &Group), (u32, std::cmp::Reverse<Duration>))| {
            let attendance = |steps: &Vec<StepView>| {
                let Some(step) = steps.iter().find(|step| step.label == label) else {
                    return Attendance::default();
                };
                match step.collectives.iter().find(|view| view.group == *group) {
                    Some(view) if view.next > sequence => Attendance::default(),
                    Some(view) if view.next == sequence => view.attendance.clone(),
                    _ => Attendance { missing: members(group, step.ranks.iter()), ..Attendance::default() },
                }
            };
            let holdup = holdup(answers.iter().map(|(host, steps)| (host, steps.as_ref().map(attendance))));
            WaitingFence { sequence, waited: waited.0, holdup }
        };
    waiting.into_iter().map(explain).collect()
}
