//! One round of questions, and what follows from the answers.

use std::collections::BTreeSet;
use std::sync::Arc;

use fairing_messages::checkup::{Accounts, Answers, Checkup, Questions, Symptom};
use fairing_messages::host::{Enforcer, HostState, HostView, Sidelined, Tracking};
use fairing_messages::{HostName, Timestamp};

/// Of each host, so that the result fits in one message.
const MAX_SYMPTOMS: usize = 32;

pub struct Round {
    began: Timestamp,
    awaited: BTreeSet<HostName>,
    result: Checkup,
}

impl Round {
    /// The hosts stand in a ring, so that every cluster port is tried once.
    pub fn begin(
        round: u64,
        mut hosts: Vec<HostView>,
        accounts: Accounts,
        now: Timestamp,
    ) -> (Self, Vec<(HostName, Questions)>) {
        hosts.retain(|host| host.simulates.is_none());
        hosts.sort_by(|a, b| a.name.natural_order().cmp(&b.name.natural_order()));
        let mut this = Self { began: now, awaited: BTreeSet::new(), result: Checkup::default() };
        hosts.iter().for_each(|host| this.note(&host.name, in_reports(host)));
        let ring: Vec<_> = hosts
            .into_iter()
            .filter(|host| host.state != HostState::Unknown)
            .filter_map(|host| Some((host.name, host.profile?.address)))
            .collect();
        this.awaited = ring.iter().map(|(host, _)| host.clone()).collect();
        let accounts = Arc::new(accounts);
        let questions = ring.iter().zip(ring.iter().cycle().skip(1)).map(|((host, _), next)| {
            // Only the manager can have no address of its own, and every host has called it.
            let neighbour = (next.0 != *host && !next.1.ip().is_unspecified()).then(|| next.clone());
            (host.clone(), Questions { round, accounts: accounts.clone(), neighbour })
        });
        (this, questions.collect())
    }

    pub fn hear(&mut self, host: &HostName, answers: Answers, now: Timestamp) {
        if self.awaited.remove(host) {
            self.result.examined += 1;
            let seconds_ahead = seconds_ahead([self.began, answers.asked, answers.answered, now]);
            let clock = (seconds_ahead != 0).then_some(Symptom::Clock { seconds_ahead });
            self.note(host, answers.symptoms.into_iter().take(MAX_SYMPTOMS).chain(clock));
        }
    }

    pub fn is_complete(&self) -> bool {
        self.awaited.is_empty()
    }

    pub fn conclude(mut self) -> Checkup {
        std::mem::take(&mut self.awaited).iter().for_each(|host| self.note(host, [Symptom::NoAnswer]));
        self.result
    }

    fn note(&mut self, host: &HostName, symptoms: impl IntoIterator<Item = Symptom>) {
        for symptom in symptoms {
            self.result.findings.entry(symptom).or_default().push(host.clone());
        }
    }
}

/// What the manager knows without asking.
fn in_reports(host: &HostView) -> Vec<Symptom> {
    if host.state == HostState::Unknown {
        return vec![Symptom::Silent];
    }
    let runs_jobs = host.profile.as_ref().is_some_and(|profile| profile.hardware.capacity.slots > 0);
    let is_cgroup = |enforcer| matches!(enforcer, Enforcer::Cgroup1 | Enforcer::Cgroup2);
    let signs = host.confinement.filter(|_| runs_jobs).into_iter().flat_map(|has| {
        [
            (has.tracking != Tracking::Cgroup, Symptom::NoTrackingCgroup),
            (!is_cgroup(has.memory), Symptom::NoMemoryCgroup),
            (!is_cgroup(has.cpus), Symptom::NoCpuCgroup),
        ]
    });
    let faulty = (matches!(host.sidelined, Some(Sidelined::Fault(_))), Symptom::Faulty);
    signs.chain([faulty]).filter_map(|(holds, symptom)| holds.then_some(symptom)).collect()
}

/// The whole seconds that no delay on the way can explain, so a slow link is never taken for a bad clock.
fn seconds_ahead(times: [Timestamp; 4]) -> i64 {
    let [sent, asked, answered, heard] = times.map(|time| i128::from(time.0));
    let (at_least, at_most) = (answered - heard, asked - sent);
    ((at_least.max(0) + at_most.min(0)) / 1000) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_delay_cannot_explain_is_put_down_to_a_clock() {
        let ahead = |times: [u64; 4]| seconds_ahead(times.map(Timestamp));
        assert_eq!(ahead([100_000, 109_000, 109_500, 110_000]), 0, "a slow way there");
        assert_eq!(ahead([100_000, 100_001, 101_000, 110_000]), 0, "a slow way back");
        assert_eq!(ahead([100_000, 190_501, 195_500, 105_001]), 90);
        assert_eq!(ahead([100_000, 97_501, 97_510, 100_011]), -2);
    }
}
