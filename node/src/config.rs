//! An agent's settings. Every key is optional, and the command line overrides the file.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fairing_messages::HostName;
use serde::{Deserialize, Deserializer, de};

const MAX_FILE_BYTES: u64 = 1 << 20;
pub const MAX_SLOTS: u32 = 1 << 20;
const MAX_GPUS: u32 = 1024;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub name: Option<HostName>,
    pub slots: Option<u32>,
    #[serde(deserialize_with = "optional_size")]
    pub memory: Option<u64>,
    pub gpus: u32,
    pub listen: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    pub libpmix: PathBuf,
    pub admins: Vec<String>,
    pub admin_hosts: Vec<HostName>,
    #[serde(with = "humantime_serde")]
    pub host_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub keep_history: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub certificate_lifetime: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            slots: None,
            memory: None,
            gpus: 0,
            listen: None,
            metrics: None,
            libpmix: std::env::var_os("FAIRING_LIBPMIX").map_or_else(|| "libpmix.so.2".into(), PathBuf::from),
            admins: Vec::new(),
            admin_hosts: Vec::new(),
            host_timeout: Duration::from_secs(60),
            keep_history: None,
            certificate_lifetime: Duration::from_secs(366 * 86_400),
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
        Ok(config)
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.slots.is_none_or(|slots| slots <= MAX_SLOTS),
            "a host may have at most {MAX_SLOTS} slots"
        );
        ensure!(self.gpus <= MAX_GPUS, "a host may have at most {MAX_GPUS} GPUs");
        let timeouts = Duration::from_secs(1)..=Duration::from_secs(86_400);
        ensure!(timeouts.contains(&self.host_timeout), "host_timeout must be between a second and a day");
        Ok(())
    }
}

/// A small file that a person may have edited.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    use std::io::Read;
    let read = || std::io::read_to_string(std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1));
    let text = read().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "{} is larger than {MAX_FILE_BYTES} bytes", path.display());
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
