//! Who may do what.

use fairing_messages::HostName;
use fairing_messages::job::{JobRecord, User};
use fairing_messages::request::Refusal;

const ROOT: u32 = 0;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub manager_uid: u32,
    /// By user name.
    pub admins: Vec<String>,
    /// The hosts whose root is the cluster's root, the manager's among them. `None` means all.
    pub admin_hosts: Option<Vec<HostName>>,
}

/// A user, as vouched for by the agent on `host`.
#[derive(Clone, Debug)]
pub struct Caller {
    pub user: User,
    pub host: HostName,
    /// False for the root of an ordinary host, who is nobody to the cluster.
    pub trusted: bool,
    pub is_admin: bool,
}

impl Policy {
    pub fn identify(&self, user: User, host: HostName) -> Caller {
        let trusted = user.uid != ROOT || self.admin_hosts.as_ref().is_none_or(|hosts| hosts.contains(&host));
        let is_admin = trusted && (user.uid == self.manager_uid || self.admins.contains(&user.name));
        Caller { user, host, trusted, is_admin }
    }
}

impl Caller {
    pub fn must_be_trusted(&self) -> Result<(), Refusal> {
        if self.trusted { Ok(()) } else { Err(Refusal::RootNotTrusted(self.host.clone())) }
    }

    pub fn must_be_admin(&self) -> Result<(), Refusal> {
        self.must_be_trusted()?;
        if self.is_admin { Ok(()) } else { Err(Refusal::NotAdministrator) }
    }

    pub fn must_own(&self, job: &JobRecord) -> Result<(), Refusal> {
        if self.user.uid == job.owner.uid {
            Ok(())
        } else {
            Err(Refusal::NotOwner { owner: job.owner.name.clone() })
        }
    }

    pub fn may_change(&self, job: &JobRecord) -> Result<(), Refusal> {
        self.must_be_trusted()?;
        if self.is_admin { Ok(()) } else { self.must_own(job) }
    }
}
