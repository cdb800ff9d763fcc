//! What `fairing doctor` has found.

use serde::Deserialize;

use super::Command;

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub verdict: String,
    pub check: String,
    pub hosts: Vec<String>,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Debug)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    /// Runs a `fairing doctor`. Its status must fit its findings, and all that is wrong must have a fix.
    #[track_caller]
    pub fn of(doctor: Command) -> Self {
        let run = doctor.arg("--json").run();
        let all: Vec<Finding> =
            serde_json::from_str(&run.stdout).unwrap_or_else(|error| panic!("{error}\n{run}"));
        assert!(all.iter().all(|finding| finding.fix.is_some() == (finding.verdict != "ok")), "{run}");
        run.exits(all.iter().any(|finding| finding.verdict == "problem").into());
        Self(all)
    }

    /// The one finding with this in its message, which must concern these hosts.
    #[track_caller]
    pub fn about(&self, hosts: &[&str], text: &str) -> &Finding {
        let found: Vec<_> = self.0.iter().filter(|finding| finding.message.contains(text)).collect();
        assert!(found.len() == 1 && found[0].hosts == hosts, "expected {text:?} of {hosts:?} in {self:#?}");
        found[0]
    }

    pub fn has_passed(&self, check: &str) -> bool {
        self.0.iter().any(|finding| finding.check == check && finding.verdict == "ok")
    }
}

impl Finding {
    /// What its fix says to run.
    #[track_caller]
    pub fn command(&self) -> &str {
        self.fix.as_deref().and_then(|fix| fix.split('`').nth(1)).expect("the fix has no command")
    }
}
