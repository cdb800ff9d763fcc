//! An agent's settings. Every key is optional, and the command line overrides the file.

mod mistakes;
mod sections;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fairing_actors::job::{MAX_SLOTS, Policy};
use fairing_actors::schedule::{HostRules, Limits, QueueRules, Rules};
use fairing_actors::settings::{Settings, Timeouts};
use fairing_actors::share::ShareSettings;
use fairing_messages::host::{Load, Spread};
use fairing_messages::settings::{HostSettings, Version};
use fairing_messages::share::Amounts;
use fairing_messages::{HostList, HostName, Size, codec};
use serde::{Deserialize, Serialize};

use self::mistakes::{Source, Unusable, require};
use crate::identity::digest;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_GPUS: u32 = 1024;
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where it was read from.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    #[serde(skip)]
    pub text: String,
    /// What the file said of the keys that are read only at the start.
    #[serde(skip)]
    pub fixed: Vec<(&'static str, String)>,

    pub name: Option<HostName>,
    pub slots: Option<u32>,
    pub memory: Option<Size>,
    pub gpus: Option<u32>,
    pub listen: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    pub libpmix: PathBuf,

    // The rest count only on the manager.
    pub admins: Vec<String>,
    pub admin_hosts: Vec<HostName>,
    #[serde(with = "humantime_serde")]
    pub host_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub lost_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub rerun_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub kill_grace: Duration,
    pub prolog: Option<PathBuf>,
    pub epilog: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub hook_timeout: Duration,
    pub scratch: Option<PathBuf>,
    pub bind: bool,
    #[serde(with = "humantime_serde")]
    pub keep_history: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub certificate_lifetime: Duration,
    pub backfill: bool,
    pub default_queue: String,
    pub default_memory: Option<Size>,
    pub shares: ShareSettings,
    pub queues: BTreeMap<String, QueueRules>,
    pub hosts: BTreeMap<HostList, HostRules>,
    pub consumables: BTreeMap<String, u64>,
    pub load_thresholds: Load,
    pub limits: Limits,
    pub parallel_environments: BTreeMap<String, Spread>,
    pub extensions: BTreeMap<String, toml::Table>,
}

impl Default for Config {
    fn default() -> Self {
        let (timeouts, hosts) = (Timeouts::default(), HostSettings::default());
        let Rules {
            backfill,
            default_queue,
            default_memory,
            queues,
            hosts: host_rules,
            consumables,
            load_thresholds,
            limits,
            parallel_environments,
        } = Rules::default();
        Self {
            file: None,
            text: String::new(),
            fixed: Vec::new(),
            name: None,
            slots: None,
            memory: None,
            gpus: None,
            listen: None,
            metrics: None,
            libpmix: std::env::var_os("FAIRING_LIBPMIX").map_or_else(|| "libpmix.so.2".into(), PathBuf::from),
            admins: Vec::new(),
            admin_hosts: Vec::new(),
            host_timeout: timeouts.host,
            lost_timeout: timeouts.lost,
            rerun_timeout: timeouts.rerun,
            kill_grace: hosts.kill_grace,
            prolog: None,
            epilog: None,
            hook_timeout: hosts.hook_timeout,
            scratch: None,
            bind: hosts.bind,
            keep_history: None,
            certificate_lifetime: 366 * DAY,
            shares: ShareSettings::default(),
            backfill,
            default_queue,
            default_memory,
            queues,
            hosts: host_rules,
            consumables,
            load_thresholds,
            limits,
            parallel_environments,
            extensions: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?, path)
    }

    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self> {
        let file = Source { path, text };
        let config: Self = toml::from_str(text).map_err(|error| file.malformed(&error, 0))?;
        config.check().map_err(|value| file.unusable(&value))?;
        let Self { name, slots, memory, gpus, listen, metrics, libpmix, certificate_lifetime, .. } = &config;
        let fixed: [(_, &dyn std::fmt::Debug); _] = [
            ("name", name),
            ("slots", slots),
            ("memory", memory),
            ("gpus", gpus),
            ("listen", listen),
            ("metrics", metrics),
            ("libpmix", libpmix),
            ("certificate_lifetime", certificate_lifetime),
        ];
        let fixed = fixed.map(|(key, value)| (key, format!("{value:?}"))).into();
        Ok(Self { file: Some(std::path::absolute(path)?), text: text.into(), fixed, ..config })
    }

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
        self.check_rules()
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

    /// Takes over all that can change while the agent runs, and names the keys that differ and cannot.
    pub(crate) fn adopt(&mut self, new: Self) -> Vec<String> {
        let postponed =
            new.fixed.iter().filter(|key| !self.fixed.contains(key)).map(|&(key, _)| key.into()).collect();
        let Self { fixed, name, slots, memory, gpus, listen, metrics, libpmix, certificate_lifetime, .. } =
            self.clone();
        *self =
            Self { fixed, name, slots, memory, gpus, listen, metrics, libpmix, certificate_lifetime, ..new };
        postponed
    }

    /// Root counts from `home_of_root` and the `admin_hosts`, or without one from everywhere.
    pub(crate) fn settings(&self, home_of_root: Option<&HostName>) -> Settings {
        let timeouts =
            Timeouts { host: self.host_timeout, lost: self.lost_timeout, rerun: self.rerun_timeout };
        let mut hosts = HostSettings {
            version: Version::default(),
            report_every: timeouts.report_every(),
            kill_grace: self.kill_grace,
            prolog: self.prolog.clone().map(Into::into),
            epilog: self.epilog.clone().map(Into::into),
            hook_timeout: self.hook_timeout,
            scratch: self.scratch.clone().map(Into::into),
            bind: self.bind,
            extensions: self
                .extensions
                .iter()
                .map(|(name, table)| (name.clone(), table.to_string()))
                .collect(),
        };
        let [a, b, c, d, ..] = digest(&codec::encode(&hosts));
        hosts.version = Version(u32::from_be_bytes([a, b, c, d]).max(1));
        let policy = Policy {
            manager_uid: nix::unistd::geteuid().as_raw(),
            admins: self.admins.clone(),
            admin_hosts: home_of_root.map(|home| self.admin_hosts.iter().chain([home]).cloned().collect()),
        };
        Settings { policy, timeouts, rules: self.rules().into(), shares: self.shares, hosts: hosts.into() }
    }

    fn rules(&self) -> Rules {
        let Self {
            backfill,
            default_queue,
            default_memory,
            queues,
            hosts,
            consumables,
            load_thresholds,
            limits,
            parallel_environments,
            ..
        } = self.clone();
        Rules {
            backfill,
            default_queue,
            default_memory,
            queues,
            hosts,
            consumables,
            load_thresholds,
            limits,
            parallel_environments,
        }
    }
}

/// A small file that a person may have edited.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    read_text_within(path, MAX_FILE_BYTES)
}

pub fn read_text_within(path: &Path, limit: u64) -> Result<String> {
    use std::io::Read;
    let read = || std::io::read_to_string(std::fs::File::open(path)?.take(limit + 1));
    let text = read().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(text.len() as u64 <= limit, "{} is larger than {limit} bytes", path.display());
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
