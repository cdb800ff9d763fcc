//! How an agent comes by its identity: from its folder, by founding a cluster, or by joining one.

use std::net::{SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fairing_messages::HostName;
use fairing_messages::greeting::{Application, Greeting, Welcome};
use fairing_messages::request::Token;
use rcgen::{KeyPair, PublicKeyData};

use super::Node;
use crate::home::{self, Home};
use crate::identity::{Identity, digest, new_key};
use crate::link::{greeting, tls};
use crate::store::Sqlite;

/// The cluster port is opened first, so that a port in use does not use up a token.
pub(super) async fn establish(node: &Node) -> Result<(Identity, TcpListener)> {
    let (home, folder) = (&node.home, node.home.path().display());
    let known = Identity::load(home)?;
    // A host that has joined no longer needs its token, which may well have been deleted.
    let token = node
        .token
        .as_deref()
        .filter(|path| known.is_none() || path.exists())
        .map(crate::token::read)
        .transpose()?;
    if let Some(known) = &known {
        let renamed = node.config.name.as_ref().is_some_and(|name| *name != known.name);
        ensure!(!renamed, "{folder} belongs to the host {}; give a new host its own --dir", known.name);
        let foreign = token.as_ref().is_some_and(|token| token.authority != digest(&known.authority));
        ensure!(
            !foreign,
            "{folder} belongs to another cluster than the token; give this agent its own --dir"
        );
    }
    let addresses =
        token.as_ref().map(|token| &token.addresses).or(known.as_ref().map(|known| &known.manager_addresses));
    let listener =
        node.cluster_port(known.as_ref(), addresses.into_iter().flatten().find_map(own_address_towards))?;

    let mut identity = match (known.clone(), &token) {
        (Some(known), _) => known,
        (None, Some(token)) => join(home, chosen_name(node)?, token).await?,
        (None, None) => {
            ensure!(
                !home.nameplate().exists(),
                "{} is missing; on a manager, bring it back with `fairing restore FILE`, and on another host delete {folder} and join afresh",
                Identity::path(home).display()
            );
            Sqlite::create(home)?;
            Identity::found(chosen_name(node)?)?
        }
    };
    match token {
        _ if identity.is_manager() => identity.listen = Some(listener.local_addr()?),
        Some(token) => identity.manager_addresses = token.addresses,
        None => {}
    }
    identity.slots = node.config.slots.or(identity.slots);
    if known.is_none_or(|known| {
        (known.listen, known.slots, &known.manager_addresses)
            != (identity.listen, identity.slots, &identity.manager_addresses)
    }) {
        identity.save(home)?;
    }
    if !home.nameplate().exists() {
        std::fs::write(home.nameplate(), format!("{}\n", identity.name))
            .with_context(|| format!("cannot write in {folder}"))?;
    }
    Ok((identity, listener))
}

fn chosen_name(node: &Node) -> Result<HostName> {
    let machine = || crate::hardware::machine_name().parse().context("name this host with --name");
    node.config.name.clone().map_or_else(machine, Ok)
}

/// Asks the routing table. Connecting a UDP socket sends nothing.
fn own_address_towards(manager: &SocketAddr) -> Option<SocketAddr> {
    let socket = UdpSocket::bind(if manager.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(manager).and_then(|()| socket.local_addr()).ok()
}

async fn join(home: &Home, name: HostName, token: &Token) -> Result<Identity> {
    // Kept from the start, so that an application whose answer was lost can be repeated.
    let key_path = home.private().join("application.key");
    if !key_path.exists() {
        home::write_file(&key_path, &new_key()?.serialize_der(), 0o600)?;
    }
    let key = KeyPair::try_from(std::fs::read(&key_path)?)?;
    let application = Greeting::Join(Application {
        secret: token.secret,
        name: name.clone(),
        public_key: key.der_bytes().to_vec(),
    });
    let connector = tls::pinned_connector(token.authority)?;

    let mut failure = anyhow!("the token names no address");
    for &address in &token.addresses {
        let answer = greeting::in_time(async {
            let mut stream = tls::connect(&connector, address, &token.manager).await?;
            greeting::send(&mut stream, &application).await?;
            let welcome: Welcome = greeting::receive(&mut stream).await?;
            let mut chain = stream.get_ref().1.peer_certificates().into_iter().flatten();
            Ok((
                welcome,
                chain.find(|candidate| digest(candidate) == token.authority).context("no CA")?.to_vec(),
            ))
        });
        match answer.await {
            Ok((Welcome::Certified(grant), authority)) => {
                let (manager, manager_addresses) = (token.manager.clone(), token.addresses.clone());
                let mut identity = Identity {
                    name,
                    key: key.serialize_der(),
                    certificate: Vec::new(),
                    fresh: Default::default(),
                    revoked: Vec::new(),
                    authority,
                    authority_key: None,
                    manager,
                    manager_addresses,
                    listen: None,
                    slots: None,
                };
                identity.adopt(grant);
                return Ok(identity);
            }
            Ok((Welcome::Refused(refusal), _)) => bail!("cannot join: {refusal}"),
            Ok(_) => bail!("cannot join: {address} is not the manager"),
            Err(error) if is_bad_certificate(&error) => {
                failure = anyhow!("{address} is not the cluster that made this token")
            }
            Err(error) => failure = error.context(format!("the manager at {address} does not answer")),
        }
    }
    Err(failure.context("cannot join"))
}

fn is_bad_certificate(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}
