//! Making and taking calls between agents.

use std::cell::Cell;
use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Context, Handler, System};
use anyhow::{Context as _, Result, bail, ensure};
use fairing_actors::endpoint::{
    Delivery, Dial, Endpoint, Link, LinkError, LinkId, Outbox, Recipients, SwitchboardEvent, TypedInbox,
};
use fairing_actors::host::RosterMessage;
use fairing_actors::supervise::{self, Vital};
use fairing_messages::HostName;
use fairing_messages::greeting::{Application, Greeting, JoinRefusal, Welcome};
use fairing_messages::host::HostRecord;
use fairing_messages::peer::PeerMessage;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};
use tracing::{debug, error, info};

use super::credentials::Credentials;
use super::router::Router;
use crate::identity::{PUBLIC_KEY_LEN, digest};
use crate::link::tls::{self, Encrypted, Stream};
use crate::link::{descriptor_share, greeting};

/// The status with which the system stops when the manager says that this host was removed.
pub(super) const REMOVED: i32 = 69;

const MAX_HANDSHAKES: usize = 2048;
/// When there is no room for the next caller, a handshake that is this old makes way.
const MAKE_WAY_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Peers {
    credentials: Rc<Credentials>,
    router: Rc<Router>,
    /// Why the manager refuses this host, so that it is logged once.
    refusal: Cell<Option<JoinRefusal>>,
}

impl Peers {
    pub fn new(router: Rc<Router>) -> Self {
        Self { credentials: router.credentials.clone(), router, refusal: Cell::default() }
    }

    pub async fn listen(self: Rc<Self>, listener: TcpListener) {
        let mut handshakes: VecDeque<(Instant, JoinHandle<()>)> = VecDeque::new();
        loop {
            let ((stream, source), peers) = (crate::link::accepted(|| listener.accept()).await, self.clone());
            handshakes.retain(|(_, handshake)| !handshake.is_finished());
            let is_full = handshakes.len() >= descriptor_share(MAX_HANDSHAKES);
            if let Some((began, mut oldest)) = handshakes.pop_front_if(|_| is_full)
                && timeout_at(began + MAKE_WAY_AFTER, &mut oldest).await.is_err()
            {
                oldest.abort();
                let _ = oldest.await;
                count_refusal();
            }
            let handshake = actix::spawn(async move {
                if let Err(error) = greeting::in_time(peers.answer(stream)).await {
                    count_refusal();
                    debug!(%source, "refused a connection: {error:#}");
                }
            });
            handshakes.push_back((Instant::now(), handshake));
        }
    }

    async fn answer(&self, stream: TcpStream) -> Result<()> {
        let mut stream = tls::accept(&self.credentials.tls().acceptor, stream).await?;
        let greeting: Greeting = greeting::receive(&mut stream).await?;
        let (host, verdict) = match &greeting {
            Greeting::Knock => return greeting::send(&mut stream, &()).await,
            Greeting::Join(application) => (&application.name, self.admit(application).await?),
            Greeting::Member(host) | Greeting::Renew(host) => (host, self.recognise(host, &stream).await?),
        };
        let key = match verdict {
            Ok(key) => key,
            Err(refusal) => {
                greeting::send(&mut stream, &Welcome::Refused(refusal.clone())).await?;
                bail!("{host}: {refusal}");
            }
        };
        if !matches!(greeting, Greeting::Member(_)) {
            return greeting::send(&mut stream, &Welcome::Certified(self.credentials.certify(host, &key)?))
                .await;
        }
        let Some(link) = self.ask(|answer| SwitchboardEvent::CalledBy(host.clone(), answer)).await? else {
            return greeting::send(&mut stream, &Welcome::Crossed).await;
        };
        let peer = self.peer(host.clone(), &link, &stream);
        ensure!(!self.credentials.is_revoked(&key), "{host} was removed while it called");
        greeting::send(&mut stream, &Welcome::Linked).await?;
        peer.run(stream)
    }

    /// Gives the newcomer's key.
    async fn admit(&self, application: &Application) -> Result<Result<Vec<u8>, JoinRefusal>> {
        let Application { secret, name, public_key } = application;
        let roster = &self.router.manager.as_ref().context("this host is not the manager")?.roster;
        ensure!(public_key.len() == PUBLIC_KEY_LEN, "the application holds no key");
        let ((answer, verdict), host) = (oneshot::channel(), record(name, public_key));
        roster.do_send(RosterMessage::Join { digest: digest(secret), host, answer });
        Ok(verdict.await?.map(|()| public_key.clone()))
    }

