//! The assembly of an agent: which actors there are, and who holds whose address.

mod credentials;
mod examiner;
mod founding;
mod keeper_link;
mod manager;
mod peers;
mod reload;
mod renewal;
mod router;
mod sessions;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use actix::{AsyncContext, Context, System};
use anyhow::{Context as _, Result, ensure};
use fairing_actors::endpoint::Switchboard;
use fairing_actors::exec::reporting::Reporting;
use fairing_actors::exec::{Desk, Relay, Reporter};
use fairing_actors::extension::{Events, Extension, Hub, Kind};
use fairing_actors::pool::{Limits, Pool};
use fairing_actors::supervise::{start, start_in};
use fairing_messages::host::{Profile, Sidelined};
use fairing_messages::keeper::{Gpus, Site};
use nix::unistd::geteuid;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use self::credentials::Credentials;
use self::examiner::Examiner;
use self::manager::Manager;
use self::peers::{Dialler, Peers};
use self::router::Router;
use crate::config::Config;
use crate::hardware::Declared;
use crate::home::{self, Home};
use crate::identity::Identity;
use crate::link::{listen_on, reachable_at};
use crate::metrics::Pages;
use crate::{extensions, gpus, hardware, keeper, metrics, step_server, sys};

const CLUSTER_PORT: u16 = 7460;
const METRICS_PORT: u16 = 9460;

/// Builds and runs an agent.
pub struct Node {
    home: Home,
    config: Config,
    token: Option<PathBuf>,
    private: bool,
    aliases: Vec<&'static str>,
    extensions: Vec<Kind>,
    explain: fn(&Sidelined) -> String,
}

impl Node {
    /// Without a token, and with no earlier state in `home`, the agent founds a cluster.
    pub fn new(home: Home, config: Config) -> Self {
        Self {
            home,
            config,
            token: None,
            private: false,
            aliases: Vec::new(),
            extensions: extensions::built_in(),
            explain: |why| format!("{why:?}"),
        }
    }

    /// Adds a type of actor. See `docs/extending.md`.
    pub fn extension<E: Extension>(mut self) -> Self {
        assert!(
            self.extensions.iter().all(|kind| kind.name != E::NAME),
            "two extensions are named {}",
            E::NAME
        );
        self.extensions.push(Kind::of::<E>());
        self
    }

    /// Finds the mistakes in its configuration.
    pub fn check(&self) -> Result<()> {
        self.config.check()?;
        self.config.check_extensions(&self.extensions)
    }

    /// Joins the cluster of the token in this file.
    pub fn join(self, token: Option<PathBuf>) -> Self {
        Self { token, ..self }
    }

    /// A private agent ends when its standard input does, and takes its jobs and its folder with it.
    pub fn private(self, private: bool) -> Self {
        Self { private, ..self }
    }

    /// The other names under which the binary does something. The agent's folder gets links by them.
    pub fn aliases(self, aliases: Vec<&'static str>) -> Self {
        Self { aliases, ..self }
    }

    /// How the log says why a host takes no work.
    pub fn explaining(self, explain: fn(&Sidelined) -> String) -> Self {
        Self { explain, ..self }
    }

    /// Founds or joins the cluster, and no more. An agent in this folder then needs no token.
    pub fn enrol(self) -> Result<()> {
        self.config.check()?;
        let _lock = self.home.claim_or("stop it first")?;
        self.metrics_port()?;
        System::new().block_on(founding::establish(&self)).map(drop)
    }

    /// Runs until TERM or INT. Jobs run on under the keeper.
    pub fn run(self) -> Result<()> {
        self.check()?;
        let _lock = self.home.claim()?;
        // A full disk must not keep an agent from starting.
        if let Err(error) = self.home.link_commands(&self.aliases) {
            tracing::warn!("cannot make the links in {}: {error}", self.home.commands().display());
        }
        sys::open_files::raise();
        let gpus = if self.private { gpus::allotted() } else { gpus::of_machine(self.config.gpus)? };
        let system = System::new();
        let site = system.block_on(self.start(gpus))?;
        let status = system.run_with_code()?;
        if self.private {
            keeper::wait_until_gone(&self.home)?;
            crate::local::remove_home(&self.home);
            // Where init is slow to reap, the keeper would be seen to outlast its cluster.
            while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
        }
        if status == peers::REMOVED && !self.private {
            keeper_link::dismiss(&self.home, site)?;
        }
        ensure!(
            status != peers::REMOVED,
            "this host was removed from the cluster, and its jobs have been ended; to join afresh, delete {} and start the agent with --join and a new token",
            self.home.path().display()
        );
        ensure!(
            status == 0,
            "the agent stopped after an internal error; its jobs run on, and a new agent will take them over"
        );
        Ok(())
    }

