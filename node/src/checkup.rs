//! What `fairing doctor` looks at on one host. All of it can block.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use fairing_messages::HostName;
use fairing_messages::checkup::{Accounts, ModeFault, Symptom};
use fairing_messages::greeting::Greeting;
use nix::unistd::{User, geteuid};

use crate::home::Home;
use crate::identity::Identity;
use crate::link::greeting;
use crate::link::tls::{self, Tls};
use crate::{step_server, sys};

const KNOCK_WITHIN: Duration = Duration::from_secs(8);
/// The uids that Debian and Red Hat give to people.
const PEOPLE: std::ops::Range<u32> = 1000..60_000;

/// The people in this host's own password file. A directory server gives every host the same.
pub fn local_accounts() -> Accounts {
    let text = std::fs::read("/etc/passwd").unwrap_or_default();
    let account = |line: &str| {
        let mut fields = line.split(':');
        Some((fields.next()?.to_owned(), fields.nth(1)?.parse().ok().filter(|uid| PEOPLE.contains(uid))?))
    };
    String::from_utf8_lossy(&text).lines().filter_map(account).collect()
}

pub fn uid_of(name: &str) -> Option<u32> {
    Some(User::from_name(name).ok()??.uid.as_raw())
}

/// Those with another uid come first, since they matter more than those who are missing.
pub(crate) fn accounts(expected: &Accounts) -> Vec<Symptom> {
    let own = geteuid();
    let served = expected.iter().filter(|&(_, &uid)| own.is_root() || uid == own.as_raw());
    let mut wrong: Vec<_> = served
        .map(|(name, &expected)| (name.clone(), expected, uid_of(name)))
        .filter(|&(_, expected, found)| found != Some(expected))
        .collect();
    wrong.sort_by_key(|(.., found)| found.is_none());
    wrong.into_iter().map(|(name, expected, found)| Symptom::Account { name, expected, found }).collect()
}

/// Modes that lock users out of the agent in `home`, or let them in too far.
pub fn modes(home: &Home, config: Option<&Path>) -> Vec<Symptom> {
    let mut symptoms = Vec::new();
    let mut require = |path: &Path, bits: u32, wanted: u32, fault| {
        if path.metadata().is_ok_and(|found| found.mode() & bits != wanted) {
            symptoms.push(Symptom::Mode { path: path.display().to_string(), fault });
        }
    };
    require(&home.private(), 0o077, 0, ModeFault::Readable);
    require(&Identity::path(home), 0o077, 0, ModeFault::Readable);
    let (spool, binary) = (home.spool(), home.commands().join("fairing"));
    for trusted in [home.path(), &spool, &binary].into_iter().chain(config) {
        require(trusted, 0o002, 0, ModeFault::Writable);
    }
    // Only root's agent has other users.
    if home.path().metadata().is_ok_and(|folder| folder.uid() == 0) {
        for path in [home.path(), &spool, &binary].iter().filter_map(|path| path.canonicalize().ok()) {
            path.ancestors().for_each(|on_the_way| require(on_the_way, 0o001, 0o001, ModeFault::Closed));
        }
        for shared in ["/tmp", "/dev/shm"] {
            require(shared.as_ref(), 0o1777, 0o1777, ModeFault::NotShared);
        }
    }
    symptoms.sort();
    symptoms.dedup();
    symptoms
}

/// In a process of its own, since libpmix must never enter the agent.
pub(crate) fn libpmix(library: &Path) -> Option<Symptom> {
    let cause = match sys::helper(step_server::TRIAL).arg(library).stdin(Stdio::null()).output() {
        Ok(trial) if trial.status.success() => return None,
        Ok(trial) if trial.stderr.is_empty() => format!("loading it ended with {}", trial.status),
        Ok(trial) => {
            let complaint = String::from_utf8_lossy(&trial.stderr);
            complaint.trim_start_matches(step_server::TRIAL).trim_matches([':', ' ', '\n']).into()
        }
        Err(error) => error.to_string(),
    };
    Some(Symptom::Libpmix(cause))
}

/// The handshake shows that it is this very host that listens there.
pub(crate) async fn knock(own: Tls, host: HostName, address: std::net::SocketAddr) -> Option<Symptom> {
    let knock = async {
        let mut stream = tls::connect(&own.connector, address, &host).await?;
        greeting::send(&mut stream, &Greeting::Knock).await?;
        greeting::receive::<()>(&mut stream).await
    };
    let error = tokio::time::timeout(KNOCK_WITHIN, knock).await.ok().context("no answer").flatten().err()?;
    Some(Symptom::CannotReach { host, address, cause: format!("{error:#}") })
}

/// Tries each of the manager's addresses from here. Only the agent's own user can.
pub fn knock_at_manager(home: &Home) -> Result<Vec<Symptom>> {
    let identity = Identity::load(home)?.context("this user cannot read the agent's keys")?;
    let (own, system) = (Tls::new(&identity)?, actix::System::new());
    let knock = |&address| system.block_on(knock(own.clone(), identity.manager.clone(), address));
    Ok(identity.manager_addresses.iter().filter_map(knock).collect())
}
