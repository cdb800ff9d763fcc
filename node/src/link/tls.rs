//! TLS 1.3 between agents, with certificates on both sides.

use std::io::{self, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
use fairing_actors::endpoint::Transport;
use fairing_messages::HostName;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig,
    SignatureScheme,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::Socket;
use super::read_ahead::ReadAhead;
use crate::identity::{Identity, digest, public_key_in, server_name};

/// A link whose other end has vanished is closed after about this long.
const SILENCE: Duration = Duration::from_secs(20);
/// Encrypted at a time, and still in the cache when it is written.
const WRITE_BEHIND: usize = 128 << 10;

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

/// The manager's verifier. A newcomer has no certificate, and can only apply for one. A member's may have
/// expired, since the roster knows its key.
#[derive(Debug)]
struct Lenient(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for Lenient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        match self.0.verify_client_cert(certificate, chain, now) {
            Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext {
                not_after, ..
            })) => self.0.verify_client_cert(certificate, chain, not_after),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[derive(Debug)]
struct PinnedAuthority([u8; 32]);

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority = chain
            .iter()
            .find(|candidate| digest(candidate) == self.0)
            .ok_or(CertificateError::UnknownIssuer)?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots(authority)?, provider()).build();
        verifier.map_err(|_| CertificateError::UnknownIssuer)?.verify_server_cert(
            certificate,
            &[],
            name,
            ocsp,
            now,
        )
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

/// An established connection, as an endpoint's transport.
pub struct Encrypted {
    connection: rustls::Connection,
    /// rustls alone would read 4 KiB at a time.
    socket: ReadAhead<Socket>,
}

impl Encrypted {
    pub fn new(stream: Stream) -> io::Result<Self> {
        match stream {
            TlsStream::Client(stream) => Self::from_parts(stream.into_inner()),
            TlsStream::Server(stream) => Self::from_parts(stream.into_inner()),
        }
    }

    fn from_parts((stream, connection): (TcpStream, impl Into<rustls::Connection>)) -> io::Result<Self> {
        let mut connection = connection.into();
        connection.set_buffer_limit(Some(WRITE_BEHIND));
        Ok(Self { connection, socket: ReadAhead::new(Socket::new(stream.into_std()?)?) })
    }
}

impl Read for Encrypted {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.connection.wants_read() {
            let closed = self.connection.read_tls(&mut self.socket)? == 0;
            self.connection
                .process_new_packets()
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            if closed {
                break;
            }
        }
        self.connection.reader().read(into)
    }
}

impl Write for Encrypted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        self.connection.writer().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut self.socket.source)?;
        }
        Ok(())
    }
}

impl Transport for Encrypted {
    fn poll_ready(&mut self, cx: &mut Context<'_>, read: bool, write: bool) -> Poll<io::Result<()>> {
        let has_bytes = !self.connection.wants_read() || self.socket.has_bytes();
        if read && has_bytes { Poll::Ready(Ok(())) } else { self.socket.source.poll_ready(cx, read, write) }
    }
}
