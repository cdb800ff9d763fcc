//! An agent's settings. Every key is optional, and the command line overrides the file.

mod mistakes;
mod sections;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fairing_actors::job::Policy;
use fairing_actors::schedule::{HostRules, Limits, ProjectRules, QueueRules, Rules};
use fairing_actors::settings::{Settings, Timeouts};
use fairing_actors::share::ShareSettings;
use fairing_messages::host::{Load, Spread};
use fairing_messages::settings::{HostSettings, Version};
use fairing_messages::{HostList, HostName, Size, codec};
use serde::{Deserialize, Serialize};

use self::mistakes::Source;
use crate::identity::digest;

const MAX_FILE_BYTES: u64 = 1 << 20;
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
    pub projects: BTreeMap<String, ProjectRules>,
    pub hosts: BTreeMap<HostList, HostRules>,
    pub consumables: BTreeMap<String, u64>,
    pub load_thresholds: Load,
    pub limits: Limits,
    pub parallel_environments: BTreeMap<String, Spread>,
    pub extensions: BTreeMap<String, toml::Table>,
}

impl Default for Config {
    fn default() -> Self {
        let (timeouts, hosts, rules) = (Timeouts::default(), HostSettings::default(), Rules::default());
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
            backfill: rules.backfill,
            default_queue: rules.default_queue,
            default_memory: rules.default_memory,
            queues: rules.queues,
            projects: rules.projects,
            hosts: rules.hosts,
            consumables: rules.consumables,
            load_thresholds: rules.load_thresholds,
            limits: rules.limits,
            parallel_environments: rules.parallel_environments,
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

    /// Root and administrators count from `home_of_root` and the `admin_hosts`, or without one from everywhere.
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
        let config = self.clone();
        Rules {
            backfill: config.backfill,
            default_queue: config.default_queue,
            default_memory: config.default_memory,
            queues: config.queues,
            projects: config.projects,
            hosts: config.hosts,
            consumables: config.consumables,
            load_thresholds: config.load_thresholds,
            limits: config.limits,
            parallel_environments: config.parallel_environments,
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
