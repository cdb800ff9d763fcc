//! Answers the manager's questions for `fairing doctor`.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use actix::Recipient;
use fairing_actors::endpoint::Mail;
use fairing_actors::host::MAX_CHECKUPS;
use fairing_actors::store::timestamp;
use fairing_messages::HostName;
use fairing_messages::checkup::{Answers, Questions};
use fairing_messages::peer::PeerMessage;
use tokio::sync::Semaphore;

use super::Node;
use super::credentials::Credentials;
use crate::checkup;
use crate::home::Home;

#[derive(Clone)]
pub(super) struct Examiner {
    home: Home,
    config: Option<PathBuf>,
    /// Nothing, on a login host.
    libpmix: Option<PathBuf>,
    credentials: Rc<Credentials>,
    mail: Recipient<Mail>,
    /// A directory server that hangs must not take one thread after another.
    threads: Arc<Semaphore>,
}

impl Examiner {
    pub fn new(
        Node { home, config, .. }: &Node,
        credentials: Rc<Credentials>,
        mail: Recipient<Mail>,
    ) -> Self {
        let libpmix = (credentials.identity().slots != Some(0)).then(|| config.libpmix.clone());
        let threads = Semaphore::new(MAX_CHECKUPS).into();
        Self { home: home.clone(), config: config.file.clone(), libpmix, credentials, mail, threads }
    }

    pub fn answer(&self, manager: HostName, Questions { round, accounts, neighbour }: Questions) {
        let (asked, Self { home, config, libpmix, credentials, mail, threads }) = (timestamp(), self.clone());
        let Ok(thread) = threads.try_acquire_owned() else { return };
        let looks = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            let library = libpmix.as_deref().and_then(checkup::libpmix);
            [
                library.into_iter().collect(),
                checkup::modes(&home, config.as_deref()),
                checkup::accounts(&accounts),
            ]
        });
        actix::spawn(async move {
            let mut symptoms = Vec::new();
            if let Some((host, address)) = neighbour {
                symptoms.extend(checkup::knock(credentials.tls(), host, address).await);
            }
            let Ok(seen) = looks.await else { return };
            symptoms.extend(seen.into_iter().flatten());
            let answers = Answers { round, asked, answered: timestamp(), symptoms };
            mail.do_send(Mail::new(manager, PeerMessage::Answers(answers)));
        });
    }
}
