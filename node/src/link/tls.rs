//! TLS 1.3 between agents, with certificates on both sides.

use std::io::{self, BufReader, IoSlice, Read, Write};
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
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::Socket;
use crate::identity::{Identity, digest, server_name};

/// A link whose other end has vanished is closed after about this long.
const SILENCE: Duration = Duration::from_secs(20);
/// rustls alone would read 4 KiB at a time.
const READ_AHEAD: usize = 32 << 10;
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
}

impl Tls {
    pub fn new(identity: &Identity) -> Result<Self> {
        // A newcomer has no certificate yet, and can do nothing but apply to the manager for one.
        Self::with_keys([&identity.key, &identity.certificate, &identity.authority], identity.is_manager())
    }

    pub fn with_keys([key, certificate, authority]: [&Vec<u8>; 3], allow_strangers: bool) -> Result<Self> {
        let (provider, roots) = (provider(), roots(authority)?);
        let chain = vec![certificate.clone().into(), authority.clone().into()];
        let key = PrivateKeyDer::Pkcs8(key.clone().into());
        let mut clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        if allow_strangers {
            clients = clients.allow_unauthenticated();
        }
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.build()?)
            .with_single_cert(chain.clone(), key.clone_key())?;
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        client.resumption = Resumption::disabled();
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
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

/// Whether the other side has a certificate, and it bears this name.
pub fn is_certified_as(stream: &Stream, host: &HostName) -> bool {
    let check = |certificate| {
        anyhow::Ok(rustls::client::verify_server_name(
            &ParsedCertificate::try_from(certificate)?,
            &server_name(host)?,
        )?)
    };
    stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first)
        .is_some_and(|certificate| check(certificate).is_ok())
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
    socket: BufReader<Socket>,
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
        Ok(Self {
            connection,
            socket: BufReader::with_capacity(READ_AHEAD, Socket::new(stream.into_std()?)?),
        })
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
            self.connection.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }
}

impl Transport for Encrypted {
    fn poll_ready(&mut self, cx: &mut Context<'_>, read: bool, write: bool) -> Poll<io::Result<()>> {
        let has_bytes = !self.connection.wants_read() || !self.socket.buffer().is_empty();
        if read && has_bytes {
            Poll::Ready(Ok(()))
        } else {
            self.socket.get_mut().poll_ready(cx, read, write)
        }
    }
}
