//! The alarms of a gateway's daemon, and what to do about each.

use vouchtime_gateway::{Cause, Refusal};
use vouchtime_service::alarm::{self, Common};

/// An alarm that is active.
pub type Alarm = alarm::Alarm<Kind>;

/// Which alarm it is. It is public only as a part of [`Alarm`]'s type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the manual has them")]
pub enum Kind {
    Refusal(Cause),
    Gateway(Condition),
    Common(Common),
}

vouchtime_service::conditions! {
    /// What can be wrong with a gateway itself.
    #[non_exhaustive]
    pub enum Condition {
        LinkDown => "link-down": "Check the cable and the interface's name, and run `sudo ip link set NAME up`.",
        NoPeer => "no-peer": "Start another gateway of this site with the same gateway.transport. Check that asset and network are not swapped. Check gateway.peers for a tunnel, gateway.vlan on a trunk, and mka.address behind a switch.",
        PeerAway => "peer-away": "Run `vouchtime status` on that gateway, and check its transport and, for a tunnel, its address. If it is gone for good, revoke it.",
        PeerUnseen => "peer-unseen": "Start it. For a tunnel, one of the two needs the other in gateway.peers. If it is on another network, list the gateways of this one in gateway.expect.",
        StreamRefused => "stream-refused": "If the stream has moved here, run `vouchtime site streams` with --remove, and list it anew. Otherwise the asset is set up wrongly, or forges trips.",
        NoProtection => "no-protection": "Set gateway.transport to macsec or dtls. udp is only for measurements.",
        Bypassed => "bypassed": "Take the asset's interface out of any bridge, and its addresses away: `sudo ip link set NAME nomaster; sudo ip address flush NAME`.",
        SmallMtu => "small-mtu": "Raise the interface's MTU to 1,500.",
        Overrun => "overrun": "Look for a flood or a busy processor. Raise net.core.rmem_max, or give the daemon CAP_NET_ADMIN.",
        CannotSend => "cannot-send": "If frames are too long, give every asset's interface the same MTU. Otherwise check the link, and a tunnel's route.",
    }
}

impl From<Condition> for Kind {
    fn from(condition: Condition) -> Self {
        Self::Gateway(condition)
    }
}

impl From<Common> for Kind {
    fn from(condition: Common) -> Self {
        Self::Common(condition)
    }
}

impl alarm::Kind for Kind {
    fn all() -> impl Iterator<Item = Self> {
        let refusals =
            Cause::ALL.iter().copied().filter(|own| advice(*own).is_some()).map(Self::Refusal);
        let own = Condition::ALL.iter().copied().map(Self::Gateway);
        refusals.chain(own).chain(Common::ALL.iter().copied().map(Self::Common))
    }

    fn name_and_remedy(self) -> (&'static str, &'static str) {
        match self {
            Self::Refusal(cause) => (cause.as_str(), advice(cause).unwrap_or_default()[1]),
            Self::Gateway(condition) => (condition.as_str(), condition.remedy()),
            Self::Common(condition) => (condition.as_str(), condition.remedy()),
        }
    }
}

const INTRUDER: &str =
    "Find the sender in the switches' address tables. Nothing of it has reached the asset.";
const INSIDER: &str = "Treat one of the site's gateways as broken into. Find the sender in the switches' address tables, and revoke it.";

/// What has happened and what to do, for each cause that is somebody's fault.
fn advice(cause: Cause) -> Option<[&'static str; 2]> {
    Some(match cause {
        Cause::Forged => ["A MACsec frame was forged or altered.", INTRUDER],
        Cause::Replayed => [
            "A frame has come a second time, or has been held for over a second.",
            "Look for a loop or a mirror port. If there is none, someone replays recordings.",
        ],
        Cause::Reflected => [
            "This gateway's own frames have come back to it.",
            "Look for a loop, and for a spare that runs beside this gateway. If there is neither, someone sends them back.",
        ],
        Cause::BadRecord => [
            "A record of a session was forged, altered, replayed or reflected.",
            "Look for a device on the path that repeats or changes datagrams. Nothing of them has reached the asset.",
        ],
        Cause::UnknownKey => [
            "Frames claim to be a listed gateway's, under a key that it has not given us.",
            "If that gateway is away, see why. If it is up, someone replays old recordings or forges frames.",
        ],
        Cause::UnknownSender => [
            "Frames come from a sender that is no peer.",
            "If others' MACsec belongs on this network, set gateway.shared-lan. Otherwise find the sender.",
        ],
        Cause::OtherSite => [
            "A gateway of another site is on this network.",
            "If it belongs there, set gateway.shared-lan. Otherwise give it a folder of this site.",
        ],
        Cause::Revoked => [
            "A revoked gateway is still running.",
            "Take it off the network, or give it new keys with `vouchtime site add`.",
        ],
        Cause::Unlisted => [
            "A caller has no key that the list of gateways has.",
            "Enrol it with `vouchtime site add DIR --gateway NAME`, or find out whose it is.",
        ],
        Cause::ForgedTrip => {
            ["A trip has a good MACsec key, but not its gateway's signature.", INSIDER]
        }
        Cause::RepeatedTrip => ["A trip has been sent again under a good MACsec key.", INSIDER],
        Cause::NotPublisher => [
            "A gateway has sent a trip of a stream that is listed for another.",
            "If the stream has moved, run `vouchtime site streams` with --remove, and list it anew. Otherwise that gateway or its asset forges trips.",
        ],
        Cause::Late => [
            "A trip or a sample is provably older than gateway.max-age.",
            "Look for a full queue or a busy gateway on the path. If there is none, someone holds frames back.",
        ],
        Cause::Unprotected => [
            "GOOSE or sampled values have come with no protection, and are dropped.",
            "Check that asset and network are not swapped. Otherwise put their sender behind a gateway. If they are meant for others, set gateway.shared-lan.",
        ],
        Cause::Malformed => [
            "A frame cannot be read.",
            "Check that the sender runs the same transport, and MKA on both or neither. Otherwise find out whose it is.",
        ],
        Cause::TooLong => [
            "A frame of the asset's is too long to be carried.",
            "Under MKA, give the network an MTU 36 bytes above the asset's. Otherwise keep the asset's MTU at 9,216 or less.",
        ],
        Cause::WrongCak => {
            ["An MKA frame is not under our CAK.", "Give every member the same CAK and CKN."]
        }
        Cause::UnusableKey => [
            "The key server has handed out a key that this gateway does not use.",
            "Have it use GCM-AES-128 or -256 with a confidentiality offset of 0. If it does not encrypt, set macsec.protection to integrity.",
        ],
        _ => return None,
    })
}

pub(super) fn of_refusal(refusal: &Refusal) -> Alarm {
    let [message, _] = advice(refusal.cause).unwrap_or_default();
    let age = refusal.age.map_or(String::new(), |age| format!(" Its age was at least {age}."));
    let mut alarm = Alarm::new(Kind::Refusal(refusal.cause), "", format!("{message}{age}"));
    alarm.blame = Some(refusal.blame());
    alarm
}

/// The usual remedy for an alarm of any of the daemons.
pub(crate) fn remedy_for(name: &str) -> Option<&'static str> {
    use alarm::Kind as _;
    let own = || Kind::all().map(Kind::name_and_remedy).find(|own| own.0 == name).map(|own| own.1);
    crate::alarm::remedy_for(name).or_else(own)
}
