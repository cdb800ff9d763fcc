//! Fairing beside real Grid Engine.
#![cfg(feature = "peers")]

use fairing_tests::harness::{Cluster, Command, Host, Namespace, Network, Sandbox, source_path};

/// One host of four slots. Grid Engine listens on every interface, so it gets a namespace of its own.
struct Cell {
    namespace: Namespace,
    sandbox: Sandbox,
    _network: Network,
}

impl Cell {
    fn start() -> Self {
        let mut network = Network::default();
        let cell = Self { namespace: network.add(), sandbox: Sandbox::default(), _network: network };
        cell.script("up").arg("4").ok();
        cell
    }

    fn bash(&self) -> Command {
        self.namespace.command(&self.sandbox).arg("bash")
    }

    fn script(&self, verb: &str) -> Command {
        self.bash().arg(source_path("peers/gridengine.sh")).arg(verb).arg(self.sandbox.root().join("cell"))
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        self.script("down").run();
    }
}

#[test]
fn both_say_the_same_on_a_tour_of_the_commands() {
    let (cell, cluster) = (Cell::start(), Cluster::of([Host::new("localhost", 4)]));
    let (tour, line) = (source_path("peers/gridengine_tour.sh"), "exec bash \"$0\"");
    let theirs = cell.bash().arg("-c").arg(cell.script("env").ok() + line).arg(&tour).spawn();
    cluster.write("ours", cluster.shell(line).arg(&tour).ok());
    cluster.write("theirs", theirs.finish().ok());
    assert!(cluster.read("ours").ends_with("invalid queue \"no.q\"\n[exit 1]\n"));
    cluster.command("diff").words("-u theirs ours").ok();
}
