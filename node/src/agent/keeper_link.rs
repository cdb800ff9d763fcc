//! Keeps the agent connected to a keeper, and starts one whenever there is none.

use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fairing_actors::endpoint::{Delivery, Endpoint, LinkError, Outbox, Recipients, TypedInbox};
use fairing_actors::exec::ReporterMessage;
use fairing_messages::keeper::{FromKeeper, JobsReport, Site, ToKeeper};
use tokio::sync::oneshot;
use tracing::{error, warn};

use super::router::Router;
use crate::home::Home;
use crate::keeper;
use crate::link::{Socket, Wire};

const RETRY_EVERY: Duration = Duration::from_millis(500);

pub(super) async fn maintain(first: Result<UnixStream>, home: Home, site: Site, router: Rc<Router>) {
    let (mut connection, mut was_failing) = (first, false);
    loop {
        let began = Instant::now();
        let ending = attend(connection, &site, &router).await;
        // A keeper that cannot start, as on a full disk, must not fill the log.
        let is_failing = began.elapsed() < RETRY_EVERY;
        match ending {
            _ if std::mem::replace(&mut was_failing, is_failing) && is_failing => {}
            Ok(reason) => warn!(%reason, "lost the keeper"),
            Err(error) => error!("cannot start a keeper: {error:#}"),
        }
        router.reporter.do_send(ReporterMessage::Keeper(None));
        tokio::time::sleep_until((began + RETRY_EVERY).into()).await;
        connection = keeper::connect_or_start(&home);
    }
}

/// Ends the keeper and its jobs, once the agent's actors have stopped.
pub(super) fn dismiss(home: &Home, site: Site) -> Result<()> {
    let stream = actix::System::new().block_on(async { keeper::connect_or_start(home) })?;
    let mut wire = Wire::<FromKeeper>::new(stream)?;
    // A private keeper ends with its connection. The answer to the census shows that it has been told.
    wire.send(&ToKeeper::Site(Site { private: true, ..site }), &[]);
    wire.send(&ToKeeper::Census, &[]);
    while let Ok(Some((message, _))) = wire.wait(None)
        && !matches!(message, FromKeeper::Jobs(JobsReport { complete: Some(_), .. }))
    {}
    drop(wire);
    keeper::wait_until_gone(home)
}

async fn attend(connection: Result<UnixStream>, site: &Site, router: &Rc<Router>) -> Result<LinkError> {
    let (socket, outbox) = (Socket::new(connection?)?, Outbox::default());
    outbox.post(&ToKeeper::Site(site.clone()), &[], None);
    router.reporter.do_send(ReporterMessage::Keeper(Some(outbox.clone())));
    let (closed, reason) = oneshot::channel();
    let inbox = TypedInbox::new(Keeper { router: router.clone(), closed: Some(closed) }, &router.pool);
    Endpoint::run("keeper", Box::new(socket), outbox, inbox);
    Ok(reason.await?)
}

struct Keeper {
    router: Rc<Router>,
    closed: Option<oneshot::Sender<LinkError>>,
}

impl Recipients for Keeper {
    type Message = FromKeeper;

    fn deliver(&mut self, delivery: Delivery<FromKeeper>) {
        self.router.reporter.do_send(ReporterMessage::FromKeeper(delivery.message));
    }

    fn closed(&mut self, reason: &LinkError) {
        let _ = self.closed.take().map(|closed| closed.send(reason.clone()));
    }
}
