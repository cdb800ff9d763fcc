//! What one agent may say to another, and what of it is believed.

use std::net::IpAddr;

use fairing_messages::HostName;
use fairing_messages::peer::PeerMessage;
use fairing_messages::report::FromHost;

/// The agent at the other end of a link.
pub struct Speaker<'a> {
    /// From its certificate.
    pub name: &'a HostName,
    /// The address that the link comes from.
    pub source: Option<IpAddr>,
}

impl Speaker<'_> {
    /// The message as it is to be acted on, unless this agent has no right to send it.
    pub fn vet(&self, mut message: PeerMessage, manager: &HostName) -> Option<PeerMessage> {
        // A host that listens on every interface is to be found where its call came from.
        if let (PeerMessage::FromHost(FromHost::CallIn(profile)), Some(source)) = (&mut message, self.source)
            && profile.address.ip().is_unspecified()
        {
            profile.address.set_ip(source);
        }
        (!is_for_manager_to_say(&message) || self.name == manager).then_some(message)
    }
}

/// It has no default, so that a new kind of message is trusted only on purpose.
fn is_for_manager_to_say(message: &PeerMessage) -> bool {
    use PeerMessage::*;
    match message {
        Answer(..) | ToHost(_) | Located(..) | Questions(_) | Revoked(_) => true,
        Request(..) | HangUp(_) | FromHost(_) | Locate(_) | Answers(_) | Step(_) | Twin(..) => false,
    }
}

#[cfg(test)]
mod tests {
    use fairing_messages::peer::{RequestId, SessionId};
    use fairing_messages::report::ToHost;
    use fairing_messages::request::Refusal;

    use super::*;

    #[test]
    fn only_the_manager_directs_other_hosts() {
        let [manager, other] = ["n1", "n2"].map(|name| name.parse::<HostName>().unwrap());
        let request = RequestId { session: SessionId(1), number: 1 };
        for (message, is_anyones) in [
            (PeerMessage::Answer(request, Err(Refusal::ManagerAway)), false),
            (PeerMessage::ToHost(ToHost::Admitted { incarnation: 1 }), false),
            (PeerMessage::Located(other.clone(), None), false),
            (PeerMessage::Revoked(Vec::new()), false),
            (PeerMessage::HangUp(request), true),
            (PeerMessage::Locate(other.clone()), true),
            (PeerMessage::Twin("guard".into(), Vec::new()), true),
        ] {
            let is_heard = |name| Speaker { name, source: None }.vet(message.clone(), &manager).is_some();
            assert_eq!((is_heard(&manager), is_heard(&other)), (true, is_anyones), "{message:?}");
        }
    }
}
