//! `doctor`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::Args;
use fairing_messages::checkup::{Accounts, Checkup, MAX_ACCOUNTS};
use fairing_messages::request::{Reply, Request};
use fairing_node::checkup;
use fairing_node::client::{Client, ClientError};
use fairing_node::home::Home;
use nix::unistd::{User, geteuid};

use crate::cli::Format;
use crate::wording::doctor::{self as words, Check, Finding, Verdict};
use crate::{table, wording};

#[derive(Args)]
pub struct Options {
    /// Compare these users' ids too [default: yours, and those of the people in /etc/passwd]
    #[arg(short, long = "user", value_name = "NAME", value_delimiter = ',')]
    users: Vec<String>,
    #[command(flatten)]
    format: Format,
}

pub fn run(Options { users, format }: &Options) -> Result<u8> {
    let accounts = accounts(users)?;
    let findings = match Home::for_client() {
        None => vec![words::no_cluster()],
        Some(home) => match ask(&home, accounts) {
            Ok(checkup) => of_cluster(&checkup),
            Err(ClientError::NoAgent { folder, cause }) => {
                let modes =
                    checkup::modes(&home, None).into_iter().map(|symptom| words::symptom(&symptom, &[]));
                [words::no_agent(&folder, &cause)].into_iter().chain(modes).collect()
            }
            Err(ClientError::NoManager { .. }) => {
                let knocks = checkup::knock_at_manager(&home).unwrap_or_default();
                [words::no_manager()]
                    .into_iter()
                    .chain(knocks.iter().map(|knock| words::symptom(knock, &[])))
                    .collect()
            }
            Err(other) => return Err(other.into()),
        },
    };
    if format.json { table::print_json(&findings) } else { print(&findings) }?;
    Ok(findings.iter().any(|finding| finding.verdict == Verdict::Problem).into())
}

fn accounts(named: &[String]) -> Result<Accounts> {
    let look_up = |name: &String| {
        Ok((name.clone(), checkup::uid_of(name).with_context(|| format!("this host has no user {name}"))?))
    };
    let named = named.iter().map(look_up).collect::<Result<Vec<_>>>()?;
    let own = User::from_uid(geteuid()).ok().flatten().map(|user| (user.name, user.uid.as_raw()));
    Ok(own.into_iter().chain(named).chain(checkup::local_accounts()).take(MAX_ACCOUNTS).collect())
}

fn ask(home: &Home, accounts: Accounts) -> Result<Checkup, ClientError> {
    match Client::connect(home.clone(), wording::notice)?.ask(Request::Checkup(accounts))? {
        Reply::Checkup(checkup) => Ok(checkup),
        _ => Err(ClientError::Unexpected),
    }
}

fn of_cluster(Checkup { examined, findings }: &Checkup) -> Vec<Finding> {
    let mut all: Vec<_> = findings.iter().map(|(symptom, hosts)| words::symptom(symptom, hosts)).collect();
    for check in Check::ALL {
        if *examined > 0 && all.iter().all(|finding| finding.check != check) {
            all.push(words::passed(check, *examined));
        }
    }
    all.sort_by_key(|finding| finding.check);
    all
}

fn print(findings: &[Finding]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for Finding { verdict, check, hosts, message, fix } in findings {
        let place = if hosts.is_empty() { String::new() } else { wording::hosts(hosts) + ": " };
        writeln!(out, "{:9}{:14}{place}{}", verdict.name(), check.name(), wording::printable(message))?;
        if let Some(fix) = fix {
            writeln!(out, "{:23}fix: {}", "", wording::printable(fix))?;
        }
    }
    Ok(())
}
