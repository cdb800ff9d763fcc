//! The values that a setting may have.

use std::path::Path;
use std::time::Duration;

use fairing_actors::job::MAX_SLOTS;
use fairing_actors::schedule::QueueRules;
use fairing_actors::share::{ShareSettings, check_name};
use fairing_messages::host::Spread;
use fairing_messages::share::Amounts;

use super::mistakes::{Unusable, require};
use super::{Config, DAY};

const MAX_GPUS: u32 = 1024;
const SECOND: Duration = Duration::from_secs(1);

impl Config {
    pub(crate) fn check(&self) -> Result<(), Unusable> {
        for (key, number, most) in [("slots", self.slots, MAX_SLOTS), ("gpus", self.gpus, MAX_GPUS)] {
            require(number <= Some(most), &[key], format!("a host may have at most {most} {key}"))?;
        }
        let must = |key, holds, be| require(holds, &[key], format!("{key} must be {be}"));
        for (key, time) in [
            ("host_timeout", self.host_timeout),
            ("rerun_timeout", self.rerun_timeout),
            ("hook_timeout", self.hook_timeout),
        ] {
            must(key, (SECOND..=DAY).contains(&time), "between a second and a day")?;
        }
        must("certificate_lifetime", self.certificate_lifetime >= SECOND, "at least a second")?;
        must("kill_grace", self.kill_grace <= DAY, "at most a day")?;
        must(
            "lost_timeout",
            self.lost_timeout.is_none_or(|time| (self.host_timeout..=3660 * DAY).contains(&time)),
            "between host_timeout and ten years",
        )?;
        for (key, path) in [("prolog", &self.prolog), ("epilog", &self.epilog), ("scratch", &self.scratch)] {
            must(key, path.as_deref().is_none_or(Path::is_absolute), "an absolute path")?;
        }
        let ShareSettings { compensation_factor, weights: Amounts { cpu, mem, io, gpu }, .. } = self.shares;
        let in_range = |number, keys: &[&str]| {
            require(
                (0.0..=1e9).contains(&number),
                keys,
                format!("{} must be between 0 and 1e9", keys.join(".")),
            )
        };
        in_range(compensation_factor, &["shares", "compensation_factor"])?;
        for (key, weight) in [("cpu", cpu), ("mem", mem), ("io", io), ("gpu", gpu)] {
            in_range(weight, &["shares", "weights", key])?;
        }
        self.check_projects()?;
        self.check_rules()
    }

    /// A file that has `[projects]` lists there all that it names, so that a misspelt one is found.
    fn check_projects(&self) -> Result<(), Unusable> {
        for name in self.projects.keys() {
            require(
                check_name(name).is_ok(),
                &["projects", name],
                format!("{name:?} cannot name a project"),
            )?;
        }
        let listed = |name: &String, keys: &[&str]| {
            let is_listed = self.projects.is_empty() || self.projects.contains_key(name);
            require(is_listed, keys, format!("the project {name:?} is not in [projects]"))
        };
        for (queue, rules) in &self.queues {
            rules
                .projects
                .iter()
                .flatten()
                .try_for_each(|name| listed(name, &["queues", queue, "projects"]))?;
        }
        let mut limited = self.limits.projects.keys().filter(|name| *name != "default");
        limited.try_for_each(|name| listed(name, &["limits", "projects", name]))
    }

    fn check_rules(&self) -> Result<(), Unusable> {
        let (rules, default) = (self.rules(), &self.default_queue);
        require(
            rules.queue_names().any(|name| name == default),
            &["default_queue"],
            format!("default_queue is {default:?}, and there is no such queue"),
        )?;
        let plain = |name: &str, keys: &[&str]| {
            require(
                !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.@:".contains(c)),
                keys,
                format!(
                    "{name:?} cannot name a queue, feature, consumable or parallel environment: use letters, digits and _-.@:"
                ),
            )
        };
        for (name, QueueRules { default_time, max_time, .. }) in &self.queues {
            plain(name, &["queues", name])?;
            for (key, time) in [("default_time", default_time), ("max_time", max_time)] {
                require(
                    time.is_none_or(|time| (SECOND..=36_600 * DAY).contains(&time)),
                    &["queues", name, key],
                    format!("in queue {name:?}, a time must be between a second and a century"),
                )?;
            }
            require(
                max_time.is_none() || default_time <= max_time,
                &["queues", name, "default_time"],
                format!("in queue {name:?}, default_time is above max_time"),
            )?;
        }
        for (list, host) in self.hosts.iter().map(|(list, host)| (list.to_string(), host)) {
            host.features.iter().try_for_each(|name| plain(name, &["hosts", &list, "features"]))?;
            for name in host.consumables.keys() {
                let keys = ["hosts", &list, "consumables", name];
                plain(name, &keys)?;
                let problem = format!("the consumable {name:?} belongs both to hosts and to the cluster");
                require(!self.consumables.contains_key(name), &keys, problem)?;
            }
        }
        for name in self.parallel_environments.keys() {
            let keys = ["parallel_environments", name];
            plain(name, &keys)?;
            let is_free = Spread::BUILT_IN.iter().all(|(built_in, _)| built_in != name);
            require(is_free, &keys, format!("the parallel environment {name:?} is built in"))?;
        }
        self.consumables.keys().try_for_each(|name| plain(name, &["consumables", name]))
    }
}
