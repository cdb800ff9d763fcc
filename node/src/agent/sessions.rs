//! The agent's Unix socket. Whoever connects is who the kernel says they are.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fairing_actors::endpoint::{Delivery, Endpoint, LinkError, Outbox, Recipients, TypedInbox};
use fairing_actors::exec::{DeskMessage, RelayMessage};
use fairing_messages::HostName;
use fairing_messages::job::User;
use fairing_messages::local::{FromAgent, ToAgent};
use fairing_messages::peer::{RequestId, SessionId};
use tokio::net::{UnixListener, UnixStream};
use tracing::{debug, warn};

use super::router::Router;
use crate::link::Socket;

const MAX_SESSIONS_PER_USER: usize = 4096;
/// Refused clients try again, and must not be able to fill the log.
const WARN_EVERY: Duration = Duration::from_secs(10);

thread_local!(static LAST_WARNING: Cell<Option<Instant>> = const { Cell::new(None) });

/// Each user's name. Their open sessions share it, and so count themselves.
type Names = Rc<RefCell<HashMap<u32, Rc<String>>>>;

pub(super) async fn listen(listener: UnixListener, host: HostName, router: Rc<Router>) {
    let names = Names::default();
    // An answer meant for a session of the agent before must not find one of this agent's.
    let first = u64::from_le_bytes(crate::random()) >> 1;
    for id in (first..).map(SessionId) {
        let (stream, _) = crate::link::accepted(|| listener.accept()).await;
        let opening = open(id, stream, host.clone(), names.clone(), router.clone());
        actix::spawn(async move { opening.await.inspect_err(|error| debug!("refused a client: {error:#}")) });
    }
}

async fn open(
    id: SessionId,
    stream: UnixStream,
    host: HostName,
    names: Names,
    router: Rc<Router>,
) -> Result<()> {
    let credentials = stream.peer_cred()?;
    let (uid, gid) = (credentials.uid(), credentials.gid());
    let known = names.borrow().get(&uid).cloned();
    let name = match known {
        Some(name) => name,
        // The user database may be a directory server, and slow.
        None => match tokio::task::spawn_blocking(move || nix::unistd::User::from_uid(uid.into())).await?? {
            Some(user) => names.borrow_mut().entry(uid).or_insert(Rc::new(user.name)).clone(),
            None => names.borrow_mut().entry(uid).or_insert(Rc::new(uid.to_string())).clone(),
        },
    };
    if Rc::strong_count(&name) > MAX_SESSIONS_PER_USER + 1 {
        if LAST_WARNING.get().is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            LAST_WARNING.set(Some(Instant::now()));
            warn!(
                "refusing clients of user {name}, who has reached the limit of {MAX_SESSIONS_PER_USER} connections"
            );
        }
        bail!("user {uid} has too many connections");
    }

    let (socket, outbox) = (Socket::new(stream.into_std()?)?, Outbox::default());
    outbox.post(&FromAgent::Hello(host), &[], None);
    router.desk.do_send(DeskMessage::Opened(id, User { uid, gid, name: name.to_string() }, outbox.clone()));
    router.relay.do_send(RelayMessage::Opened(id, outbox.clone()));
    let inbox = TypedInbox::new(Session { id, _counted: name, router: router.clone() }, &router.pool);
    Endpoint::run("unix", Box::new(socket), outbox, inbox);
    Ok(())
}

struct Session {
    id: SessionId,
    _counted: Rc<String>,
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
