//! `/targets`: every agent, in the format of Prometheus's HTTP service discovery.

use std::net::{IpAddr, SocketAddr};

use fairing_messages::HostName;
use fairing_messages::host::{HostView, Profile};
use serde_json::{Value, json};

/// `reached_at` is where the asker has found the manager.
pub fn targets(views: &[HostView], manager: &HostName, reached_at: SocketAddr) -> Value {
    let real = || views.iter().filter(|view| view.simulates.is_none());
    let profiles = || real().filter_map(|view| Some((&view.name, view.profile.as_ref()?)));
    let manager_ip = profiles().find(|(name, _)| *name == manager).map(|(_, profile)| profile.address.ip());
    let target = |(name, profile)| {
        let address = if name == manager { reached_at } else { scrape_address(profile, manager_ip) };
        json!({ "targets": [address], "labels": { "instance": name } })
    };
    profiles().map(target).collect()
}

/// Another machine's loopback would lead Prometheus to the wrong agent. It is better found to be down.
fn scrape_address(&Profile { address, metrics, .. }: &Profile, manager_ip: Option<IpAddr>) -> SocketAddr {
    let is_elsewhere = !address.ip().is_loopback() && Some(address.ip()) != manager_ip;
    match metrics.ip() {
        ip if ip.is_unspecified() || ip.is_loopback() && is_elsewhere => {
            (address.ip(), metrics.port()).into()
        }
        _ => metrics,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_host_is_listed_at_an_address_that_leads_to_another() {
        for (address, metrics, listed) in [
            ("10.0.0.2:7460", "0.0.0.0:9460", "10.0.0.2:9460"),
            ("10.0.0.2:7460", "10.1.0.2:9460", "10.1.0.2:9460"),
            ("10.0.0.2:7460", "127.0.0.1:9460", "10.0.0.2:9460"),
            ("10.0.0.1:7461", "127.0.0.1:9461", "127.0.0.1:9461"),
            ("127.0.0.1:7461", "127.0.0.1:9461", "127.0.0.1:9461"),
        ] {
            let (address, metrics) = (address.parse().unwrap(), metrics.parse().unwrap());
            let profile = Profile { hardware: Default::default(), address, metrics };
            assert_eq!(scrape_address(&profile, "10.0.0.1".parse().ok()).to_string(), listed);
        }
    }
}
