//! Using a cluster through Grid Engine's commands.

use crate::harness::{Cluster, Command};

/// A line for bash, on the manager's host, with the agent's commands ahead of any real ones.
pub fn shell(cluster: &Cluster, line: impl AsRef<str>) -> Command {
    let script = format!("PATH=$FAIRING_DIR/bin:$PATH\n{}", line.as_ref());
    cluster
        .command("bash")
        .words("-o pipefail -c")
        .arg(script)
        .env("FAIRING_DIR", cluster.agents()[0].folder())
}
