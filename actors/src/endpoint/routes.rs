//! Which link leads to each host, and when to make a new one.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fairing_messages::HostName;

use super::Outbox;

/// The pause after a failed call doubles between these bounds.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));
const LOCATE_WITHIN: Duration = Duration::from_secs(5);
/// A call that arrives this soon after our own was answered is taken to have crossed it.
const CROSSING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(u64);

/// The outbox exists before the connection does, so messages queue in it while the host is called.
#[derive(Clone)]
pub struct Link {
    pub id: LinkId,
    pub outbox: Outbox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Locating { until: Instant },
    Calling,
    Resting { until: Instant },
    Up { called_at: Option<Instant> },
}

struct Route {
    link: Link,
    phase: Phase,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Locate(HostName),
    Call(HostName, SocketAddr, LinkId),
    Up(HostName),
    /// What was sent to the host may not have arrived.
    Lost(HostName),
}

pub struct Routes {
    me: HostName,
    manager: HostName,
    /// Tried in turn. Empty on the manager, which calls nobody: its hosts call it.
    manager_addresses: Vec<SocketAddr>,
    routes: HashMap<HostName, Route>,
    failures: HashMap<HostName, u32>,
    links_made: u64,
    /// No route needs attention before this.
    deadline: Option<Instant>,
    pub effects: Vec<Effect>,
}

impl Routes {
    pub fn new(me: HostName, manager: HostName, manager_addresses: Vec<SocketAddr>) -> Self {
        let (routes, failures) = (HashMap::new(), HashMap::new());
        Self {
            me,
            manager,
            manager_addresses,
            routes,
            failures,
            links_made: 0,
            deadline: None,
            effects: Vec::new(),
        }
    }

    /// Where to queue a message for `host`, which is called if need be.
    pub fn outbox(&mut self, host: &HostName, now: Instant) -> &Outbox {
        if !self.routes.contains_key(host) {
            let link = self.new_link();
            let phase = if self.me == self.manager {
                Phase::Resting { until: now + BACKOFF.1 }
            } else if *host == self.manager {
                let turn = self.failures.get(host).map_or(0, |&failures| failures as usize);
                let address = self.manager_addresses[turn % self.manager_addresses.len()];
                self.effects.push(Effect::Call(host.clone(), address, link.id));
                Phase::Calling
            } else {
                self.effects.push(Effect::Locate(host.clone()));
                Phase::Locating { until: now + LOCATE_WITHIN }
            };
            let route = Route { link, phase };
            self.deadline = self.deadline.into_iter().chain(route.deadline()).min();
            self.routes.insert(host.clone(), route);
        }
        &self.routes[host].link.outbox
    }

    pub fn located(&mut self, host: HostName, address: Option<SocketAddr>, now: Instant) {
        let Some(route @ Route { phase: Phase::Locating { .. }, .. }) = self.routes.get_mut(&host) else {
            return;
        };
        let id = route.link.id;
        route.phase = Phase::Calling;
        match address {
            Some(address) => self.effects.push(Effect::Call(host, address, id)),
            None => self.call_failed(&host, id, now),
        }
    }

    pub fn call_failed(&mut self, host: &HostName, id: LinkId, now: Instant) {
        let Some(route) = self.routes.get_mut(host).filter(|route| route.is_calling(id)) else { return };
        let failures = self.failures.entry(host.clone()).or_default();
        let pause = (BACKOFF.0 * (1 << (*failures).min(10))).min(BACKOFF.1);
        *failures = failures.wrapping_add(1);
        route.phase = Phase::Resting { until: now + pause };
        self.deadline = self.deadline.into_iter().chain(route.deadline()).min();
    }

    /// Our call was answered. Returns the link to run over it, unless it is no longer wanted.
    pub fn answered(&mut self, host: &HostName, id: LinkId, now: Instant) -> Option<Link> {
        self.routes.get(host).filter(|route| route.is_calling(id))?;
        Some(self.raise(host, Some(now)))
    }

    /// `host` is calling. Of two calls that cross, the one from the lower name wins.
    pub fn called_by(&mut self, host: &HostName, now: Instant) -> Option<Link> {
        match self.routes.get(host).map(|route| route.phase) {
            Some(Phase::Calling) if self.me < *host => return None,
            Some(Phase::Up { called_at: Some(at) }) if self.me < *host && now < at + CROSSING => return None,
            Some(Phase::Up { .. }) => self.drop_route(host),
            _ => {}
        }
        Some(self.raise(host, None))
    }

