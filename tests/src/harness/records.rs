//! The JSON that scripts rely on. It is spelled out here, so that a renamed field fails a test.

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
    pub slots: u32,
    pub used: u32,
    pub tracking: Option<String>,
    pub address: Option<String>,
    pub metrics: Option<String>,
}
