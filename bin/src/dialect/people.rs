//! Users and groups by name. A look-up may cross the network, so each is made once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::LazyLock;

use nix::unistd::{Group, User, geteuid, gethostname};

pub static ACCOUNT: LazyLock<Option<User>> = LazyLock::new(|| User::from_uid(geteuid()).ok().flatten());

pub fn user() -> String {
    ACCOUNT.as_ref().map_or_else(|| geteuid().to_string(), |account| account.name.clone())
}

pub fn login_shell(usual: &str) -> OsString {
    let own = ACCOUNT.as_ref().map(|account| account.shell.as_os_str()).filter(|shell| !shell.is_empty());
    own.unwrap_or(usual.as_ref()).into()
}

pub fn user_at_host() -> String {
    format!("{}@{}", user(), gethostname().unwrap_or_default().display())
}

pub fn group_name(gid: u32) -> String {
    thread_local!(static KNOWN: RefCell<BTreeMap<u32, String>> = RefCell::default());
    let look_up =
        || Group::from_gid(gid.into()).ok().flatten().map_or_else(|| gid.to_string(), |group| group.name);
    KNOWN.with_borrow_mut(|known| known.entry(gid).or_insert_with(look_up).clone())
}

pub fn uid_of(name: &str) -> Option<u32> {
    thread_local!(static KNOWN: RefCell<BTreeMap<String, Option<u32>>> = RefCell::default());
    let look_up = || Some(User::from_name(name).ok()??.uid.as_raw());
    KNOWN.with_borrow_mut(|known| *known.entry(name.into()).or_insert_with(look_up))
}