    pub fn closed(&mut self, host: &HostName, id: LinkId, now: Instant) {
        if self.routes.get(host).is_some_and(|route| route.link.id == id) {
            self.sever(host, now);
        }
    }

    /// Closes whatever link there is to the host.
    pub fn sever(&mut self, host: &HostName, now: Instant) {
        self.drop_route(host);
        self.keep_manager(now);
    }

    /// Calls the manager, unless there is a route to it.
    pub fn keep_manager(&mut self, now: Instant) {
        if self.me != self.manager {
            self.outbox(&self.manager.clone(), now);
        }
    }

    pub fn tick(&mut self, now: Instant) {
        let overdue = |(host, route): (&HostName, &Route)| (route.deadline()? <= now).then(|| host.clone());
        for host in self.routes.iter().filter_map(overdue).collect::<Vec<_>>() {
            self.drop_route(&host);
        }
        self.deadline = self.routes.values().filter_map(Route::deadline).min();
        self.keep_manager(now);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn raise(&mut self, host: &HostName, called_at: Option<Instant>) -> Link {
        let link = self.routes.remove(host).map_or_else(|| self.new_link(), |route| route.link);
        self.routes.insert(host.clone(), Route { link: link.clone(), phase: Phase::Up { called_at } });
        self.failures.remove(host);
        self.effects.push(Effect::Up(host.clone()));
        if *host == self.manager {
            // Questions that were lost with the old link need not wait for their deadline.
            let locating =
                self.routes.iter().filter(|(_, route)| matches!(route.phase, Phase::Locating { .. }));
            self.effects.extend(locating.map(|(host, _)| Effect::Locate(host.clone())));
        }
        link
    }

    fn drop_route(&mut self, host: &HostName) {
        if let Some(route) = self.routes.remove(host) {
            route.link.outbox.destroy();
            self.effects.push(Effect::Lost(host.clone()));
        }
    }

    fn new_link(&mut self) -> Link {
        self.links_made += 1;
        Link { id: LinkId(self.links_made), outbox: Outbox::default() }
    }
}

impl Route {
    fn is_calling(&self, id: LinkId) -> bool {
        self.link.id == id && self.phase == Phase::Calling
    }

    fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Locating { until } | Phase::Resting { until } => Some(until),
            Phase::Calling | Phase::Up { .. } => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(name: &str) -> HostName {
        name.parse().unwrap()
    }

    fn calling(me: &str, other: &str, now: Instant) -> (Routes, LinkId) {
        let address = "127.0.0.1:1".parse().unwrap();
        let mut routes = Routes::new(name(me), name("manager"), vec![address]);
        routes.outbox(&name(other), now);
        routes.located(name(other), Some(address), now);
        let Some(Effect::Call(_, _, id)) = routes.effects.pop() else { panic!("no call") };
        routes.effects.clear();
        (routes, id)
    }

    #[test]
    fn of_two_crossing_calls_the_lower_name_wins_and_nothing_is_lost() {
        let now = Instant::now();
        let ((mut a, a_call), (mut b, b_call)) = (calling("a", "b", now), calling("b", "a", now));
        assert!(a.called_by(&name("b"), now).is_none());
        assert_eq!(b.called_by(&name("a"), now).unwrap().id, b_call, "what b had queued goes over a's call");
        b.call_failed(&name("a"), b_call, now);
        assert!(a.answered(&name("b"), a_call, now).is_some());
        assert!(a.called_by(&name("b"), now).is_none(), "b's call may also arrive late");
        assert_eq!((a.effects, b.effects), (vec![Effect::Up(name("b"))], vec![Effect::Up(name("a"))]));
    }

    #[test]
    fn a_restarted_host_replaces_its_link() {
        let now = Instant::now();
        let (mut a, call) = calling("a", "b", now);
        a.answered(&name("b"), call, now);
        assert_ne!(a.called_by(&name("b"), now + CROSSING).unwrap().id, call);
        a.closed(&name("b"), call, now + CROSSING);
        assert_eq!(a.effects, [Effect::Up(name("b")), Effect::Lost(name("b")), Effect::Up(name("b"))]);
    }

    #[test]
    fn a_failed_call_is_reported_after_a_pause() {
        let now = Instant::now();
        let (mut a, call) = calling("a", "b", now);
        a.call_failed(&name("b"), call, now);
        assert_eq!((a.effects.len(), a.deadline()), (0, Some(now + BACKOFF.0)));
        a.tick(now + BACKOFF.0);
        assert_eq!(a.effects[0], Effect::Lost(name("b")));
    }
}
