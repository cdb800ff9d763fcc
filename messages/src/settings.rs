//! The part of the manager's configuration that every host applies.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::OsText;

/// The same settings always have the same version, and none has version 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(pub u32);

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostSettings {
    pub version: Version,
    pub report_every: Duration,
    /// Between TERM and KILL.
    pub kill_grace: Duration,
    /// Runs as the agent's user on each host of an attempt, before anything of the job does.
    pub prolog: Option<OsText>,
    /// Likewise, once nothing of the job is left.
    pub epilog: Option<OsText>,
    /// For each run of the prolog or the epilog.
    pub hook_timeout: Duration,
    /// Where jobs' temporary folders go. Without it, the agent's own temporary folder.
    pub scratch: Option<OsText>,
    /// Bind ranks to cores, on the hosts where that is safe.
    pub bind: bool,
    /// Each extension's section, as TOML.
    pub extensions: BTreeMap<String, String>,
}

impl Default for HostSettings {
    fn default() -> Self {
        Self {
            version: Version::default(),
            report_every: Duration::from_secs(10),
            kill_grace: Duration::from_secs(5),
            prolog: None,
            epilog: None,
            hook_timeout: Duration::from_secs(300),
            scratch: None,
            bind: true,
            extensions: BTreeMap::new(),
        }
    }
}
