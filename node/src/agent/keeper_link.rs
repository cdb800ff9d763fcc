//! Keeps the agent connected to a keeper, and starts one whenever there is none.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use fairing_actors::endpoint::{Delivery, Endpoint, LinkError, Outbox, Recipients, TypedInbox};
use fairing_actors::exec::ReporterMessage;
use fairing_messages::keeper::{FromKeeper, Site, ToKeeper};
use tokio::sync::oneshot;
use tracing::{error, warn};

use super::router::Router;
use crate::home::Home;
use crate::keeper;
use crate::link::Socket;

const RETRY_EVERY: Duration = Duration::from_millis(500);

pub(super) async fn maintain(home: Home, site: Site, router: Rc<Router>) {
    let mut attempts = tokio::time::interval(RETRY_EVERY);
    attempts.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        attempts.tick().await;
        match attend(&home, &site, &router).await {
            Ok(reason) => warn!(%reason, "lost the keeper"),
            Err(error) => error!("cannot start a keeper: {error:#}"),
        }
        router.reporter.do_send(ReporterMessage::Keeper(None));
    }
}

async fn attend(home: &Home, site: &Site, router: &Rc<Router>) -> Result<LinkError> {
    let (socket, outbox) = (Socket::new(keeper::connect_or_start(home)?)?, Outbox::default());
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
