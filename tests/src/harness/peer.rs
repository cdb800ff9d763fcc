//! A host that joins by token as an agent does, and then reports whatever its test likes.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_actors::endpoint::{Arrival, Inbox, LinkError, Outbox, Pump, Room};
use fairing_messages::frame::{self, Lane, MessageHeader};
use fairing_messages::greeting::{Application, Greeting, Welcome};
use fairing_messages::host::{Capacity, Hardware, Profile};
use fairing_messages::peer::PeerMessage;
use fairing_messages::report::{FromHost, ToHost};
use fairing_messages::request::{Reply, Request, Token};
use fairing_messages::{HostName, codec};
use fairing_node::client::Client;
use fairing_node::home::Home;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData};
use rustls::client::{Resumption, WantsClientCert};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, ConfigBuilder, RootCertStore, StreamOwned};
use serde::Deserialize;

use super::DEADLINE;

type Stream = StreamOwned<ClientConnection, TcpStream>;

pub struct Invitation {
    token: Token,
    tls: ConfigBuilder<ClientConfig, WantsClientCert>,
}

impl Invitation {
    /// From the manager that runs in this folder.
    pub fn new(folder: &Path, uses: u32) -> Self {
        #[derive(Deserialize)]
        struct Identity {
            authority: Vec<u8>,
        }

        let answer = Client::connect(Home::new(folder), drop)
            .unwrap()
            .ask(Request::Token { uses, lifetime: DEADLINE * 10 });
        let Ok(Reply::Token(token)) = answer else { panic!("no token: {answer:?}") };
        let identity = std::fs::read(folder.join("private/identity.json")).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(serde_json::from_slice::<Identity>(&identity).unwrap().authority.into()).unwrap();
        let tls = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        Self { token, tls: tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots) }
    }

    pub fn join(&self, name: &str) -> io::Result<Peer> {
        let (name, key): (HostName, _) =
            (name.parse().unwrap(), KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap());
        let (manager, address) = (self.token.manager.clone(), self.token.addresses[0]);
        let mut peer =
            Peer { name: name.clone(), manager, address, tls: self.tls.clone().with_no_client_auth().into() };
        let application = Application { secret: self.token.secret, name, public_key: key.der_bytes().into() };
        let (Welcome::Certified(grant), _) = peer.greet(&Greeting::Join(application))? else {
            panic!("no certificate")
        };
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let mut tls = self.tls.clone().with_client_auth_cert(vec![grant.certificate.into()], key).unwrap();
        tls.resumption = Resumption::disabled();
        peer.tls = tls.into();
        Ok(peer)
    }
}

pub struct Peer {
    pub name: HostName,
    manager: HostName,
    address: SocketAddr,
    tls: Arc<ClientConfig>,
}

impl Peer {
    /// Nothing listens at its addresses.
    pub fn profile(slots: u32) -> Profile {
        let (capacity, address) = (Capacity { slots, ..Capacity::default() }, ([127, 0, 0, 1], 0).into());
        Profile { hardware: Hardware { capacity, processors: slots }, address, metrics: address }
    }

    pub fn call(&self) -> io::Result<PeerLink> {
        match self.greet(&Greeting::Member(self.name.clone()))? {
            (Welcome::Linked, stream) => Ok(PeerLink {
                pump: Pump::new(stream.into(), Outbox::default()),
                arrived: Arrived::default(),
            }),
            _ => Err(io::Error::other("no link")),
        }
    }

    fn greet(&self, greeting: &Greeting) -> io::Result<(Welcome, Stream)> {
        let socket = TcpStream::connect(self.address)?;
        socket.set_read_timeout(Some(DEADLINE)).and_then(|()| socket.set_nodelay(true))?;
        let server = format!("{}.fairing.invalid", self.manager).try_into().unwrap();
        let mut stream = StreamOwned::new(ClientConnection::new(self.tls.clone(), server).unwrap(), socket);
        let hello = codec::encode(greeting);
        stream.write_all(&[&frame::preamble()[..], &(hello.len() as u32).to_le_bytes(), &hello].concat())?;
        let mut front = [0; frame::PREAMBLE_LEN + 4];
        stream.read_exact(&mut front)?;
        let mut answer = vec![0; u32::from_le_bytes(*front.last_chunk().unwrap()) as usize];
        stream.read_exact(&mut answer)?;
        match codec::decode(&answer).unwrap() {
            Welcome::Refused(refusal) => Err(io::Error::other(refusal)),
            welcome => Ok((welcome, stream)),
        }
    }
}

pub struct PeerLink {
    pump: Pump<Stream>,
    arrived: Arrived,
}

#[derive(Default)]
struct Arrived(VecDeque<ToHost>);

impl Inbox for Arrived {
    fn room(&mut self, _: Lane, _: MessageHeader, _: &[u8]) -> Room {
        Room::Buffer(Default::default())
    }

    fn deliver(&mut self, arrival: Arrival<'_>) -> Result<(), LinkError> {
        if let PeerMessage::ToHost(message) = codec::decode(arrival.head).unwrap() {
            self.0.push_back(message);
        }
        Ok(())
    }
}

impl PeerLink {
    pub fn send(&mut self, message: FromHost) -> Result<(), LinkError> {
        self.pump.outbox.post(&PeerMessage::FromHost(message), &[], None);
        self.pump.write()
    }

    /// Nothing, if the deadline comes first.
    pub fn receive(&mut self, deadline: Instant) -> Result<Option<ToHost>, LinkError> {
        while self.arrived.0.is_empty()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.pump.transport.sock.set_read_timeout(Some(left + Duration::from_millis(1)))?;
            self.pump.read(&mut self.arrived)?;
        }
        Ok(self.arrived.0.pop_front())
    }
}
