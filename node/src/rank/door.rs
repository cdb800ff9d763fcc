//! Joining: where this rank listens, and where the others do.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use fairing_messages::rank::{Card, Secrets, Transports, WithinHost};
use fairing_messages::{HostName, codec};
use tempfile::TempDir;
use tokio::net::{TcpListener, UnixListener};

use super::Error;
use super::collectives::Collectives;
use crate::identity::Identity;
use crate::job_environment::{ADDRESSES, HOST, HOST_COUNT, RANK, SIZE, STEP_SOCKET};
use crate::link::tls::Tls;

/// The name in the certificate that a step's ranks share.
const CERTIFIED_AS: &str = "rank";

pub(super) struct Door {
    pub rank: u32,
    pub size: u32,
    pub cards: Vec<Card>,
    pub transports: Transports,
    pub password: [u8; 16],
    pub tls: Option<(Tls, HostName)>,
    pub unix: UnixListener,
    pub tcp: Option<TcpListener>,
    pub collectives: Collectives,
    _folder: TempDir,
}

fn variable<T: FromStr>(name: &str, alone: &str) -> Result<T> {
    let is_in_step = std::env::var_os(STEP_SOCKET).is_some();
    let text = if is_in_step { std::env::var(name).unwrap_or_default() } else { alone.into() };
    text.parse().ok().with_context(|| format!("{name} is not as `fairing run` set it"))
}

impl Door {
    pub async fn open(transports: Transports) -> super::Result<Self> {
        // A rank may come to hold a link to every other.
        crate::sys::open_files::raise();
        // A fence that fails says best why.
        Self::exchange_cards(transports).await.map_err(|error| error.downcast().unwrap_or_else(Error::Join))
    }

    async fn exchange_cards(transports: Transports) -> Result<Self> {
        let (rank, size): (u32, u32) = (variable(RANK, "0")?, variable(SIZE, "1")?);
        let step_socket = std::env::var_os(STEP_SOCKET).map(PathBuf::from);
        let collectives = Collectives::connect(rank, size, step_socket.as_deref())
            .context("the step server does not answer")?;

        // The step's folder is its owner's alone, and is removed however the step ends.
        let scratch =
            step_socket.as_deref().and_then(Path::parent).map_or_else(std::env::temp_dir, PathBuf::from);
        let folder = tempfile::Builder::new().prefix("rank-").tempdir_in(scratch)?;
        let socket = folder.path().join("door");
        let unix = UnixListener::from_std(crate::home::listen(&socket, 0o600)?)?;
        let uses_network =
            variable::<u32>(HOST_COUNT, "1")? > 1 || transports.within_host == WithinHost::Network;
        let ips = variable::<String>(ADDRESSES, "127.0.0.1")?
            .split(',')
            .map(str::parse)
            .collect::<Result<Vec<IpAddr>, _>>()?;
        let tcp = uses_network.then(|| listen(&ips)).transpose()?;
        let port = tcp.as_ref().map(TcpListener::local_addr).transpose()?.map(|address| address.port());

        let addresses =
            port.into_iter().flat_map(|port| ips.iter().map(move |&ip| SocketAddr::new(ip, port))).collect();
        let secrets = (rank == 0).then(|| make_secrets(uses_network && !transports.plaintext)).transpose()?;
        let card = Card {
            host: variable(HOST, "localhost")?,
            socket: socket.into(),
            addresses,
            transports,
            secrets,
        };
        let cards = collectives.allgather(&codec::encode(&card)).await?;
        let mut cards = cards.iter().map(|card| codec::decode(card)).collect::<Result<Vec<Card>, _>>()?;
        ensure!(
            cards.iter().all(|card| card.transports == transports),
            "the ranks have asked for different transports"
        );

        let Secrets { password, tls } =
            cards.first_mut().and_then(|card| card.secrets.take()).context("rank 0 has not joined")?;
        let tls = tls
            .map(|keys| anyhow::Ok((Tls::with_keys(keys.each_ref(), false)?, CERTIFIED_AS.parse()?)))
            .transpose()?;
        ensure!(tls.is_some() || transports.plaintext || tcp.is_none(), "rank 0 has made no key");
        Ok(Self { rank, size, cards, transports, password, tls, unix, tcp, collectives, _folder: folder })
    }

    pub fn shares_host_with(&self, rank: u32) -> bool {
        self.cards.get(rank as usize).is_some_and(|card| card.host == self.cards[self.rank as usize].host)
    }

    /// Hosts that have this rank's addresses are this machine.
    pub fn is_crowded(&self) -> bool {
        let machine = |card: &Card| card.addresses.first().map(SocketAddr::ip);
        let neighbours = self
            .cards
            .iter()
            .filter(|card| machine(card) == machine(&self.cards[self.rank as usize]))
            .count();
        // Not this process's own processors: a rank may be bound to one.
        neighbours
            > nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1)
                as usize
    }
}

/// Listens where the agent does.
fn listen(ips: &[IpAddr]) -> Result<TcpListener> {
    let ip = match ips {
        [only] => *only,
        _ if ips.iter().all(IpAddr::is_ipv4) => Ipv4Addr::UNSPECIFIED.into(),
        _ => Ipv6Addr::UNSPECIFIED.into(),
    };
    Ok(TcpListener::from_std(crate::link::listen_on((ip, 0).into())?)?)
}

fn make_secrets(with_tls: bool) -> Result<Secrets> {
    let identity = with_tls.then(|| Identity::found(CERTIFIED_AS.parse()?)).transpose()?;
    Ok(Secrets {
        password: crate::random(),
        tls: identity.map(|made| [made.key, made.certificate, made.authority]),
    })
}