    async fn start(&self, gpus: Option<Gpus>) -> Result<Site> {
        let Self { home, config, private, .. } = self;
        self.stop_on_request()?;
        let scrapes = self.metrics_port()?;
        step_server::topology::refresh(
            home,
            *private && config.listen.is_some_and(|at| at.ip().is_loopback()),
        );
        let recorder = metrics::install()?;
        let (identity, cluster_port) = founding::establish(self).await?;
        // It starts while the store is read.
        let keeper = keeper::connect_or_start(home);
        let (name, address) = (identity.name.clone(), cluster_port.local_addr()?);
        let only_user = (!geteuid().is_root()).then(|| geteuid().as_raw());
        let declared = Declared {
            slots: identity.slots,
            memory: config.memory.map(|size| size.0),
            gpus: gpus.as_ref().map_or(0, |gpus| gpus.devices.len() as u32),
            only_user,
        };
        let profile = Profile { hardware: declared.hardware(), address, metrics: scrapes.local_addr()? };
        let slots = profile.hardware.capacity.slots;
        info!(host = %name, manager = %identity.manager, %address, metrics = %profile.metrics, slots, "agent starting");

        // These three are addressed by actors that they themselves need, so their mailboxes come first.
        let (switchboard, relay, hub) =
            (Context::<Switchboard>::new(), Context::<Relay>::new(), Context::<Hub>::new());
        let (mail, events) = (switchboard.address().recipient(), Events::new(hub.address().recipient()));
        let reporter = Reporter::new(
            identity.manager.clone(),
            Reporting::new(name.clone(), profile.clone(), hardware::uptime, Instant::now()),
            hub.address().recipient(),
            events.clone(),
            mail.clone(),
            relay.address().recipient(),
        );
        let (load, reporter) = (reporter.load(), start("reporter", reporter));
        let extensions = Hub::new(
            self.extensions.clone(),
            (name.clone(), identity.manager.clone()),
            move || declared.hardware(),
            events.clone(),
            reporter.clone().recipient(),
            mail.clone(),
        );
        let credentials = Rc::new(Credentials::new(identity.clone(), config.certificate_lifetime)?);
        let router = Rc::new(Router {
            credentials: credentials.clone(),
            examiner: Examiner::new(self, credentials.clone(), mail.clone()),
            manager_name: identity.manager.clone(),
            manager: identity
                .is_manager()
                .then(|| Manager::start(self, &identity, &profile, &mail, &events))
                .transpose()?,
            pool: start("pool", Pool::new(Limits::default())).recipient(),
            desk: start("desk", Desk::new(identity.manager.clone(), only_user, mail.clone())),
            relay: start_in(
                relay,
                "relay",
                Relay::new(
                    name.clone(),
                    mail,
                    switchboard.address().recipient(),
                    reporter.clone().recipient(),
                ),
            ),
            reporter,
            switchboard: switchboard.address(),
            hub: start_in(hub, "hub", extensions),
        });
        let peers = Rc::new(Peers::new(router.clone()));
        let (me, for_mail, for_links) = (name.clone(), router.clone(), router.clone());
        start_in(
            switchboard,
            "switchboard",
            Switchboard::new(
                name.clone(),
                (identity.manager.clone(), identity.manager_addresses.clone()),
                start("dialler", Dialler::new(peers.clone())).recipient(),
                move |delivery| for_mail.deliver(&me, None, delivery),
                move |event| for_links.announce(event),
            ),
        );

        let site = Site {
            name: name.clone(),
            libpmix: config.libpmix.clone().into(),
            slots,
            gpus,
            addresses: reachable_at(address).iter().map(SocketAddr::ip).collect(),
            private: *private,
        };
        actix::spawn(keeper_link::maintain(keeper, home.clone(), site.clone(), router.clone()));
        actix::spawn(renewal::maintain(credentials.clone()));
        actix::spawn(credentials.keep_saved(home.clone()));
        actix::spawn(peers.listen(tokio::net::TcpListener::from_std(cluster_port)?));
        let manager = router.manager.as_ref().map(|manager| manager.overview.clone());
        Pages { recorder, load, reporter: router.reporter.clone().recipient(), manager }.serve(scrapes);
        let clients = home::listen(&home.socket(), 0o666)
            .with_context(|| format!("cannot listen on {}", home.socket().display()))?;
        actix::spawn(sessions::listen(tokio::net::UnixListener::from_std(clients)?, name, router));
        Ok(site)
    }

    fn stop_on_request(&self) -> Result<()> {
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let mut requests = signal(kind)?;
            actix::spawn(async move { requests.recv().await.map(|()| System::current().stop()) });
        }
        if self.private {
            let system = System::current();
            std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut io::sink()), system.stop()));
        }
        Ok(())
    }

    fn metrics_port(&self) -> Result<TcpListener> {
        bind(self.config.metrics, (Ipv4Addr::LOCALHOST, METRICS_PORT).into(), "--metrics")
    }

    /// A manager must be where its hosts last found it. Other hosts tell the manager where they are.
    fn cluster_port(
        &self,
        known: Option<&Identity>,
        facing_manager: Option<SocketAddr>,
    ) -> Result<TcpListener> {
        let remembered = known.and_then(|identity| identity.listen);
        // "Any port" on a restart means the port that it meant the first time.
        let same_again =
            |given: &SocketAddr| given.port() == 0 && remembered.is_some_and(|last| last.ip() == given.ip());
        let given = self.config.listen.filter(|given| !same_again(given)).or(remembered);
        let usual = facing_manager.map_or((Ipv4Addr::LOCALHOST, CLUSTER_PORT).into(), |own| {
            SocketAddr::new(own.ip(), if own.ip().is_loopback() || self.private { 0 } else { CLUSTER_PORT })
        });
        bind(given, usual, "--listen")
    }
}

/// An address that was given must be had. The usual one gives way to any free port.
fn bind(given: Option<SocketAddr>, usual: SocketAddr, option: &str) -> Result<TcpListener> {
    let address = given.unwrap_or(usual);
    let listener = match listen_on(address) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && given.is_none() => {
            listen_on((usual.ip(), 0).into())
        }
        other => other,
    };
    listener.map_err(|error| {
        anyhow::anyhow!("cannot listen on {address}: {error}; choose another address with {option}")
    })
}
