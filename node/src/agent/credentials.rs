//! The part of an agent's identity that changes while it runs: its certificate, and the revoked keys.

use std::cell::{Ref, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use fairing_messages::HostName;
use fairing_messages::greeting::{Grant, Revocation};
use tokio::sync::Notify;
use tracing::warn;

use crate::home::Home;
use crate::identity::Identity;
use crate::link::tls::Tls;

const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Credentials {
    identity: RefCell<Identity>,
    tls: RefCell<Tls>,
    revoked: RefCell<HashSet<Vec<u8>>>,
    /// Of the certificates that this agent signs, if it is the manager.
    lifetime: Duration,
    pub manager_is_back: Notify,
    changed: Notify,
}

impl Credentials {
    pub fn new(identity: Identity, lifetime: Duration) -> Result<Self> {
        let credentials = Self {
            tls: Tls::new(&identity)?.into(),
            revoked: RefCell::new(identity.revoked.iter().map(|key| key.public_key.clone()).collect()),
            identity: identity.into(),
            lifetime,
            manager_is_back: Notify::new(),
            changed: Notify::new(),
        };
        if credentials.identity().is_manager() {
            credentials.renew_own()?;
        }
        Ok(credentials)
    }

    pub fn identity(&self) -> Ref<'_, Identity> {
        self.identity.borrow()
    }

    pub fn tls(&self) -> Tls {
        self.tls.borrow().clone()
    }

    pub fn certify(&self, name: &HostName, public_key: &[u8]) -> Result<Grant> {
        self.identity().certify(name, public_key, self.lifetime)
    }

    /// The manager signs its own certificate at every start, and so need not save it.
    pub fn renew_own(&self) -> Result<()> {
        let grant = self.certify(&self.identity().name, &self.identity().public_key()?)?;
        self.switch_to(grant)
    }

    pub fn adopt(&self, grant: Grant) -> Result<()> {
        self.switch_to(grant).inspect(|()| self.changed.notify_one())
    }

    /// Links that are up stay up: only a handshake looks at a certificate.
    fn switch_to(&self, grant: Grant) -> Result<()> {
        let mut identity = self.identity().clone();
        identity.adopt(grant);
        self.tls.replace(Tls::new(&identity)?);
        self.identity.replace(identity);
        Ok(())
    }

    pub fn is_revoked(&self, public_key: &[u8]) -> bool {
        self.revoked.borrow().contains(public_key)
    }

    /// Says whether this is news.
    pub fn revoke(&self, key: &Revocation) -> bool {
        let is_new = self.revoked.borrow_mut().insert(key.public_key.clone());
        if is_new {
            self.identity.borrow_mut().revoked.push(key.clone());
            self.changed.notify_one();
        }
        is_new
    }

    pub async fn keep_saved(self: Rc<Self>, home: Home) {
        let mut is_failing = false;
        loop {
            match is_failing {
                true => tokio::time::sleep(SAVE_AGAIN_AFTER).await,
                false => self.changed.notified().await,
            }
            let (identity, home) = (self.identity().clone(), home.clone());
            let Ok(saved) = tokio::task::spawn_blocking(move || identity.save(&home)).await else { return };
            if let (Err(error), false) = (&saved, is_failing) {
                warn!("{error:#}; will keep trying");
            }
            is_failing = saved.is_err();
        }
    }
}
