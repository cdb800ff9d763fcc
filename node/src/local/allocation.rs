//! A private cluster inside a Slurm allocation. The site's `srun` starts an agent on each node.
//!
//! The token travels on their standard input, and the end of that input ends them, as it does any private agent.

use std::ffi::OsStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result};
use fairing_messages::{HostName, Size};

use crate::config::Config;
use crate::home;
use crate::{Node, token};

/// The shape that the job gave its own tasks. It would cut down an agent's share of its node.
const TASK_SHAPES: [&str; 9] = [
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPU_BIND",
    "SLURM_DISTRIBUTION",
    "SLURM_EXACT",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPU_BIND",
    "SLURM_NTASKS_PER_",
    "SLURM_TRES_",
    "SRUN_CPUS_PER_TASK",
];

fn variable<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

fn begins_with_any(name: &OsStr, stems: &[&str]) -> bool {
    stems.iter().any(|stem| name.as_encoded_bytes().starts_with(stem.as_bytes()))
}

pub(super) fn node_count() -> Result<u32> {
    variable("SLURM_JOB_NUM_NODES").filter(|&nodes| nodes > 0).context(
        "this is not a Slurm allocation; use --allocation in a script for `sbatch`, or under `salloc`",
    )
}

/// One task on each node, with all that the job has there.
pub(super) fn srun(nodes: u32, settings: &Config) -> Result<Command> {
    let mut srun = Command::new(site_srun().context("Slurm's own srun is not on PATH")?);
    srun.args([format!("--nodes={nodes}"), format!("--ntasks={nodes}")]);
    srun.args(["--ntasks-per-node=1", "--whole", "--overlap", "--mpi=none", "--job-name=fairing"]);
    srun.args(["--export=ALL", "--input=all", "--chdir=/"]);
    // The loss of one node is for the manager to deal with.
    srun.args(["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]);
    srun.arg(std::env::current_exe()?)
        .args(["agent", "--allocated"])
        .env("FAIRING_LIBPMIX", &settings.libpmix);
    for (name, _) in std::env::vars_os().filter(|(name, _)| begins_with_any(name, &TASK_SHAPES)) {
        srun.env_remove(name);
    }
    Ok(srun)
}

/// Fairing's own may come before it on the path.
fn site_srun() -> Option<PathBuf> {
    let is_slurms =
        |srun: &PathBuf| srun.canonicalize().is_ok_and(|real| real.is_file() && !real.ends_with("fairing"));
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join("srun")).find(is_slurms)
}

/// With these, MPI libraries and Fairing's own `sbatch` and `srun` would take the site's job for theirs.
pub(super) fn hide_from(command: &mut Command) {
    let names = std::env::vars_os().map(|(name, _)| name).filter(|name| name != "SLURM_CONF");
    for name in names.filter(|name| begins_with_any(name, &["SLURM", "SBATCH_", "SALLOC_", "SRUN_"])) {
        command.env_remove(name);
    }
}

/// The agent for this node, in a task of the `srun` above. The folder goes when it is dropped.
pub fn allocated_node() -> Result<(Node, tempfile::TempDir)> {
    let name: HostName = variable("SLURMD_NODENAME").context("SLURMD_NODENAME does not name a host")?;
    let slots: u32 = variable("SLURM_CPUS_ON_NODE").context("SLURM_CPUS_ON_NODE is not a number")?;
    let per = |unit: &str, count: Option<u32>| {
        Some(variable::<u64>(&format!("SLURM_MEM_PER_{unit}"))?.saturating_mul(count?.into()))
    };
    let megabytes =
        per("NODE", Some(1)).or(per("CPU", Some(slots))).or(per("GPU", variable("SLURM_GPUS_ON_NODE")));
    // To Slurm, none means all.
    let memory =
        megabytes.filter(|&granted| granted > 0).map(|granted| Size(granted.saturating_mul(1 << 20)));

    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let mut token = token::parse(line.trim()).context("no token came on the standard input")?;
    // Of the manager's addresses, this is one that the node is known to reach.
    let launcher: Option<IpAddr> = variable("SLURM_LAUNCH_NODE_IPADDR");
    token.addresses.sort_by_key(|address| Some(address.ip()) != launcher);

    let folder = super::temporary_folder()?;
    let home = super::make_home(folder.path(), name.as_str())?;
    let token_file = home.path().join("token");
    home::write_file(&token_file, token::to_text(&token).as_bytes(), 0o600)?;
    let metrics = Some((Ipv4Addr::LOCALHOST, 0).into());
    let config = Config { name: Some(name), slots: Some(slots), memory, metrics, ..Config::default() };
    Ok((Node::new(home, config).join(Some(token_file)).private(true), folder))
}
