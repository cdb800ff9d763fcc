//! Gets a new certificate long before the old one expires.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use fairing_messages::greeting::{Greeting, Welcome};
use tracing::{info, warn};

use super::credentials::Credentials;
use crate::link::{greeting, tls};

/// Timers stand still while the machine sleeps, and do not notice when the clock is set.
const LOOK_EVERY: Duration = Duration::from_secs(60);
/// The pause after a failure doubles from this up to [`LOOK_EVERY`].
const FIRST_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn maintain(credentials: Rc<Credentials>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let wait = credentials.identity().until_renewal();
        if !wait.is_zero() {
            tokio::time::sleep(wait.min(LOOK_EVERY)).await;
            continue;
        }
        match renew(&credentials).await {
            Ok(()) => {
                info!("certificate renewed");
                pause = FIRST_PAUSE;
            }
            Err(error) => {
                if pause == FIRST_PAUSE {
                    warn!("cannot renew this host's certificate, and will keep trying: {error:#}");
                }
                pause = (2 * pause).min(LOOK_EVERY);
            }
        }
        // A new link to the manager cuts the pause short, since other agents may be refusing this one.
        let _ = tokio::time::timeout(pause, credentials.manager_is_back.notified()).await;
    }
}

async fn renew(credentials: &Credentials) -> Result<()> {
    let identity = credentials.identity().clone();
    if identity.is_manager() {
        return credentials.renew_own();
    }
    let mut failure = anyhow!("the manager has no address");
    for &address in &identity.manager_addresses {
        let answer = greeting::in_time(async {
            let mut stream = tls::connect(&credentials.tls().connector, address, &identity.manager).await?;
            greeting::send(&mut stream, &Greeting::Renew(identity.name.clone())).await?;
            greeting::receive(&mut stream).await
        });
        match answer.await {
            Ok(Welcome::Certified(grant)) => return credentials.adopt(grant),
            Ok(Welcome::Refused(refusal)) => bail!(refusal),
            Ok(_) => bail!("{address} is not the manager"),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
