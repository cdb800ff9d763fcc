//! An agent's settings. Every key is optional, and the command line overrides the file.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fairing_actors::job::{MAX_SLOTS, Policy};
use fairing_actors::settings::{Settings, Timeouts};
use fairing_actors::share::ShareSettings;
use fairing_messages::settings::{HostSettings, Version};
use fairing_messages::share::Amounts;
use fairing_messages::{HostName, codec};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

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
    /// What the file said of the keys that are read only at the start.
    #[serde(skip)]
    pub fixed: Vec<(&'static str, String)>,

    pub name: Option<HostName>,
    pub slots: Option<u32>,
    #[serde(deserialize_with = "optional_size", serialize_with = "in_bytes")]
    pub memory: Option<u64>,
    pub gpus: u32,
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
    pub shares: ShareSettings,
}

impl Default for Config {
    fn default() -> Self {
        let (timeouts, hosts) = (Timeouts::default(), HostSettings::default());
        Self {
            file: None,
            fixed: Vec::new(),
            name: None,
            slots: None,
            memory: None,
            gpus: 0,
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
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let config: Self = toml::from_str(&text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            anyhow!("{}, line {line}: {}", path.display(), error.message())
        })?;
        config.check().with_context(|| path.display().to_string())?;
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
        Ok(Self { file: Some(std::path::absolute(path)?), fixed, ..config })
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.slots.is_none_or(|slots| slots <= MAX_SLOTS),
            "a host may have at most {MAX_SLOTS} slots"
        );
        ensure!(self.gpus <= MAX_GPUS, "a host may have at most {MAX_GPUS} GPUs");
        for (key, time) in [
            ("host_timeout", self.host_timeout),
            ("rerun_timeout", self.rerun_timeout),
            ("hook_timeout", self.hook_timeout),
        ] {
            ensure!((SECOND..=DAY).contains(&time), "{key} must be between a second and a day");
        }
        ensure!(self.certificate_lifetime >= SECOND, "certificate_lifetime must be at least a second");
        ensure!(self.kill_grace <= DAY, "kill_grace must be at most a day");
        ensure!(
            self.lost_timeout.is_none_or(|time| (self.host_timeout..=3660 * DAY).contains(&time)),
            "lost_timeout must be between host_timeout and ten years"
        );
        for (key, path) in [("prolog", &self.prolog), ("epilog", &self.epilog), ("scratch", &self.scratch)] {
            ensure!(path.as_deref().is_none_or(Path::is_absolute), "{key} must be an absolute path");
        }
        let ShareSettings { compensation_factor, weights: Amounts { cpu, mem, io, gpu }, .. } = self.shares;
        ensure!(
            [compensation_factor, cpu, mem, io, gpu].iter().all(|number| (0.0..=1e9).contains(number)),
            "in [shares], compensation_factor and the weights must be between 0 and 1e9"
        );
        Ok(())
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
        };
        let [a, b, c, d, ..] = digest(&codec::encode(&hosts));
        hosts.version = Version(u32::from_be_bytes([a, b, c, d]).max(1));
        let policy = Policy {
            manager_uid: nix::unistd::geteuid().as_raw(),
            admins: self.admins.clone(),
            admin_hosts: home_of_root.map(|home| self.admin_hosts.iter().chain([home]).cloned().collect()),
        };
        Settings { policy, timeouts, hosts: hosts.into() }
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

/// Reads a size such as `4G`. As in other schedulers, every unit is a power of 1,024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let power = match unit
        .strip_suffix("ib")
        .or(unit.strip_suffix('b'))
        .filter(|rest| !rest.is_empty())
        .unwrap_or(unit)
    {
        "b" => Some(0),
        "" if number == "0" => Some(0),
        prefix => ["k", "m", "g", "t"].iter().position(|known| *known == prefix).map(|at| at as i32 + 1),
    };
    let bytes =
        number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024f64.powi(power));
    let bytes = bytes.filter(|bytes| (0.0..=(1u64 << 60) as f64).contains(bytes));
    bytes.map(|bytes| bytes.ceil() as u64).ok_or_else(|| format!("{text:?} is not a size such as 512M or 4G"))
}

fn optional_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    parse_size(&String::deserialize(deserializer)?).map(Some).map_err(de::Error::custom)
}

fn in_bytes<S: Serializer>(size: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    size.map(|bytes| format!("{bytes}B")).serialize(serializer)
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_are_binary_and_need_a_unit() {
        for text in ["2G", "2g", "2.0gb", "2 GiB", "2048MB", "2097152K", "2147483648B"] {
            assert_eq!(parse_size(text), Ok(2 << 30), "{text}");
        }
        for text in ["", "4", "G", "-1G", "4X", "nanG", "1e99T"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
