//! Finding jobs, adding up what they used, and GPUs.

mod filters;
mod gpus;
mod polling;
mod usage;

use fairing_node::client::Client;
use fairing_node::home::Home;
use fairing_tests::harness::Cluster;

fn client(cluster: &Cluster) -> Client {
    Client::connect(Home::new(cluster.agent("n1").folder()), drop).unwrap()
}

fn submit(cluster: &Cluster, words: &str) -> u64 {
    cluster.fairing(format!("submit --output /dev/null {words}")).id()
}
