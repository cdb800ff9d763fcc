//! The actors that only the manager has.

use std::sync::Arc;

use actix::{Addr, AsyncContext, Context, Recipient};
use anyhow::Result;
use fairing_actors::endpoint::Mail;
use fairing_actors::extension::Events;
use fairing_actors::host::{Checkups, Directory, HostContext, Membership, Roster};
use fairing_actors::job::{Jobs, JobsMessage, Queue, Reception};
use fairing_actors::store::{Store, timestamp};
use fairing_actors::supervise::{Vital, start, start_in};
use fairing_messages::host::{HostRecord, Profile};
use fairing_messages::request::Token;
use tokio::sync::watch;

use super::Node;
use super::reload::Reloader;
use crate::config::Config;
use crate::identity::{Identity, digest};
use crate::link::reachable_at;
use crate::metrics::Overview;
use crate::store::Sqlite;

pub(super) struct Manager {
    pub hosts: Directory,
    pub checkups: Addr<Checkups>,
    pub reception: Addr<Reception>,
    pub roster: Addr<Roster>,
    pub overview: Overview,
}

impl Manager {
    pub fn start(
        node: &Node,
        identity: &Identity,
        profile: &Profile,
        mail: &Recipient<Mail>,
        events: &Events,
    ) -> Result<Self> {
        let (store, mut recovered) = Sqlite::open(&node.home, !node.private)?;
        store.keep_history(node.config.keep_history);
        let sqlite = Arc::new(store);
        let store: Arc<dyn Store> = sqlite.clone();
        // The manager is a member by birth, and counts from the very first submission.
        let stored = recovered.hosts.extract_if(.., |host| host.name == identity.name).last();
        let own = stored.unwrap_or(HostRecord::new(identity.name.clone(), identity.public_key()?));
        recovered.hosts.push(HostRecord { profile: Some(profile.clone()), ..own });

        let home_of_root = (!node.private).then(|| identity.name.clone());
        let (settings, current) = watch::channel(Arc::new(node.config.settings(home_of_root.as_ref())));
        let (queue, hosts) =
            (Queue::recover(&mut recovered, &current.borrow(), timestamp()), Directory::default());
        let (jobs, roster) = (Context::<Jobs>::new(), Context::<Roster>::new());
        let shared = HostContext {
            settings: current.clone(),
            directory: hosts.clone(),
            store: store.clone(),
            events: jobs.address().recipient(),
            audience: events.clone(),
            roster: roster.address().recipient(),
            mail: mail.clone(),
            explain: node.explain,
        };
        let (manager, authority, address) =
            (identity.name.clone(), digest(&identity.authority), profile.address);
        let mint = Box::new(move || {
            let secret = crate::random();
            (
                Token { manager: manager.clone(), addresses: reachable_at(address), authority, secret },
                digest(&secret),
            )
        });
        let membership = Membership::new(&recovered.hosts, recovered.tokens, recovered.revoked);
        let roster = start_in(roster, "roster", Roster::new(recovered.hosts, membership, mint, shared));
        let actor = Jobs::new(queue, store.clone(), hosts.clone(), mail.clone(), events.clone());
        let overview = Overview {
            name: identity.name.clone(),
            survey: actor.survey(),
            hosts: hosts.clone(),
            store: store.clone(),
        };
        let jobs = start_in(jobs, "jobs", actor);
        let (directory, queue, latest) = (hosts.clone(), jobs.clone(), current.clone());
        let announce = Box::new(move |config: &Config| {
            sqlite.keep_history(config.keep_history);
            directory.reconfigure();
            queue.do_send(JobsMessage::Settings(latest.borrow().clone()));
        });
        let reloader = Reloader {
            config: node.config.clone(),
            extensions: node.extensions.clone(),
            home_of_root,
            settings,
            announce,
            mail: mail.clone(),
            _vital: Vital("reloader"),
        };
        let checkups = start("checkups", Checkups::new(hosts.clone(), mail.clone()));
        let reception = Reception {
            me: identity.name.clone(),
            settings: current,
            store,
            hosts: hosts.clone(),
            jobs: jobs.recipient(),
            roster: roster.clone().recipient(),
            checkups: checkups.clone().recipient(),
            configuration: start("reloader", reloader).recipient(),
            mail: mail.clone(),
            vital: Vital("reception"),
        };
        Ok(Self { hosts, checkups, reception: start("reception", reception), roster, overview })
    }
}
