//! The manager's configuration, as its actors need it. A reload replaces it whole.

use std::sync::Arc;
use std::time::Duration;

use fairing_messages::settings::HostSettings;

use crate::job::Policy;
use crate::schedule::Rules;
use crate::share::ShareSettings;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub policy: Policy,
    pub timeouts: Timeouts,
    pub rules: Arc<Rules>,
    pub shares: ShareSettings,
    pub hosts: Arc<HostSettings>,
}

/// Always holds the settings in force.
pub type Current = tokio::sync::watch::Receiver<Arc<Settings>>;

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// After this much silence a host is unknown.
    pub host: Duration,
    /// After this much, its jobs are lost.
    pub lost: Option<Duration>,
    /// The lease of a job that may be rerun.
    pub rerun: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { host: Duration::from_secs(60), lost: None, rerun: Duration::from_secs(600) }
    }
}

impl Timeouts {
    /// A host may miss four reports in a row, and still keep its standing and its lease.
    pub const REPORTS: u32 = 6;

    pub fn report_every(&self) -> Duration {
        self.host.min(self.rerun) / Self::REPORTS
    }
}
