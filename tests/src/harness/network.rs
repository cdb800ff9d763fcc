//! Network namespaces on a switch of their own, with no route to anything else. Needs root.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use nix::sched::{CloneFlags, setns};

use super::{Command, Sandbox};

/// Make it before the cluster that uses it, so that it is dropped afterwards.
pub struct Network {
    /// The name of the namespace that holds the bridge.
    switch: String,
    members: Vec<Namespace>,
}

#[derive(Clone)]
pub struct Namespace {
    switch: String,
    number: u8,
    /// The last part of its address.
    place: Arc<AtomicU8>,
}

#[track_caller]
fn ip(words: String) {
    Command::new("ip").words(words).ok();
}

impl Default for Network {
    fn default() -> Self {
        let switch = format!("fairing-test-{:08x}", fastrand::u32(..));
        ip(format!("netns add {switch}"));
        let network = Self { switch, members: Vec::new() };
        ip(format!("-n {} link add name bridge0 up type bridge", network.switch));
        network
    }
}

impl Network {
    pub fn add(&mut self) -> Namespace {
        let number = self.members.len() as u8 + 1;
        let member = Namespace { switch: self.switch.clone(), number, place: Arc::new(number.into()) };
        let (switch, name) = (&self.switch, member.name());
        ip(format!("netns add {name}"));
        self.members.push(member.clone());
        ip(format!(
            "-n {switch} link add port{number} up master bridge0 type veth peer name eth0 netns {name}"
        ));
        ip(format!("-n {name} address add {}/24 dev eth0", member.address()));
        ip(format!("-n {name} link set eth0 up"));
        ip(format!("-n {name} link set lo up"));
        member
    }

    pub fn members(&self) -> &[Namespace] {
        &self.members
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for name in self.members.iter().map(Namespace::name).chain([self.switch.clone()]) {
            let _ = fs::remove_dir_all(format!("/etc/netns/{name}"));
            Command::new("ip").words("netns delete").arg(name).run();
        }
    }
}

impl Namespace {
    fn name(&self) -> String {
        format!("{}-{}", self.switch, self.number)
    }

    /// From the range that is set aside for testing networks.
    pub fn address(&self) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, 0, self.place.load(Ordering::SeqCst))
    }

    /// Gives it another address in the place of the one that it has.
    pub fn move_to(&self, place: u8) {
        ip(format!("-n {} address delete {}/24 dev eth0", self.name(), self.address()));
        self.place.store(place, Ordering::SeqCst);
        ip(format!("-n {} address add {}/24 dev eth0", self.name(), self.address()));
    }

    /// What commands that start in here from now on see as `/etc/hosts`.
    pub fn resolve(&self, hosts: &str) {
        let folder = format!("/etc/netns/{}", self.name());
        fs::create_dir_all(&folder).and_then(|()| fs::write(format!("{folder}/hosts"), hosts)).unwrap();
    }

    /// Add a program and its arguments, and it runs in here.
    pub fn command(&self, sandbox: &Sandbox) -> Command {
        sandbox.command("ip").words("netns exec").arg(self.name())
    }

    /// Like [`Self::command`], with the machine's own mounts.
    pub(super) fn command_with_mounts(&self, sandbox: &Sandbox) -> Command {
        sandbox.command("nsenter").arg(format!("--net=/run/netns/{}", self.name()))
    }

    /// Calls the function on a thread whose sockets are in here.
    pub fn enter<T: Send>(&self, action: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(File::open(format!("/run/netns/{}", self.name())).unwrap(), CloneFlags::CLONE_NEWNET)
                .unwrap();
            action()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    /// Its packets vanish at the switch, and nobody is told.
    pub fn cut(&self) {
        ip(format!("-n {} link set port{} nomaster", self.switch, self.number));
    }

    pub fn heal(&self) {
        ip(format!("-n {} link set port{} master bridge0", self.switch, self.number));
    }
}
