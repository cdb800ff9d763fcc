//! Who belongs to the cluster, who may join it, and who never may again.

use std::collections::{BTreeMap, HashMap, HashSet};

use fairing_messages::greeting::{JoinRefusal, Revocation};
use fairing_messages::host::{HostRecord, TokenRecord};
use fairing_messages::{HostName, Timestamp};

pub struct Membership {
    /// A simulated host's key is empty.
    keys: HashMap<HostName, Vec<u8>>,
    /// By their digest.
    tokens: HashMap<[u8; 32], TokenRecord>,
    revoked: BTreeMap<Vec<u8>, HostName>,
}

impl Membership {
    pub fn new(hosts: &[HostRecord], tokens: Vec<TokenRecord>, revoked: Vec<Revocation>) -> Self {
        Self {
            keys: hosts.iter().map(|host| (host.name.clone(), host.public_key.clone())).collect(),
            tokens: tokens.into_iter().map(|token| (token.digest, token)).collect(),
            revoked: revoked.into_iter().map(|key| (key.public_key, key.name)).collect(),
        }
    }

    pub(super) fn add_token(&mut self, token: TokenRecord, now: Timestamp) {
        self.tokens.retain(|_, token| token.is_worth_keeping(now));
        self.tokens.insert(token.digest, token);
    }

    /// Returns the token as it now stands, or nothing if this very host had joined already.
    pub(super) fn admit(
        &mut self,
        digest: [u8; 32],
        host: &HostRecord,
        now: Timestamp,
    ) -> Result<Option<TokenRecord>, JoinRefusal> {
        let token = self.tokens.get_mut(&digest).ok_or(JoinRefusal::UnknownToken)?;
        match self.keys.get(&host.name) {
            _ if token.expires <= now => Err(JoinRefusal::Expired),
            _ if self.revoked.contains_key(&host.public_key) => Err(JoinRefusal::Removed),
            // Its certificate was lost on the way.
            Some(key) if *key == host.public_key => Ok(None),
            _ if token.uses_left == 0 => Err(JoinRefusal::UsedUp),
            Some(_) => Err(JoinRefusal::NameTaken(host.name.clone())),
            None => {
                token.uses_left -= 1;
                self.keys.insert(host.name.clone(), host.public_key.clone());
                Ok(Some(token.clone()))
            }
        }
    }

    /// Judges a caller that has a certificate from the cluster's CA. Says whether it is a new member.
    pub(super) fn recognise(&mut self, host: &HostRecord, has_expired: bool) -> Result<bool, JoinRefusal> {
        match self.keys.get(&host.name) {
            _ if self.revoked.contains_key(&host.public_key) => Err(JoinRefusal::Removed),
            Some(key) if *key == host.public_key => Ok(false),
            Some(_) => Err(JoinRefusal::NameTaken(host.name.clone())),
            None if has_expired => Err(JoinRefusal::Stranger),
            // It joined after the backup that the store was restored from.
            None => Ok(self.keys.insert(host.name.clone(), host.public_key.clone()).is_none()),
        }
    }

    /// Adds all of the hosts, or else gives a name that is taken.
    pub(super) fn simulate(&mut self, hosts: &[HostRecord]) -> Result<(), HostName> {
        let mut seen = HashSet::new();
        let mut names = hosts.iter().map(|host| &host.name);
        if let Some(taken) = names.find(|&name| self.keys.contains_key(name) || !seen.insert(name)) {
            return Err(taken.clone());
        }
        self.keys.extend(hosts.iter().map(|host| (host.name.clone(), Vec::new())));
        Ok(())
    }

    /// Nothing, if the host has no key that is still good. Its name stays taken.
    pub(super) fn revoke(&mut self, name: &HostName) -> Option<Revocation> {
        let public_key = self.keys.get(name).filter(|key| !key.is_empty())?.clone();
        let is_new = self.revoked.insert(public_key.clone(), name.clone()).is_none();
        is_new.then(|| Revocation { name: name.clone(), public_key })
    }

    pub(super) fn forget(&mut self, name: &HostName) {
        self.keys.remove(name);
    }

    pub(super) fn revocations(&self) -> Vec<Revocation> {
        let revocation =
            |(key, name): (&Vec<u8>, &HostName)| Revocation { name: name.clone(), public_key: key.clone() };
        self.revoked.iter().map(revocation).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str, key: u8) -> HostRecord {
        let name: HostName = name.parse().unwrap();
        HostRecord::new(name, vec![key])
    }

    fn with_token() -> Membership {
        let token = TokenRecord { digest: [1; 32], expires: Timestamp(10), uses_left: 2 };
        Membership::new(&[], vec![token], Vec::new())
    }

    #[test]
    fn a_token_admits_what_it_says_and_no_more() {
        let mut membership = with_token();
        let mut admit = |digest, host, now| {
            membership.admit([digest; 32], &host, Timestamp(now)).map(|token| token.is_some())
        };

        assert_eq!(admit(2, host("a", 1), 0), Err(JoinRefusal::UnknownToken));
        assert_eq!(admit(1, host("a", 1), 10), Err(JoinRefusal::Expired));
        assert_eq!(admit(1, host("a", 1), 0), Ok(true));
        assert_eq!(admit(1, host("a", 2), 0), Err(JoinRefusal::NameTaken("a".parse().unwrap())));
        assert_eq!(admit(1, host("b", 2), 0), Ok(true));
        assert_eq!(admit(1, host("b", 2), 0), Ok(false), "a repeat uses nothing up");
        assert_eq!(admit(1, host("c", 3), 0), Err(JoinRefusal::UsedUp));
    }

    #[test]
    fn a_revoked_key_stays_out_whoever_takes_its_name() {
        let (mut membership, old, new) = (with_token(), host("a", 1), host("a", 2));
        membership.admit([1; 32], &old, Timestamp(0)).unwrap();
        assert_eq!(membership.recognise(&old, true), Ok(false), "a member's certificate may have expired");
        assert!(membership.revoke(&old.name).is_some() && membership.revoke(&old.name).is_none());
        assert_eq!(
            membership.admit([1; 32], &new, Timestamp(0)),
            Err(JoinRefusal::NameTaken(new.name.clone()))
        );
        membership.forget(&old.name);
        assert_eq!(membership.admit([1; 32], &old, Timestamp(0)), Err(JoinRefusal::Removed));
        membership.admit([1; 32], &new, Timestamp(0)).unwrap();
        assert_eq!(membership.recognise(&old, false), Err(JoinRefusal::Removed));
        assert_eq!(membership.recognise(&new, false), Ok(false));
    }

    #[test]
    fn an_unknown_host_needs_a_valid_certificate_and_a_free_name() {
        let mut membership = with_token();
        membership.simulate(&[host("s", 0)]).unwrap();
        assert_eq!(membership.simulate(&[host("a", 0), host("s", 0)]), Err(host("s", 0).name));
        assert_eq!(
            membership.recognise(&host("s", 0), false),
            Err(JoinRefusal::NameTaken(host("s", 0).name))
        );
        assert_eq!(membership.recognise(&host("a", 1), true), Err(JoinRefusal::Stranger));
        assert_eq!(membership.recognise(&host("a", 1), false), Ok(true));
    }
}
