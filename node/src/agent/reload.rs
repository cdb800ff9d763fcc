//! The manager's configuration file, read again while the cluster runs.

use std::sync::Arc;

use actix::{Actor, ActorFutureExt, AtomicResponse, Context, Handler, Recipient, WrapFuture};
use anyhow::{Context as _, Result};
use fairing_actors::endpoint::Mail;
use fairing_actors::extension::Kind;
use fairing_actors::job::Configure;
use fairing_actors::settings::Settings;
use fairing_actors::supervise::{self, Vital};
use fairing_messages::HostName;
use fairing_messages::request::{Configuration, Refusal, Reply};
use tokio::sync::watch;
use tracing::info;

use crate::config::Config;

pub(super) struct Reloader {
    pub config: Config,
    pub extensions: Vec<Kind>,
    /// The host whose root is the cluster's root. In a private cluster every host's is.
    pub home_of_root: Option<HostName>,
    pub settings: watch::Sender<Arc<Settings>>,
    /// Tells those who must act on a change.
    pub announce: Box<dyn Fn(&Config)>,
    pub mail: Recipient<Mail>,
    pub _vital: Vital,
}

impl Reloader {
    fn adopt(&mut self, config: Config) -> Vec<String> {
        let postponed = self.config.adopt(config);
        self.settings.send_replace(self.config.settings(self.home_of_root.as_ref()).into());
        (self.announce)(&self.config);
        info!(version = %self.settings.borrow().hosts.version, "reloaded the configuration");
        postponed
    }

    fn describe(&self, postponed: Vec<String>) -> Result<Reply> {
        Ok(Reply::Configuration(Configuration {
            file: self.config.file.clone().map(Into::into),
            text: toml::to_string(&self.config)?,
            version: self.settings.borrow().hosts.version,
            postponed,
        }))
    }
}

impl Actor for Reloader {
    type Context = Context<Self>;
}

impl Handler<Configure> for Reloader {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, Configure { ticket, reload }: Configure, _: &mut Context<Self>) -> Self::Result {
        supervise::count_message();
        let (file, extensions) = (self.config.file.clone(), self.extensions.clone());
        let read = move || {
            let config = Config::read(&file.context("the manager was started without --config")?)?;
            config.check_extensions(&extensions).map(|()| config)
        };
        let reading = tokio::task::spawn_blocking(move || reload.then(read).transpose());
        AtomicResponse::new(Box::pin(reading.into_actor(self).map(|read, reloader, _| {
            let reply = read.map_err(Into::into).flatten().and_then(|config| {
                let postponed = config.map(|config| reloader.adopt(config)).unwrap_or_default();
                reloader.describe(postponed)
            });
            let answer = reply.map_err(|error| Refusal::Configuration(format!("{error:#}")));
            reloader.mail.do_send(ticket.answer(answer));
        })))
    }
}
