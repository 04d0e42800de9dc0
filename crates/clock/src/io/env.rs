//! What every part of a node may read, and none may change: who it is, its settings and the present
//! moment. Only the instance that owns it writes to it, between two inputs.

use super::attachment::Attachment;
use super::packet::Envelope;
use super::ticket::{Standing, Ticketing};
use crate::base::*;
use crate::config::{Policy, Settings};

pub(crate) struct Env {
    pub(crate) settings: Settings,
    pub(crate) identity: ClockIdentity,
    /// In plain PTP nobody is a member, and nobody a stranger.
    pub(crate) roster: Option<Arc<Roster>>,
    pub(crate) survey: Survey,
    /// Names this run of the unsteered clock.
    pub(crate) epoch: u64,
    pub(crate) now: Reading,
    pub(crate) attachments: Vec<Attachment>,
    /// That of the message which is being dealt with.
    pub(crate) standing: Standing,
}

impl Env {
    pub(crate) fn local(&self) -> Instant<Local> {
        self.now.local
    }

    /// Whether the message that is being dealt with has shown a good ticket.
    pub(crate) fn is_ticketed(&self) -> bool {
        matches!(self.standing, Standing::First | Standing::Second)
    }

    /// Whether time that is not verified may be used and passed on.
    pub(crate) fn accepts_plain(&self) -> bool {
        self.settings.policy == Policy::Monitor
    }

    /// The roster's newest entry for a clock.
    pub(crate) fn member(&self, clock: ClockIdentity) -> Option<&Arc<Member>> {
        self.roster.as_ref()?.find(clock)
    }

    /// Whether there is a roster, and this clock is not in it.
    pub(crate) fn is_stranger(&self, clock: ClockIdentity) -> bool {
        self.roster.as_ref().is_some_and(|roster| !roster.knows(clock))
    }

    /// What the way to a port takes longer than the mean of both ways.
    pub(crate) fn asymmetry(&self, port: usize) -> Span {
        self.settings.ports[port].calibration.asymmetry
    }

    /// A clock's name in the roster, or else its identity.
    pub(crate) fn name_of(&self, clock: ClockIdentity) -> Name {
        self.member(clock).map_or_else(|| clock.into(), |member| member.name.clone())
    }

    /// A clock's address on the second network.
    pub(crate) fn address_of(&self, clock: ClockIdentity) -> Option<SocketAddr> {
        self.settings.addresses.get(&self.name_of(clock)).copied()
    }

    /// Blames the link from another node to this one.
    pub(crate) fn blame_link(&self, from: Option<Name>, reason: Reason) -> Rejection {
        Rejection { reason, blame: Blame::Link { from, to: self.settings.name.clone() } }
    }

    /// Whether a tag names a VLAN that is not ours.
    pub(crate) fn is_other_vlan(&self, tag: Option<Vlan>) -> bool {
        tag.is_some_and(|tag| tag.id != 0 && Some(tag.id) != self.settings.vlan.map(|own| own.id))
    }

    /// How the messages of our own domain are addressed, but for peer delay.
    pub(crate) fn envelope(&self) -> Envelope {
        Envelope {
            destination: Destination::Primary,
            vlan: self.settings.vlan,
            is_link_local: false,
            ticketing: Ticketing::Next,
        }
    }

    pub(crate) fn port_identity(&self, port: usize) -> PortIdentity {
        PortIdentity { clock: self.identity, number: port as u16 + 1 }
    }

    pub(crate) fn message(&self, port: usize, sequence: u16, body: Body) -> Message {
        let mut message =
            Message::new(self.settings.domain, self.port_identity(port), sequence, body);
        message.header.major_sdo_id = self.settings.profile.major_sdo_id();
        message
    }

    /// Whether a message is of our own domain.
    pub(crate) fn is_ours(&self, header: &Header) -> bool {
        (header.major_sdo_id, header.domain)
            == (self.settings.profile.major_sdo_id(), self.settings.domain)
    }
}

#[cfg(test)]
mod tests {
    use vouchtime_auth::Role;
    use vouchtime_wire::MacAddr;

    use super::*;
    use crate::config::PortSettings;
    use crate::io::{Carrier, Incoming};

    /// What the tests of any part need in order to run it alone.
    impl Env {
        /// A plain node at time zero.
        pub(crate) fn of_test(role: Role, ports: usize) -> Self {
            let mac = MacAddr(2, 0, 0, 0, 0, 1);
            let mut settings =
                Settings::new(role, "own".parse().unwrap(), vec![PortSettings::new(mac); ports]);
            settings.policy = Policy::Monitor;
            let (zero, attached) = (Span::ZERO, Attachment::new(mac, Carrier::Forwarding, true));
            let now = Reading {
                local: Instant::at(zero),
                wall: Instant::at(zero),
                error: zero,
                wall_error: zero,
            };
            Self {
                settings,
                identity: mac.into(),
                roster: None,
                survey: Survey::default(),
                epoch: 1,
                now,
                attachments: vec![attached; ports],
                standing: Standing::Stranger,
            }
        }

        pub(crate) fn set_millis(&mut self, millis: i64) {
            self.now.local = Instant::at(Span::millis(millis));
        }

        /// A message of one master, which has come just now from the station `sender`.
        pub(crate) fn incoming(&self, sender: u8, sequence: u16, body: Body) -> Incoming {
            let master = PortIdentity { clock: MacAddr(2, 0, 0, 0, 0, 9).into(), number: 1 };
            let mut message = Message::new(0, master, sequence, body);
            message.header.flags = vouchtime_wire::Flags::TWO_STEP;
            let sender = vouchtime_wire::Endpoint::Ip([10, 0, 0, sender].into());
            Incoming {
                port: 0,
                sender,
                envelope: self.envelope(),
                message,
                received: Some(self.now),
                ticket: 0,
            }
        }
    }
}
