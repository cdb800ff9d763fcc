//! Making and taking calls between agents.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Context, Handler};
use anyhow::{Context as _, Result, bail, ensure};
use fairing_actors::endpoint::{
    Delivery, Dial, Endpoint, Link, LinkError, LinkId, Outbox, Recipients, SwitchboardEvent, TypedInbox,
};
use fairing_actors::host::RosterMessage;
use fairing_messages::HostName;
use fairing_messages::greeting::{Application, Greeting, Welcome};
use fairing_messages::host::HostRecord;
use fairing_messages::peer::PeerMessage;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tracing::{debug, info};

use super::router::Router;
use crate::identity::{Identity, digest};
use crate::link::greeting;
use crate::link::tls::{self, Encrypted, Stream, Tls};

/// Further callers wait in the kernel's queue.
const MAX_HANDSHAKES: usize = 2048;

pub(super) struct Peers {
    pub identity: Identity,
    pub tls: Tls,
    pub router: Rc<Router>,
}

impl Peers {
    pub async fn listen(self: Rc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let ((stream, source), peers) = (crate::link::accepted(|| listener.accept()).await, self.clone());
            actix::spawn(async move {
                if let Err(error) = greeting::in_time(peers.answer(stream)).await {
                    metrics::counter!("fairing_connections_refused_total").increment(1);
                    debug!(%source, "refused a connection: {error:#}");
                }
                drop(permit);
            });
        }
    }

    async fn answer(&self, stream: TcpStream) -> Result<()> {
        let mut stream = tls::accept(&self.tls.acceptor, stream).await?;
        let host = match greeting::receive(&mut stream).await? {
            Greeting::Member(host) => host,
            Greeting::Join(application) => {
                return greeting::send(&mut stream, &self.admit(application).await?).await;
            }
        };
        ensure!(tls::is_certified_as(&stream, &host), "no certificate for the name {host}");
        let Some(link) = self.ask(|answer| SwitchboardEvent::CalledBy(host.clone(), answer)).await? else {
            return greeting::send(&mut stream, &Welcome::Crossed).await;
        };
        let peer = self.peer(host, &link, &stream);
        greeting::send(&mut stream, &Welcome::Linked).await?;
        peer.run(stream)
    }

    async fn admit(&self, Application { secret, name, public_key }: Application) -> Result<Welcome> {
        let roster = &self.router.manager.as_ref().context("this host is not the manager")?.roster;
        let (answer, verdict) = oneshot::channel();
        let host = HostRecord { name: name.clone(), public_key: public_key.clone(), profile: None };
        roster.do_send(RosterMessage::Join { digest: digest(&secret), host, answer });
        Ok(match verdict.await? {
            Ok(()) => Welcome::Joined { certificate: self.identity.certify(&name, &public_key)? },
            Err(refusal) => Welcome::Refused(refusal),
        })
    }

    async fn call(&self, host: &HostName, address: SocketAddr, id: LinkId) -> Result<()> {
        let mut stream = tls::connect(&self.tls.connector, address, host).await?;
        greeting::send(&mut stream, &Greeting::Member(self.identity.name.clone())).await?;
        let Welcome::Linked = greeting::receive(&mut stream).await? else { bail!("the calls crossed") };
        let link = self.ask(|answer| SwitchboardEvent::Answered(host.clone(), id, answer)).await?;
        link.map_or(Ok(()), |link| self.peer(host.clone(), &link, &stream).run(stream))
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

pub(super) struct Dialler(pub Rc<Peers>);

impl Actor for Dialler {
    type Context = Context<Self>;
}

impl Handler<Dial> for Dialler {
    type Result = ();

    fn handle(&mut self, Dial(host, address, id): Dial, _: &mut Context<Self>) {
        let peers = self.0.clone();
        actix::spawn(async move {
            if let Err(error) = greeting::in_time(peers.call(&host, address, id)).await {
                debug!(%host, %address, "call failed: {error:#}");
                peers.router.switchboard.do_send(SwitchboardEvent::CallFailed(host, id));
            }
        });
    }
}
