//! What holds for any mix of jobs.

use std::collections::{BTreeMap, BTreeSet};

use fairing_actors::schedule::{HostRules, Limits, Quota, Rules};
use fairing_messages::job::{After, Dependency, JobSpec, Needs, Resources, State};
use fairing_messages::request::Target;
use fairing_messages::{JobId, TaskId};
use fairing_tests::farm::Farm;
use proptest::prelude::*;

use crate::{array, at, hosts, seconds};

fn specs() -> impl Strategy<Value = (u32, JobSpec)> {
    let sizes = (1u32..7, prop::option::of(1u32..4), 1u32..3, 0u64..6, 0u64..3, 0u32..3);
    let extras =
        (prop::option::of(1u64..40), prop::bool::weighted(0.1), 0u64..3, 0u64..3, prop::bool::weighted(0.2));
    let kinds = prop::sample::select(
        &[After::Success, After::Failure, After::Any, After::EachTask, After::EachTaskEnd][..],
    );
    let after = prop::collection::vec((1u64..12, prop::option::weighted(0.2, 0u32..3), kinds), 0..2);
    (1u32..4, sizes, extras, after).prop_map(|(uid, sizes, extras, after)| {
        let (
            (ranks, hosts, cpus, memory, memory_per_slot, gpus),
            (time, is_exclusive, disk, licence, is_fast),
        ) = (sizes, extras);
        let (hosts, time) = (hosts.map(|hosts| hosts.min(ranks)), time.map(seconds));
        let resources = Resources {
            ranks,
            hosts,
            cpus,
            memory,
            memory_per_slot,
            may_exceed_memory: false,
            gpus,
            time,
            is_exclusive,
            is_simulated: false,
        };
        let consumables =
            [("disk".into(), disk), ("licence".into(), licence)].into_iter().filter(|&(_, units)| units > 0);
        let features = is_fast.then(|| "fast".into()).into_iter().collect();
        let needs = Some(Needs { consumables: consumables.collect(), features, ..Needs::default() }.into());
        let after = after
            .into_iter()
            .map(|(job, index, after)| Dependency { on: Target { job: JobId(job), index }, after });
        let (project, priority) = ((ranks % 2 == 0).then(|| "p".into()), (memory % 2) as i32);
        (
            uid,
            array(
                3,
                JobSpec { resources, needs, project, priority, after: after.collect(), ..JobSpec::default() },
            ),
        )
    })
}

fn site() -> Rules {
    let host = |disk, features: &[&str]| HostRules {
        features: features.iter().map(|&name| name.into()).collect(),
        consumables: [("disk".into(), disk)].into(),
        ..HostRules::default()
    };
    Rules {
        hosts: [("n[1-9]".parse().unwrap(), host(3, &[])), ("n[2-3]".parse().unwrap(), host(3, &["fast"]))]
            .into(),
        consumables: [("licence".into(), 3)].into(),
        limits: Limits {
            users: [
                ("u1".into(), Quota { running: Some(2), ..Quota::default() }),
                ("u2".into(), Quota { slots: Some(7), ..Quota::default() }),
            ]
            .into(),
            projects: [("p".into(), Quota { slots: Some(8), ..Quota::default() })].into(),
        },
        ..Rules::default()
    }
}

proptest! {
    #[test]
    fn all_that_is_accepted_ends_and_nothing_is_overbooked_or_starts_too_soon(
        slots in prop::collection::vec(0u32..8, 1..6),
        jobs in prop::collection::vec((specs(), 0u64..8), 0..25),
    ) {
        let succeeds = |task: TaskId| !(task.job.0 + u64::from(task.index) * 3).is_multiple_of(7);
        let script = move |task: TaskId| (seconds(1 + (task.job.0 * 5 + u64::from(task.index)) % 13), succeeds(task));
        let (mut farm, mut accepted) = (Farm::new(hosts(&slots), site(), Box::new(script)), BTreeMap::new());
        for ((uid, spec), pause) in jobs {
            farm.run_until(farm.now.after(seconds(pause)));
            accepted.extend(farm.submit(uid, spec.clone()).ok().map(|id| (id, (uid, spec))));
        }
        farm.run_until(at(100_000));
        for id in accepted.keys() {
            let standing = &farm.standings[id];
            prop_assert!(standing.ended.is_some() && standing.succeeded + standing.unsuccessful == 3, "job {id}: {standing:?}");
        }

        let started = || farm.tasks.values().filter(|task| task.started.is_some());
        for task in started() {
            let (mut used, mut gpus) = (BTreeMap::<String, u64>::new(), BTreeSet::new());
            for other in started().filter(|other| other.started <= task.started && task.started < other.ended) {
                let (uid, spec) = &accepted[&other.attempt.task.job];
                let needs = spec.needs.as_ref().unwrap();
                let units = |name: &str| needs.consumables.get(name).copied().unwrap_or(0);
                let mut take = |what: String, amount, most| {
                    let all = used.entry(what.clone()).and_modify(|all| *all += amount).or_insert(amount);
                    assert!(*all <= most, "{what} is overbooked");
                };
                take("licence".into(), units("licence"), 3);
                take("u1".into(), u64::from(*uid == 1), 2);
                prop_assert_eq!(other.seats.iter().map(|seat| seat.ranks).sum::<u32>(), spec.resources.ranks);
                for seat in &other.seats {
                    let number: usize = seat.host.as_str()[1..].parse().unwrap();
                    let (all, asked) = (u64::from(slots[number - 1]), u64::from(seat.ranks * spec.resources.cpus));
                    take(format!("slots of {number}"), if spec.resources.is_exclusive { all } else { asked }, all);
                    take(format!("memory of {number}"), spec.resources.memory_for(asked), 8);
                    take(format!("disk of {number}"), units("disk"), 3);
                    prop_assert!(needs.features.is_empty() || matches!(number, 2 | 3));
                    prop_assert_eq!(seat.gpus.len() as u32, spec.resources.gpus);
                    prop_assert!(seat.gpus.iter().all(|&gpu| gpu < 2 && gpus.insert((number, gpu))));
                }
            }
        }

        // A task has run exactly if all its dependencies were met, and only after they were.
        for (&job, index) in accepted.keys().flat_map(|job| (0..3).map(move |index| (job, index))) {
            let start = farm.tasks.get(&TaskId { job, index }).and_then(|task| task.started);
            let mut are_met = true;
            for Dependency { on, after } in &accepted[&job].1.after {
                let only = if after.is_task_by_task() { Some(index) } else { on.index };
                let theirs = only.map_or(0..3, |index| index..index + 1).map(|index| farm.tasks.get(&TaskId { job: on.job, index }));
                prop_assert!(start.is_none() || theirs.clone().flatten().all(|task| task.ended <= start));
                let is_success = theirs.clone().all(|task| task.is_some_and(|task| task.outcome.as_ref().unwrap().state() == State::Completed));
                are_met &= matches!(after, After::Any | After::EachTaskEnd) || is_success != (*after == After::Failure);
            }
            prop_assert_eq!(start.is_some(), are_met, "task {}.{}", job, index);
        }
    }
}
