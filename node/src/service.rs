//! The agent as the systemd service that the Debian package installs.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fairing_messages::HostName;
use fairing_messages::host::HostState;
use serde::Serialize;

use crate::Node;
use crate::client::Client;
use crate::config::{self, Config};
use crate::home::{self, Home};
use crate::identity::Identity;

const CONFIG: &str = "/etc/fairing/fairing.toml";
const UP_WITHIN: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Keys of the configuration. One that is absent stays as the file has it.
#[derive(Serialize)]
pub struct Choices {
    pub name: Option<HostName>,
    pub slots: Option<u32>,
    pub listen: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
}

/// Joins in the foreground, so that a mistake is seen at once, and the token need not be kept.
/// Returns once the manager has heard from the service.
pub fn set_up(choices: &Choices, token: Option<PathBuf>) -> Result<HostName> {
    let (file, home) = (Path::new(CONFIG), Home::new(home::SYSTEM_WIDE));
    ensure!(
        file.exists(),
        "there is no {CONFIG}; install the Debian package, or run `fairing agent` instead"
    );
    ensure!(
        nix::unistd::geteuid().is_root(),
        "only root can set up the service; `fairing agent` needs no root"
    );
    let text = with_keys(&config::read_text(file)?, &toml::to_string(choices)?);
    Node::new(home.clone(), Config::parse(&text, file)?).join(token).enrol()?;
    home::write_file(file, text.as_bytes(), 0o644)?;
    start("fairing")?;

    let (name, began) = (Identity::load(&home)?.context("the host has no identity")?.name, Instant::now());
    let hosts = || Client::connect(home.clone(), drop)?.hosts();
    while !hosts().iter().flatten().any(|host| host.name == name && host.state != HostState::Unknown) {
        ensure!(began.elapsed() < UP_WITHIN, "the service has not come up; `journalctl -u fairing` says why");
        std::thread::sleep(LOOK_EVERY);
    }
    Ok(name)
}

/// Now, and at every boot.
pub fn start(unit: &str) -> Result<()> {
    let status = Command::new("systemctl").args(["enable", "--now", unit]).status();
    let status = status.context("cannot run systemctl")?;
    ensure!(status.success(), "cannot start the service; `systemctl status {unit}` says why");
    Ok(())
}

/// Each `key = value` takes the place of that key's line, or else of its comment, or else comes first.
fn with_keys(text: &str, settings: &str) -> String {
    let mut lines: Vec<&str> = text.lines().collect();
    let key = |line: &str| line.split_once('=').map(|(key, _)| key.trim().to_owned()).unwrap_or_default();
    for setting in settings.lines() {
        let above_tables = || lines.iter().take_while(|line| !line.trim_start().starts_with('['));
        let find = |wanted: String| above_tables().position(|line| key(line) == wanted);
        match find(key(setting)).or_else(|| find(format!("#{}", key(setting)))) {
            Some(at) => lines[at] = setting,
            None => lines.insert(0, setting),
        }
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_set_once_and_outside_any_table() {
        let text = "#name = 'x'\r\n#listen = 'a'\r\n  listen='b'\r\n[limits.users.default]\r\nslots = 1";
        assert_eq!(
            with_keys(text, "name = 'n'\nslots = 0\nlisten = 'c'\n"),
            "slots = 0\nname = 'n'\n#listen = 'a'\nlisten = 'c'\n[limits.users.default]\nslots = 1\n"
        );
    }
}
