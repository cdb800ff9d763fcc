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
    /// The hosts from which root and administrators count, the manager's among them. `None` means all.
    pub admin_hosts: Option<Vec<HostName>>,
}

/// A user, as vouched for by the agent on `host`.
#[derive(Clone, Debug)]
pub struct Caller {
    pub user: User,
    pub host: HostName,
    /// Whoever controls a host can vouch for any name, so only these hosts confer authority.
    pub is_on_admin_host: bool,
    pub is_admin: bool,
}

impl Policy {
    pub fn identify(&self, user: User, host: HostName) -> Caller {
        let is_on_admin_host = self.admin_hosts.as_ref().is_none_or(|hosts| hosts.contains(&host));
        let is_admin = user.uid == self.manager_uid || self.admins.contains(&user.name);
        Caller { user, host, is_on_admin_host, is_admin }
    }
}

impl Caller {
    /// The root of an ordinary host is nobody to the cluster.
    pub fn must_be_trusted(&self) -> Result<(), Refusal> {
        if self.user.uid != ROOT || self.is_on_admin_host {
            Ok(())
        } else {
            Err(Refusal::RootNotTrusted(self.host.clone()))
        }
    }

    pub fn must_be_admin(&self) -> Result<(), Refusal> {
        self.must_be_trusted()?;
        match (self.is_admin, self.is_on_admin_host) {
            (true, true) => Ok(()),
            (true, false) => Err(Refusal::NotAdminHost(self.host.clone())),
            (false, _) => Err(Refusal::NotAdministrator),
        }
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
        self.must_own(job)
            .or_else(|not_owner| if self.is_admin { self.must_be_admin() } else { Err(not_owner) })
    }
}
