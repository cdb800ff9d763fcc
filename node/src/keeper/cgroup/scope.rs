//! Leaving the agent's systemd service for a scope of the keeper's own.
//!
//! A cgroup that hands version 2 controllers down may hold no process, so systemd could not start the next
//! agent in it. Before version 254 it cannot be told to use a cgroup further down. In a scope it starts nothing.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use rustix::process::{geteuid, getpid, getppid};

use super::hierarchy::{cgroup_of, is_service, own_cgroup};
use super::set;

const PROPERTIES: [&str; 3] = [
    "Delegate=yes",
    "TasksMax=infinity",
    // At a shutdown, jobs must not get TERM before their keeper does, or they would seem to have failed.
    "DefaultDependencies=no",
];

/// Only if version 2 must limit memory, and the agent is the service's own program rather than its guest.
fn is_needed() -> bool {
    let main_process = std::env::var("SYSTEMD_EXEC_PID").ok();
    main_process.is_some_and(|pid| Some(pid) == getppid().map(|agent| agent.to_string()))
        && geteuid().is_root()
        && own_cgroup(Some("memory")).is_none()
        && own_cgroup(None).is_some_and(|own| is_service(&own))
}

/// A scope needs a process to begin with. A shell is that, until the keeper has joined it.
pub fn leave_service() -> Result<()> {
    if !is_needed() {
        return Ok(());
    }
    let mut founder = Command::new("systemd-run")
        .args([
            "--scope",
            "--quiet",
            "--collect",
            "--slice-inherit",
            "--description=Fairing's keeper and jobs",
        ])
        .arg(format!("--unit={}-{:08x}", crate::keeper::NAME, u32::from_le_bytes(crate::random())))
        .args(PROPERTIES.map(|property| format!("--property={property}")))
        .args(["/bin/sh", "-c", "echo; read -r nothing"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run systemd-run")?;
    let (output, pid) = (founder.stdout.take(), founder.id());
    let join = || {
        let mut output = BufReader::new(output.expect("it is piped"));
        ensure!(output.skip_until(b'\n')? > 0, "systemd-run has made no scope");
        let scope = cgroup_of(&Process::new(pid as i32)?, None).context("cannot find the scope")?;
        set(&scope, "cgroup.procs", getpid()).context("cannot join the scope")
    };
    let joined = join();
    founder.wait()?;
    joined
}
