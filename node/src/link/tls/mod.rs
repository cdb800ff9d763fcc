//! TLS 1.3 between agents, with certificates on both sides.

mod encrypted;
mod verifiers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fairing_messages::HostName;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

pub use self::encrypted::Encrypted;
use self::verifiers::{Lenient, PinnedAuthority};
use crate::identity::{Identity, public_key_in, server_name};

/// A link whose other end has vanished is closed after about this long.
const SILENCE: Duration = Duration::from_secs(20);

pub type Stream = TlsStream<TcpStream>;

fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..default_provider() })
}

fn roots(authority: &[u8]) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.into())?;
    Ok(roots.into())
}

#[derive(Clone)]
pub struct Tls {
    pub acceptor: TlsAcceptor,
    pub connector: TlsConnector,
    strict: Arc<dyn ClientCertVerifier>,
}

impl Tls {
    pub fn new(identity: &Identity) -> Result<Self> {
        Self::with_keys([&identity.key, &identity.certificate, &identity.authority], identity.is_manager())
    }

    pub fn with_keys([key, certificate, authority]: [&Vec<u8>; 3], is_manager: bool) -> Result<Self> {
        let (provider, roots) = (provider(), roots(authority)?);
        let chain = vec![certificate.clone().into(), authority.clone().into()];
        let key = PrivateKeyDer::Pkcs8(key.clone().into());
        let strict = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        let clients = if is_manager { Arc::new(Lenient(strict.clone())) } else { strict.clone() };
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain.clone(), key.clone_key())?;
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        client.resumption = Resumption::disabled();
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into(), strict })
    }

    /// Only the manager gets this far with a caller whose certificate is no longer valid.
    pub fn has_expired(&self, stream: &Stream) -> bool {
        certificate(stream)
            .is_none_or(|shown| self.strict.verify_client_cert(shown, &[], UnixTime::now()).is_err())
    }
}

/// For a newcomer, which knows only the digest of the CA's certificate.
pub fn pinned_connector(authority: [u8; 32]) -> Result<TlsConnector> {
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(PinnedAuthority(authority)))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

pub async fn connect(connector: &TlsConnector, address: SocketAddr, host: &HostName) -> Result<Stream> {
    let stream = TcpStream::connect(address).await?;
    tune(&stream)?;
    Ok(connector.connect(server_name(host)?, stream).await?.into())
}

pub async fn accept(acceptor: &TlsAcceptor, stream: TcpStream) -> Result<Stream> {
    tune(&stream)?;
    Ok(acceptor.accept(stream).await?.into())
}

/// For any link: no delay, and probes that find a machine that has vanished.
pub fn keep_alive(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(SILENCE / 2).with_interval(SILENCE / 10).with_retries(5);
    SockRef::from(stream).set_tcp_keepalive(&probes)
}

/// Unlike a rank that is computing, an agent that takes no data for this long is as good as gone.
fn tune(stream: &TcpStream) -> io::Result<()> {
    keep_alive(stream)?;
    SockRef::from(stream).set_tcp_user_timeout(Some(SILENCE))
}

fn certificate(stream: &Stream) -> Option<&CertificateDer<'static>> {
    stream.get_ref().1.peer_certificates()?.first()
}

/// The other side's key, if it has a certificate that bears this name.
pub fn certified_key(stream: &Stream, host: &HostName) -> Option<Vec<u8>> {
    let certificate = ParsedCertificate::try_from(certificate(stream)?).ok()?;
    rustls::client::verify_server_name(&certificate, &server_name(host).ok()?).ok()?;
    public_key_in(&certificate.subject_public_key_info()).map(Vec::from)
}
