//! The agent's Unix socket. Whoever connects is who the kernel says they are.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fairing_actors::endpoint::{Allowance, Delivery, Endpoint, LinkError, Outbox, Recipients, TypedInbox};
use fairing_actors::exec::{DeskMessage, RelayMessage};
use fairing_messages::HostName;
use fairing_messages::job::User;
use fairing_messages::local::{FromAgent, ToAgent};
use fairing_messages::peer::{RequestId, SessionId};
use tokio::net::{UnixListener, UnixStream};
use tracing::{debug, warn};

use super::router::Router;
use crate::link::{Socket, descriptor_share};

const MAX_SESSIONS_PER_USER: usize = 4096;
/// Refused clients try again, and must not be able to fill the log.
const WARN_EVERY: Duration = Duration::from_secs(10);

thread_local!(static LAST_WARNING: Cell<Option<Instant>> = const { Cell::new(None) });

/// A user's open sessions share this, and so count themselves.
struct Visitor {
    name: String,
    allowance: Allowance,
}

type Visitors = Rc<RefCell<HashMap<u32, Rc<Visitor>>>>;

pub(super) async fn listen(listener: UnixListener, host: HostName, router: Rc<Router>) {
    let visitors = Visitors::default();
    // An answer meant for a session of the agent before must not find one of this agent's.
    let first = u64::from_le_bytes(crate::random()) >> 1;
    for id in (first..).map(SessionId) {
        let (stream, _) = crate::link::accepted(|| listener.accept()).await;
        let opening = open(id, stream, host.clone(), visitors.clone(), router.clone());
        actix::spawn(async move { opening.await.inspect_err(|error| debug!("refused a client: {error:#}")) });
        // A client that is refused gives its descriptor back before the next takes one.
        tokio::task::yield_now().await;
    }
}

async fn open(
    id: SessionId,
    stream: UnixStream,
    host: HostName,
    visitors: Visitors,
    router: Rc<Router>,
) -> Result<()> {
    let credentials = stream.peer_cred()?;
    let (uid, gid) = (credentials.uid(), credentials.gid());
    let known = visitors.borrow().get(&uid).cloned();
    let visitor = match known {
        Some(visitor) => visitor,
        None => {
            // The user database may be a directory server, and slow.
            let user = tokio::task::spawn_blocking(move || nix::unistd::User::from_uid(uid.into())).await??;
            let name = user.map_or_else(|| uid.to_string(), |user| user.name);
            let visitor = Rc::new(Visitor { name, allowance: Allowance::default() });
            visitors.borrow_mut().entry(uid).or_insert(visitor).clone()
        }
    };
    let (name, limit) = (&visitor.name, descriptor_share(MAX_SESSIONS_PER_USER));
    if Rc::strong_count(&visitor) > limit + 1 {
        if LAST_WARNING.get().is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            LAST_WARNING.set(Some(Instant::now()));
            warn!("refusing clients of user {name}, who has reached the limit of {limit} connections");
        }
        bail!("user {uid} has too many connections");
    }

    let (socket, outbox) = (Socket::new(stream.into_std()?)?, Outbox::default());
    outbox.post(&FromAgent::Hello(host), &[], None);
    router.desk.do_send(DeskMessage::Opened(id, User { uid, gid, name: name.to_string() }, outbox.clone()));
    router.relay.do_send(RelayMessage::Opened(id, outbox.clone()));
    let allowance = visitor.allowance.clone();
    let inbox = TypedInbox::new(Session { id, _counted: visitor, router: router.clone() }, &router.pool)
        .within(allowance);
    Endpoint::run("unix", Box::new(socket), outbox, inbox);
    Ok(())
}

struct Session {
    id: SessionId,
    _counted: Rc<Visitor>,
    router: Rc<Router>,
}

impl Recipients for Session {
    type Message = ToAgent;

    fn deliver(&mut self, delivery: Delivery<ToAgent>) {
        match delivery.split() {
            (ToAgent::Request(number, request), rest) => {
                self.router.desk.do_send(DeskMessage::Request(
                    RequestId { session: self.id, number },
                    rest.with(request),
                ));
            }
            (ToAgent::Step(call), rest) => {
                self.router.relay.do_send(RelayMessage::Call(self.id, rest.with(call)))
            }
        }
    }

    fn closed(&mut self, reason: &LinkError) {
        debug!(%reason, "session closed");
        self.router.desk.do_send(DeskMessage::Closed(self.id));
        self.router.relay.do_send(RelayMessage::Closed(self.id));
    }
}
