//! The JSON that scripts rely on. It is spelled out here, so that a renamed field fails a test.

use std::collections::BTreeMap;

use serde::Deserialize;

/// A row of `fairing jobs --json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Job {
    pub id: u64,
    pub task: Option<u32>,
    pub name: String,
    pub user: String,
    pub state: String,
    pub exit_code: Option<i32>,
    pub hosts: Vec<String>,
    pub attempt: u32,
    pub reason: Option<String>,
    pub started: Option<f64>,
    pub ended: Option<f64>,
    pub cpu_time: f64,
    pub peak_memory: u64,
    pub read: u64,
    pub written: u64,
    pub simulated: bool,
}

impl Job {
    #[track_caller]
    pub fn assert_reason(&self, text: &str) {
        assert!(
            self.reason.as_ref().is_some_and(|reason| reason.contains(text)),
            "expected {text:?} in {self:?}"
        );
    }
}

/// A row of `fairing hosts --json`.
#[derive(Clone, Debug, Deserialize)]
pub struct HostRow {
    pub name: String,
    pub state: String,
    pub reason: Option<String>,
    pub simulated: bool,
    pub slots: u32,
    pub memory: u64,
    pub processors: Option<u32>,
    pub load: BTreeMap<String, f64>,
    pub used: u32,
    pub tracking: Option<String>,
    pub memory_limits: Option<String>,
    pub cpu_limits: Option<String>,
    pub binding: Option<bool>,
    pub config_version: Option<String>,
    pub address: Option<String>,
    pub metrics: Option<String>,
}