    /// Gives the member's key. The manager asks its roster, and other agents know who was removed.
    async fn recognise(&self, name: &HostName, stream: &Stream) -> Result<Result<Vec<u8>, JoinRefusal>> {
        let key = tls::certified_key(stream, name)
            .with_context(|| format!("no certificate for the name {name}"))?;
        let Some(manager) = &self.router.manager else {
            return Ok(if self.credentials.is_revoked(&key) { Err(JoinRefusal::Removed) } else { Ok(key) });
        };
        let ((answer, verdict), has_expired) =
            (oneshot::channel(), self.credentials.tls().has_expired(stream));
        manager.roster.do_send(RosterMessage::Recognise { host: record(name, &key), has_expired, answer });
        Ok(verdict.await?.map(|()| key))
    }

    async fn call(&self, host: &HostName, address: SocketAddr, id: LinkId) -> Result<()> {
        let mut stream = tls::connect(&self.credentials.tls().connector, address, host).await?;
        let key = tls::certified_key(&stream, host).context("it has no key")?;
        let hello = Greeting::Member(self.credentials.identity().name.clone());
        greeting::send(&mut stream, &hello).await?;
        match greeting::receive(&mut stream).await? {
            Welcome::Linked => ensure!(!self.credentials.is_revoked(&key), "it was removed from the cluster"),
            Welcome::Refused(refusal) => {
                if *host == self.router.manager_name {
                    self.on_refused(&refusal);
                }
                bail!(refusal);
            }
            _ => bail!("the calls crossed"),
        }
        let link = self.ask(|answer| SwitchboardEvent::Answered(host.clone(), id, answer)).await?;
        link.map_or(Ok(()), |link| self.peer(host.clone(), &link, &stream).run(stream))
    }

    fn on_refused(&self, refusal: &JoinRefusal) {
        if *refusal == JoinRefusal::Removed {
            System::current().stop_with_code(REMOVED);
        } else if self.refusal.replace(Some(refusal.clone())).as_ref() != Some(refusal) {
            error!("the manager refuses this host: {refusal}");
        }
    }

    async fn ask(
        &self,
        question: impl FnOnce(oneshot::Sender<Option<Link>>) -> SwitchboardEvent,
    ) -> Result<Option<Link>> {
        let (answer, link) = oneshot::channel();
        self.router.switchboard.do_send(question(answer));
        Ok(link.await?)
    }

    fn peer(&self, host: HostName, link: &Link, stream: &Stream) -> Peer {
        let source = stream.get_ref().0.peer_addr().ok().map(|address| address.ip().to_canonical());
        Peer { host, source, id: link.id, outbox: link.outbox.clone(), router: self.router.clone() }
    }
}

fn record(name: &HostName, public_key: &[u8]) -> HostRecord {
    HostRecord::new(name.clone(), public_key.into())
}

fn count_refusal() {
    metrics::counter!("fairing_connections_refused_total").increment(1);
}

/// A link that the switchboard counts on, and is told of when this is dropped.
struct Peer {
    host: HostName,
    source: Option<IpAddr>,
    id: LinkId,
    outbox: Outbox,
    router: Rc<Router>,
}

impl Peer {
    fn run(self, stream: Stream) -> Result<()> {
        let (outbox, pool) = (self.outbox.clone(), self.router.pool.clone());
        Endpoint::run("tls", Box::new(Encrypted::new(stream)?), outbox, TypedInbox::new(self, &pool));
        Ok(())
    }
}

impl Recipients for Peer {
    type Message = PeerMessage;

    fn deliver(&mut self, delivery: Delivery<PeerMessage>) {
        self.router.deliver(&self.host, self.source, delivery);
    }

    fn closed(&mut self, reason: &LinkError) {
        info!(host = %self.host, %reason, "link closed");
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.router.switchboard.do_send(SwitchboardEvent::Closed(self.host.clone(), self.id));
    }
}

pub(super) struct Dialler {
    peers: Rc<Peers>,
    _vital: Vital,
}

impl Dialler {
    pub fn new(peers: Rc<Peers>) -> Self {
        Self { peers, _vital: Vital("dialler") }
    }
}

impl Actor for Dialler {
    type Context = Context<Self>;
}

impl Handler<Dial> for Dialler {
    type Result = ();

    fn handle(&mut self, Dial(host, address, id): Dial, _: &mut Context<Self>) {
        supervise::count_message();
        let peers = self.peers.clone();
        actix::spawn(async move {
            if let Err(error) = greeting::in_time(peers.call(&host, address, id)).await {
                debug!(%host, %address, "call failed: {error:#}");
                peers.router.switchboard.do_send(SwitchboardEvent::CallFailed(host, id));
            }
        });
    }
}
