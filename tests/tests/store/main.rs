//! The manager's store, and whom agents trust.

mod backups;
mod certificates;
mod damage;
mod history;
mod strangers;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;

use fairing_messages::greeting::{Greeting, Welcome};
use fairing_messages::{codec, frame};
use fairing_tests::harness::{Cluster, DEADLINE, Finished};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::Deserialize;

fn private(cluster: &Cluster, host: &str, name: &str) -> PathBuf {
    cluster.agent(host).folder().join("private").join(name)
}

/// Starts the host's agent, which must give up.
#[track_caller]
fn failed_start(cluster: &Cluster, host: &str) -> Finished {
    cluster.fairing_on(host, "agent --metrics 127.0.0.1:0").run().fails()
}

fn states(cluster: &Cluster) -> Vec<(u64, String)> {
    cluster.jobs().into_iter().map(|job| (job.id, job.state)).collect()
}

#[derive(Clone, Deserialize)]
struct Keys {
    name: String,
    key: Vec<u8>,
    certificate: Vec<u8>,
    authority: Vec<u8>,
}

impl Keys {
    fn of(cluster: &Cluster, host: &str) -> Self {
        serde_json::from_slice(&std::fs::read(private(cluster, host, "identity.json")).unwrap()).unwrap()
    }

    /// Asks an agent for a link under this name. An empty certificate is not shown.
    fn call(&self, cluster: &Cluster, host: &str) -> io::Result<Welcome> {
        let mut roots = RootCertStore::empty();
        roots.add(Self::of(cluster, host).authority.into()).unwrap();
        let config =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots);
        let key = PrivateKeyDer::Pkcs8(self.key.clone().into());
        let config = match self.certificate.is_empty() {
            true => config.with_no_client_auth(),
            false => config.with_client_auth_cert(vec![self.certificate.clone().into()], key).unwrap(),
        };
        let name = format!("{host}.fairing.invalid").try_into().unwrap();
        let tls = ClientConnection::new(Arc::new(config), name).unwrap();
        let mut stream = StreamOwned::new(tls, dial(cluster, host));

        let hello = codec::encode(&Greeting::Member(self.name.parse().unwrap()));
        stream.write_all(&[&frame::preamble()[..], &(hello.len() as u32).to_le_bytes(), &hello].concat())?;
        let mut front = [0; frame::PREAMBLE_LEN + 4];
        stream.read_exact(&mut front)?;
        let mut answer = vec![0; u32::from_le_bytes(*front.last_chunk().unwrap()) as usize];
        stream.read_exact(&mut answer)?;
        Ok(codec::decode(&answer).unwrap())
    }
}

/// The host's cluster port, by its log, since the manager may be down.
fn dial(cluster: &Cluster, host: &str) -> TcpStream {
    let log = cluster.agent(host).log();
    let started = log.lines().rfind(|line| line.contains("agent starting")).unwrap();
    let address = started.split_whitespace().find_map(|field| field.strip_prefix("address=")).unwrap();
    let stream = TcpStream::connect(address.parse::<SocketAddr>().unwrap()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}
